"""The one map over clips, on Ray Data: skip what is done, prepare, run networks, commit.

Extraction, scoring, labelling and timelines are each a `Step` of it.
"""

import logging
import pickle
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any, NamedTuple

import pyarrow as pa
import ray.data

from dancerec.distributed.capacity import Capacity, Workers
from dancerec.distributed.preflight import Requirements
from dancerec.errors import ClipError, DancerecError
from dancerec.features.base import ClipFeatures
from dancerec.features.store import Table, Writer
from dancerec.utils import hardware
from dancerec.utils.progress import Progress

log = logging.getLogger(__name__)

_RETRIES = 10  # enough for a night of lost nodes, but a batch that kills its actor ends the job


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
    clips_per_batch = 1  # for its network half
    few_clips = 0  # so few that the driver does them in less time than workers take to start

    @abstractmethod
    def prepare(self, task: Task, device: str) -> Iterable[Any]:
        """The CPU half: for each of the task's keys, an item for `finish` or a `ClipError`."""

    def finish(self, items: Sequence[Any], device: str) -> Sequence[ClipResult | ClipError]:
        """The network half, on items from any tasks."""
        return items

    def wants_gpu(self, tables: Collection[str]) -> tuple[bool, bool]:
        """Whether each half runs a network, when it works for these tables."""
        return False, False


@dataclass
class Stats:
    """What became of some clips, and what they cost."""

    keys: set[str] = field(default_factory=set)
    failures: dict[str, str] = field(default_factory=dict)  # key -> reason
    bytes_written: int = 0
    timed_clips: int = 0  # all but failures and each worker's first, which load the models
    cpu_seconds: float = 0
    gpu_seconds: float = 0
    nodes: Counter[str] = field(default_factory=Counter)

    def add(self, other: "Stats") -> None:
        self.keys |= other.keys
        self.failures |= other.failures
        for name in vars(self).keys() - {"keys", "failures"}:
            setattr(self, name, getattr(self, name) + getattr(other, name))


def map_clips(
    title: str, step: Step, tasks: Sequence[Task], capacity: Capacity, requirements: Requirements
) -> Stats:
    clips, total, worker = sum(len(task.keys) for task in tasks), Stats(), _Worker(step)
    if clips <= step.few_clips:
        return next(worker.both_halves([tasks], "cpu")) if tasks else total
    tables = {name for task in tasks for name in task.tables}
    first, second = step.wants_gpu(tables) if capacity.uses_gpus else (False, False)
    if second and not first:
        gpus = capacity.gpu_pool()
        stages = [
            _Stage(worker.cpu_half, capacity.cpu_pool(beside=gpus)),
            _Stage(worker.network_half, gpus, 4 * step.clips_per_batch),
        ]
    else:
        stages = [_Stage(worker.both_halves, capacity.gpu_pool() if first else capacity.cpu_pool())]
    batches = list(_batches(tasks, _batch_size(clips, stages[0].workers, step)))
    with Progress(title, clips, "clips") as progress:
        for stats in _run(batches, stages, requirements):
            total.add(stats)
            progress.reach(len(total.keys))
    if len(total.nodes) > 1:
        log.info("Clips by node: %s", ", ".join(f"{n}: {c:,}" for n, c in total.nodes.items()))
    return total


def _batch_size(clips: int, workers: Workers, step: Step) -> int:
    """Small enough that workers finish together, large enough to fill a network and a shard."""
    share = clips // workers.least
    return min(max(share // 32, min(share // 8, step.clips_per_batch), 1), 64)


def _batches(tasks: Sequence[Task], size: int) -> Iterator[list[Task]]:
    batch: list[Task] = []
    for number, task in enumerate(tasks, 1):
        batch.append(task)
        if number == len(tasks) or sum(len(one.keys) for one in batch) >= size:
            yield batch
            batch = []


class _Prepared(NamedTuple):
    key: str
    item: Any
    seconds: float | None  # None for a worker's first


@dataclass
class _Worker:
    step: Step
    _has_prepared: bool = False
    _has_finished: bool = False

    def both_halves(self, batches: Sequence[Sequence[Task]], device: str) -> Iterator[Stats]:
        for tasks in batches:
            keys = [key for task in tasks for key in task.keys]
            writer = Writer(self.step.tables, keys)  # of a batch that runs again, it has a part
            due = [t for t in tasks if not all(writer.has(key, t.tables) for key in t.keys)]
            yield self._commit(keys, self.cpu_half([due], device), writer, device, on_gpu=False)

    def cpu_half(self, batches: Sequence[Sequence[Task]], device: str) -> Iterator[_Prepared]:
        for task in chain.from_iterable(batches):
            items = iter(self.step.prepare(task, device))
            for key in task.keys:
                started, is_warm, self._has_prepared = time.monotonic(), self._has_prepared, True
                item = next(items)
                yield _Prepared(key, item, time.monotonic() - started if is_warm else None)

    def network_half(self, clips: Sequence[_Prepared], device: str) -> Iterator[Stats]:
        keys = [clip.key for clip in clips]
        yield self._commit(keys, iter(clips), Writer(self.step.tables, keys), device, on_gpu=True)

    def _commit(
        self, keys: list[str], clips: Iterator[_Prepared], writer: Writer, device: str, on_gpu: bool
    ) -> Stats:
        stats = Stats(set(keys))
        while batch := list(islice(clips, self.step.clips_per_batch)):
            stats.failures |= {k: str(item) for k, item, _ in batch if isinstance(item, ClipError)}
            if not (batch := [clip for clip in batch if clip.key not in stats.failures]):
                continue
            started, is_warm, self._has_finished = time.monotonic(), self._has_finished, True
            results = self.step.finish([clip.item for clip in batch], device)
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
        node = ray.get_runtime_context().get_node_id()[:6]
        stats.nodes[f"{ray.util.get_node_ip_address()}/{node}"] = len(keys)
        return stats


class _Stage(NamedTuple):
    work: Callable[[list[Any], str], Iterable[Any]]  # takes some items and the actor's device
    workers: Workers
    items_per_call: int = 1


def _run(
    batches: Sequence[Any], stages: Sequence[_Stage], requirements: Requirements
) -> Iterator[Any]:
    """What the last stage yields, in the order in which it finishes."""
    ray.data.DataContext.get_current().enable_progress_bars = False
    dataset: ray.data.Dataset = ray.data.from_arrow([_block(batch) for batch in batches])
    for work, workers, items_per_call in stages:
        least, most, cpus, gpus, device = workers.at_most(len(batches))
        dataset = dataset.map_batches(
            _Actor,
            fn_constructor_args=(work, device, requirements),
            batch_size=items_per_call,
            batch_format="pyarrow",
            compute=ray.data.ActorPoolStrategy(
                min_size=least, max_size=most, max_tasks_in_flight_per_actor=2
            ),
            num_cpus=cpus,
            num_gpus=gpus,
            max_task_retries=_RETRIES,
        )
    for block in dataset.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
        yield from _items(block)


class _Actor:
    def __init__(self, work: Callable[..., Any], device: str, requirements: Requirements) -> None:
        hardware.keep_freed_memory()
        hardware.use_threads(1)
        self._work, self._device = work, device
        self._unchecked: Requirements | None = requirements

    def __call__(self, block: pa.Table) -> Iterator[pa.Table]:
        try:
            if self._unchecked:
                self._unchecked.check(has_gpu=self._device == "cuda")
                self._unchecked = None
            yield from map(_block, self._work(list(_items(block)), self._device))
        except DancerecError as error:
            yield _block(error)  # as data, so that it reaches the user without Ray's traceback


def _block(item: Any) -> pa.Table:
    return pa.table({"item": pa.array([pickle.dumps(item)], pa.large_binary())})


def _items(block: pa.Table) -> Iterator[Any]:
    """A block's items. An error that an earlier stage sent in their place is raised."""
    for cell in block["item"]:
        item = pickle.loads(cell.as_buffer())
        if isinstance(item, DancerecError):
            raise item
        yield item
