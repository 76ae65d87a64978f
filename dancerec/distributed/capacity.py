"""How the cluster's nodes are shared out among workers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dancerec.config.settings import ResourceSettings
from dancerec.errors import DancerecError

_WORKER_BYTES = 1.5e9  # torch, the pose models and a clip's frames
_TRAINER_BYTES = 4e9
_WORTH_A_GROUP = 40  # core-seconds of training, beside the time that its workers take to start


class Node(NamedTuple):
    cpus: int
    gpus: int = 0
    memory_bytes: float = 0  # 0 if unknown

    @classmethod
    def of(cls, resources: dict[str, float]) -> "Node":
        return cls(*(int(resources.get(name, 0)) for name in ("CPU", "GPU", "memory")))

    def holds(self, worker_bytes: float) -> int:
        """Workers with a CPU each."""
        fit = max(int(self.memory_bytes // worker_bytes), 1) if self.memory_bytes else self.cpus
        return min(self.cpus, fit)


class Workers(NamedTuple):
    count: int  # type: ignore[assignment]
    cpus: int  # for each
    gpus: int
    device: str
    is_fixed: bool = False  # by a setting. Otherwise their number may follow the cluster
    memory_bytes: float = 0


class Network(NamedTuple):
    """One that is to be trained."""

    cost: float  # in core-seconds, roughly
    most_workers: int


@dataclass(frozen=True)
class Capacity:
    settings: ResourceSettings
    nodes: Sequence[Node]

    @property
    def uses_gpus(self) -> bool:
        return self.settings.gpus is not False and any(node.gpus for node in self.nodes)

    def check(self) -> None:
        """Refuses at the start what would otherwise wait for ever, hours in."""
        settings = self.settings
        if settings.gpus and not self.uses_gpus:
            raise DancerecError("resources.gpus is true, but this cluster can never have a GPU.")
        have = {"CPUs": sum(n.cpus for n in self.nodes), "GPUs": sum(n.gpus for n in self.nodes)}
        if not have["CPUs"]:
            raise DancerecError("Nothing can run: this cluster has no CPUs, and none were added.")
        units = {"extract": "CPUs", "gpu": "GPUs", "train": "GPUs" if self.uses_gpus else "CPUs"}
        for kind, unit in units.items():
            if (wanted := getattr(settings, f"{kind}_workers") or 0) > have[unit]:
                raise DancerecError(
                    f"resources.{kind}_workers is {wanted}, but this cluster can never have more "
                    f"than {have[unit]} {unit}."
                )

    def cpu_pool(self) -> Workers:
        if wanted := self.settings.extract_workers:
            return Workers(wanted, 1, 0, "cpu", is_fixed=True)
        count = max(sum(node.holds(_WORKER_BYTES) for node in self.nodes), 1)
        memory = min([_WORKER_BYTES, *(node.memory_bytes for node in self.nodes if node.cpus)])
        return Workers(count, 1, 0, "cpu", memory_bytes=memory)

    def gpu_pool(self) -> Workers:
        # They reserve no CPU, or decoders that took all of a node's could lock them out of it.
        wanted, count = self.settings.gpu_workers, sum(node.gpus for node in self.nodes)
        return Workers(wanted or count, 0, 1, self._gpu_device, is_fixed=bool(wanted))

    def training_groups(self, networks: Sequence[Network]) -> list[tuple[Workers, list[int]]]:
        """Groups of workers that run side by side, each with the networks that it trains."""
        pool = self._training_pool(networks)
        wanted = self.settings.train_workers
        shares: list[list[int]] = [[] for _ in range(max(pool.count // (wanted or 1), 1))]

        def cost(share: list[int]) -> float:
            return sum(networks[number].cost for number in share)

        for number in sorted(range(len(networks)), key=lambda number: -networks[number].cost):
            min(shares, key=cost).append(number)
        shares = [share for share in shares if share]
        sizes = [wanted or 1] * len(shares)
        limits = [min(networks[number].most_workers for number in share) for share in shares]
        for _ in range(0 if wanted else pool.count - len(shares)):
            if room := [group for group, limit in enumerate(limits) if sizes[group] < limit]:
                sizes[max(room, key=lambda group: cost(shares[group]) / sizes[group])] += 1
        groups = (pool._replace(count=size, is_fixed=bool(wanted)) for size in sizes)
        return list(zip(groups, shares, strict=True))

    def _training_pool(self, networks: Sequence[Network]) -> Workers:
        """One worker per GPU. Without GPUs one per node, or more if the networks are many."""
        if self.uses_gpus:
            cpus = min(node.cpus // node.gpus for node in self.nodes if node.gpus)
            return Workers(sum(node.gpus for node in self.nodes), cpus, 1, self._gpu_device)
        largest = max(node.cpus for node in self.nodes)
        if wanted := self.settings.train_workers:
            fits = (
                c for c in range(1, largest + 1) if sum(n.cpus // c for n in self.nodes) >= wanted
            )
            return Workers(wanted, max(fits, default=1), 0, "cpu")
        # A small head among large workers would hold all the others back.
        peers = [node for node in self.nodes if 2 * node.cpus > largest]
        worth = min(len(networks), sum(one.cost for one in networks) / _WORTH_A_GROUP)
        each = max(min(math.ceil(worth / len(peers)), *(n.holds(_TRAINER_BYTES) for n in peers)), 1)
        return Workers(each * len(peers), min(node.cpus for node in peers) // each, 0, "cpu")

    @property
    def _gpu_device(self) -> str:
        return "cuda" if self.settings.cuda else "cpu"
