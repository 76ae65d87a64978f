"""Finding out at the start whether every node has the storage, weights and CUDA that it needs."""

import logging
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from dancerec import storage, weights
from dancerec.errors import DancerecError, StorageError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Needs:
    files: dict[str, str]  # the name that the user knows -> a file that must be visible
    weights: Sequence[str]
    cuda: bool

    def check_storage(self) -> None:
        """Workers call this too, since an autoscaler adds nodes after the start."""
        for name, file in self.files.items():
            if storage.stat(file) is None:
                raise DancerecError(
                    f"The node {ray.util.get_node_ip_address()} cannot see {name}. Use an s3:// "
                    "location, or a folder that is mounted at the same path on every node."
                )

    def fault(self, has_gpu: bool) -> str | None:
        try:
            self.check_storage()
            for name in self.weights:
                weights.fetch(name)
        except DancerecError as error:
            return str(error)
        if self.cuda and has_gpu:
            import torch

            if not torch.cuda.is_available():
                return (
                    f"The node {ray.util.get_node_ip_address()} has a GPU that torch cannot use. "
                    "Install CUDA's driver and torch's CUDA build, or --set resources.gpus=false."
                )
        return None


@contextmanager
def marked(folders: Sequence[str]) -> Iterator[dict[str, str]]:
    """A new file in each folder. Another node may have a folder of that name, but not this file."""
    marks = {folder: storage.join(folder, f".visible-{uuid.uuid4().hex}") for folder in folders}
    try:
        for mark in marks.values():
            storage.write_bytes(mark, b"")
        yield marks
    finally:
        for mark in marks.values():
            with suppress(StorageError):
                storage.remove(mark)


def check_nodes(needs: Needs) -> None:
    nodes = [n for n in ray.nodes() if n["Alive"] and {"CPU", "GPU"} & n["Resources"].keys()]
    remote_fault = ray.remote(num_cpus=0)(Needs.fault)
    here = ray.get_runtime_context().get_node_id()
    if any(node["NodeID"] == here for node in nodes):
        for name in needs.weights:  # in this process, so that the user sees the download
            weights.fetch(name)
    checks = [
        remote_fault.options(
            scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        ).remote(needs, "GPU" in node["Resources"])
        for node in nodes
    ]
    for check in checks:
        with suppress(ray.exceptions.TaskUnschedulableError):  # a spot node has just gone
            if fault := ray.get(check):
                raise DancerecError(fault)
    checked = "storage, weights and CUDA" if needs.cuda else "storage and weights"
    log.info("Checked %s on %d node%s", checked, len(nodes), "s" * (len(nodes) != 1))


def refuse_temporary(location: str) -> None:
    if "/runtime_resources/working_dir_files/" in location:
        raise DancerecError(
            f"{location} is in the submitted job's working folder, which Ray deletes afterwards. "
            "Give an absolute path or an s3:// location."
        )
