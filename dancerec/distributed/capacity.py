"""How many workers the cluster can hold, now and when it has scaled up."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import ray

from dancerec.config.settings import ResourceSettings
from dancerec.distributed import compat
from dancerec.errors import DancerecError

_WORKER_BYTES = 1.5e9  # torch, the pose models and a clip's frames
_UNLIMITED_NODES = 1000


class Node(NamedTuple):
    cpus: int
    gpus: int = 0
    memory_bytes: float = 0  # 0 if unknown

    @classmethod
    def of(cls, resources: dict[str, float]) -> "Node":
        return cls(*(int(resources.get(name, 0)) for name in ("CPU", "GPU", "memory")))

    @property
    def cpu_workers(self) -> int:
        fit = max(int(self.memory_bytes // _WORKER_BYTES), 1) if self.memory_bytes else self.cpus
        return min(self.cpus, fit)


class Workers(NamedTuple):
    least: int
    most: int
    cpus: int  # for each
    gpus: int
    device: str

    def at_most(self, count: int) -> "Workers":
        return self._replace(least=min(self.least, count), most=min(self.most, count))


@dataclass(frozen=True)
class Capacity:
    settings: ResourceSettings
    alive: Sequence[Node]
    possible: Sequence[Node]  # the whole cluster when it has scaled up

    @classmethod
    def of_cluster(cls, settings: ResourceSettings) -> "Capacity":
        alive = [Node.of(node["Resources"]) for node in ray.nodes() if node["Alive"]]
        config = compat.autoscaler_config()
        scaled_up = [
            Node.of(dict(group.resources))
            for group in (config.node_group_configs if config else ())
            for _ in range(group.max_count if group.max_count >= 0 else _UNLIMITED_NODES)
        ]
        return cls(settings, alive, max(alive, scaled_up, key=lambda ns: sum(n.cpus for n in ns)))

    @property
    def uses_gpus(self) -> bool:
        available = any(node.gpus for node in self.possible)
        if self.settings.gpus and not available:
            raise DancerecError("resources.gpus is true, but this cluster can never have a GPU.")
        return available and self.settings.gpus is not False

    def check(self) -> None:
        """Refuses at the start what would otherwise wait for ever, hours in."""
        self.cpu_pool()
        if self.uses_gpus or self.settings.gpu_workers:
            self.gpu_pool()
        self.training_workers(batch=self.settings.train_workers or 1)

    def cpu_pool(self, *, beside: Workers | None = None) -> Workers:
        wanted = self.settings.extract_workers
        least, most = self._count(
            "extract_workers", "CPUs", lambda node: node.cpus if wanted else node.cpu_workers
        )
        if beside and not wanted:
            least, most = max(least - beside.least, 1), max(most - beside.most, 1)
        return Workers(least, most, cpus=1, gpus=0, device="cpu")

    def gpu_pool(self) -> Workers:
        # They reserve no CPU, or decoders that took all of a node's could lock them out of it.
        counts = self._count("gpu_workers", "GPUs", lambda node: node.gpus)
        return Workers(*counts, cpus=0, gpus=1, device=self._gpu_device)

    def training_workers(self, *, batch: int) -> Workers:
        """One per GPU or, without GPUs, one per node."""
        wanted = self.settings.train_workers
        if wanted and wanted > batch:
            raise DancerecError(
                f"resources.train_workers is {wanted}, but a batch is {batch} clips."
            )
        if self.uses_gpus:
            most = self._count("train_workers", "GPUs", lambda node: node.gpus)[1]
            cpus = min(node.cpus // node.gpus for node in self.possible if node.gpus)
        elif wanted:
            most = self._count("train_workers", "CPUs", lambda node: node.cpus)[1]
            sizes = range(1, max(node.cpus for node in self.possible) + 1)
            cpus = max(c for c in sizes if sum(node.cpus // c for node in self.possible) >= wanted)
        else:
            # A small head among large workers would hold all the others back.
            largest = max(node.cpus for node in self.possible)
            peers = [node.cpus for node in self.possible if 2 * node.cpus > largest]
            most, cpus = len(peers), min(peers)
        # By default their number follows the cluster, down to 4 clips per worker.
        counts = (wanted, wanted) if wanted else (1, min(most, max(batch // 4, 1)))
        device = self._gpu_device if self.uses_gpus else "cpu"
        return Workers(*counts, cpus=cpus, gpus=int(self.uses_gpus), device=device)

    @property
    def _gpu_device(self) -> str:
        return "cuda" if self.settings.cuda else "cpu"

    def _count(self, setting: str, unit: str, holds: Callable[[Node], int]) -> tuple[int, int]:
        wanted = getattr(self.settings, setting)
        now, ever = sum(map(holds, self.alive)), sum(map(holds, self.possible))
        if (wanted or 1) > ever:
            asked = f"resources.{setting} is {wanted}, but " if wanted else "Nothing can run: "
            raise DancerecError(f"{asked}this cluster can never have more than {ever} {unit}.")
        return (wanted, wanted) if wanted else (min(max(now, 1), ever), ever)
