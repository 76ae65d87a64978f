"""Finding out at the start whether every node has the storage, weights and CUDA that it needs."""

import logging
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from dancerec import storage
from dancerec.errors import DancerecError, StorageError
from dancerec.features.weights import Weights
from dancerec.utils import hardware

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Requirements:
    files: dict[str, str]  # the name that the user knows -> a file that must be visible
    weights: Sequence[Weights]
    cuda: bool

    def check(self, *, has_gpu: bool) -> None:
        """Checks this node. Each worker does so too, since autoscalers add nodes later."""
        node = f"The node {ray.util.get_node_ip_address()}"
        for name, file in self.files.items():
            if storage.stat(file) is None:
                raise DancerecError(
                    f"{node} cannot see {name}. Use an s3:// location, or a folder that is "
                    "mounted at the same path on every node."
                )
        for weights in self.weights:
            weights.fetch()
        if self.cuda and has_gpu and (fault := hardware.gpu_fault()):
            raise DancerecError(
                f"{node} has a GPU that torch cannot use ({fault}). docs/cluster.md lists the "
                "driver and cards that it needs. To do without, --set resources.gpus=false."
            )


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


def check_nodes(requirements: Requirements) -> None:
    nodes = [n for n in ray.nodes() if n["Alive"] and {"CPU", "GPU"} & n["Resources"].keys()]
    here = ray.get_runtime_context().get_node_id()
    if any(node["NodeID"] == here for node in nodes):
        for weights in requirements.weights:  # in this process, so that the user is told
            weights.fetch()
    checks = [
        _fault.options(
            scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        ).remote(requirements, "GPU" in node["Resources"])
        for node in nodes
    ]
    for check in checks:
        with suppress(ray.exceptions.TaskUnschedulableError):  # a spot node has just gone
            if fault := ray.get(check):
                raise fault
    checked = "storage, weights and CUDA" if requirements.cuda else "storage and weights"
    if nodes:
        log.info("Checked %s on %d node%s", checked, len(nodes), "s" * (len(nodes) != 1))


@ray.remote(num_cpus=0)
def _fault(requirements: Requirements, has_gpu: bool) -> DancerecError | None:
    try:
        requirements.check(has_gpu=has_gpu)
    except DancerecError as error:
        return error
    return None


def refuse_temporary(location: str) -> None:
    if "/runtime_resources/working_dir_files/" in location:
        raise DancerecError(
            f"{location} is in the submitted job's working folder, which Ray deletes afterwards. "
            "Give an absolute path or an s3:// location."
        )
