"""What the map over clips runs: a step, in a CPU half and a network half."""

import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from threading import Lock
from typing import Any, NamedTuple

from dancerec.errors import ClipError
from dancerec.features.base import ClipFeatures
from dancerec.features.store import Table, Writer


class Task(NamedTuple):
    """Clips that are prepared together, such as the windows of one recording."""

    keys: Sequence[str]
    tables: tuple[str, ...]  # those that lack them
    inputs: Any


class ClipResult(NamedTuple):
    digest: str
    arrays: ClipFeatures  # by table


class Step(ABC):
    """Work in two halves. Each worker gets a copy, so it must be cheap to pickle until used."""

    tables: Mapping[str, Table]  # where its results go
    clips_per_batch = 1  # on a GPU
    few_clips = 0  # so few that the driver does them in less time than workers take to start

    @abstractmethod
    def prepare(self, task: Task) -> Iterable[Any]:
        """The CPU half: for each of the task's keys, an item for `finish` or a `ClipError`."""

    def finish(self, items: Sequence[Any], device: str) -> Sequence[ClipResult | ClipError]:
        """The network half, on items from any tasks."""
        return items

    def wants_gpu(self, tables: Collection[str]) -> bool:
        """Whether `finish` runs a network, when it works for these tables."""
        return False


@dataclass
class Stats:
    """What became of some clips, and what they cost."""

    keys: set[str] = field(default_factory=set)
    failures: dict[str, str] = field(default_factory=dict)  # key -> reason
    bytes_written: int = 0
    timed_clips: int = 0  # all but failures and each worker's first, which load the models
    cpu_seconds: float = 0  # of the timed clips; and once a map has ended, of all at that rate
    gpu_seconds: float = 0
    start_up_seconds: float = 0
    workers: Counter[tuple[str, int]] = field(default_factory=Counter)  # clips by node and process

    def add(self, other: "Stats") -> None:
        self.keys |= other.keys
        self.failures |= other.failures
        for name in vars(self).keys() - {"keys", "failures"}:
            setattr(self, name, getattr(self, name) + getattr(other, name))


class _Prepared(NamedTuple):
    key: str
    item: Any
    seconds: float | None  # None for a worker's first


class Worker:
    """One process's copy of a step."""

    def __init__(self, step: Step, device: str = "cpu") -> None:
        self._step, self._device = step, device
        self._has_prepared = self._has_finished = False
        self._network = Lock()  # one thread commits a batch while another runs the next

    def both_halves(self, batches: Sequence[Sequence[Task]]) -> Iterator[Stats]:
        for tasks in batches:
            keys = [key for task in tasks for key in task.keys]
            writer = Writer(self._step.tables, keys)  # of a batch that runs again, it has a part
            due = [t for t in tasks if not all(writer.has(key, t.tables) for key in t.keys)]
            yield self._commit(keys, self.cpu_half([due]), writer, on_gpu=False)

    def cpu_half(self, batches: Sequence[Sequence[Task]]) -> Iterator[_Prepared]:
        for task in chain.from_iterable(batches):
            items = iter(self._step.prepare(task))
            for key in task.keys:
                started, is_warm, self._has_prepared = time.monotonic(), self._has_prepared, True
                item = next(items)
                yield _Prepared(key, item, time.monotonic() - started if is_warm else None)

    def network_half(self, clips: Sequence[_Prepared]) -> Iterator[Stats]:
        keys = [clip.key for clip in clips]
        yield self._commit(keys, iter(clips), Writer(self._step.tables, keys), on_gpu=True)

    def _commit(
        self, keys: list[str], clips: Iterator[_Prepared], writer: Writer, *, on_gpu: bool
    ) -> Stats:
        stats = Stats(set(keys))
        while batch := list(islice(clips, self._step.clips_per_batch if on_gpu else 1)):
            stats.failures |= {k: str(item) for k, item, _ in batch if isinstance(item, ClipError)}
            if not (batch := [clip for clip in batch if clip.key not in stats.failures]):
                continue
            with self._network:
                started, is_warm, self._has_finished = time.monotonic(), self._has_finished, True
                results = self._step.finish([clip.item for clip in batch], self._device)
                share = (time.monotonic() - started) / len(batch)
            for (key, _, prepared_in), result in zip(batch, results, strict=True):
                if isinstance(result, ClipError):
                    stats.failures[key] = str(result)
                    continue
                writer.add(key, *result)
                if is_warm and prepared_in is not None:
                    stats.timed_clips += 1
                    stats.cpu_seconds += prepared_in + (0 if on_gpu else share)
                    stats.gpu_seconds += share if on_gpu else 0
        writer.commit()
        stats.bytes_written = writer.bytes_written
        return stats
