"""Batches through pools of Ray Data actors."""

import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import ray.data

from dancerec import hardware
from dancerec.distributed.capacity import Workers
from dancerec.distributed.preflight import Needs
from dancerec.errors import DancerecError

# Takes some items and the actor's device. Each actor has a copy, and keeps it.
Work = Callable[[list[Any], str], Iterable[Any]]

_RETRIES = 10  # enough for a night of lost nodes, but a batch that kills its actor ends the job


class Stage(NamedTuple):
    work: Work
    workers: Workers
    items_a_call: int = 1


def batch_size(clips: int, workers: Workers) -> int:
    """Small enough that workers finish together, large enough that shards stay few."""
    return min(max(clips // (32 * workers.least), 1), 64)


def run(batches: Sequence[Any], stages: Sequence[Stage], needs: Needs) -> Iterator[Any]:
    """What the last stage yields, in the order in which it finishes."""
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = False
    dataset: ray.data.Dataset = ray.data.from_arrow([_block(batch) for batch in batches])
    for work, workers, items_a_call in stages:
        least, most, cpus, gpus, device = workers.at_most(len(batches))
        dataset = dataset.map_batches(
            _Actor,
            fn_constructor_args=(work, device, needs),
            batch_size=items_a_call,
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
    def __init__(self, work: Work, device: str, needs: Needs) -> None:
        hardware.keep_freed_memory()
        hardware.use_threads(1)
        self._work, self._device = work, device
        self._unchecked: Needs | None = needs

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
