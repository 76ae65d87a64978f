"""Having an autoscaler add nodes.

Ray does not tell a job how large its cluster may grow, and ignores a request that is too large. So
a stage asks for all that it could use, one CPU or GPU at a time, and then works with what has come.
"""

import logging
import time
from contextlib import ExitStack

import ray
from ray.util import placement_group, remove_placement_group

from dancerec.distributed import compat
from dancerec.distributed.capacity import Node

log = logging.getLogger(__name__)

_MOST_ASKED = 4096  # of either kind. Ray Data goes on to add nodes while all are busy
_QUIET_ROUNDS = 3  # of the autoscaler, of which the first may not have seen the demand


def alive_nodes() -> list[Node]:
    return [Node.of(node["Resources"]) for node in ray.nodes() if node["Alive"]]


class Autoscaler:
    def __init__(self) -> None:
        self._limits = {"CPU": _MOST_ASKED, "GPU": _MOST_ASKED}  # as far as they are known

    def grow(self, *, cpus: int, gpus: int, patience_seconds: float = 300) -> list[Node]:
        """The nodes, once they have that much or the autoscaler will add no more."""
        wanted = {"CPU": min(cpus, self._limits["CPU"]), "GPU": min(gpus, self._limits["GPU"])}
        if not _lacking(wanted) or not (report := compat.autoscaler_report()):
            return alive_nodes()
        log.info("Asking the autoscaler for %d CPUs and %d GPUs", *wanted.values())
        deadline, quiet_rounds = time.monotonic() + patience_seconds, set[float]()
        with ExitStack() as stack:
            for kind, count in wanted.items():
                for _ in range(count):
                    stack.callback(remove_placement_group, placement_group([{kind: 1}]))
            while (lacking := _lacking(wanted)) and time.monotonic() < deadline:
                if len(quiet_rounds) > _QUIET_ROUNDS:
                    self._limits |= lacking
                    break
                report = compat.autoscaler_report() or report
                quiet_rounds = set() if report.is_adding_nodes else quiet_rounds | {report.round}
                time.sleep(0.5)
        return alive_nodes()


def _lacking(wanted: dict[str, int]) -> dict[str, int]:
    """How much there is, of each kind of which there is too little."""
    nodes = alive_nodes()
    have = {"CPU": sum(node.cpus for node in nodes), "GPU": sum(node.gpus for node in nodes)}
    return {kind: count for kind, count in have.items() if count < wanted[kind]}
