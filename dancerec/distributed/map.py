"""The one map over clips, on Ray Data: prepare on CPUs, run networks, commit.

CPU work runs as tasks, whose processes last from one stage to the next and so import only once.
"""

import logging
import os
import pickle
import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import ray

from dancerec.distributed.capacity import Capacity, Workers
from dancerec.distributed.preflight import Requirements
from dancerec.distributed.step import Stats, Step, Task, Worker
from dancerec.errors import DancerecError
from dancerec.utils import hardware
from dancerec.utils.progress import Progress

log = logging.getLogger(__name__)

_RETRIES = 10  # enough for a night of lost nodes, but a batch that kills its process ends the job
_IDLE_SECONDS = 20  # after which a process gives a stage's memory back


def map_clips(
    title: str,
    step: Step,
    tasks: Sequence[Task],
    capacity: Capacity,
    requirements: Requirements,
    *,
    on_gpus: bool,
) -> Stats:
    clips, total, cpus = sum(len(task.keys) for task in tasks), Stats(), capacity.cpu_pool()
    stages = [_Stage(step, Worker.cpu_half if on_gpus else Worker.both_halves, cpus, requirements)]
    if on_gpus:
        stages.append(_Stage(step, Worker.network_half, capacity.gpu_pool(), requirements))
    # Small enough to share out and show progress, large enough to be worth a task and a shard.
    share, started = clips // cpus.count, time.monotonic()
    size = min(max(share // 32, min(share // 4, 8), 1), 8 if on_gpus else 64)
    with Progress(title, clips, "clips") as progress:
        for stats in _run(list(_batches(tasks, size, cpus.count)), stages):
            if not total.keys:
                total.start_up_seconds = time.monotonic() - started - stats.cpu_seconds
            total.add(stats)
            progress.reach(len(total.keys))
    if len(nodes := Counter(node for node, _ in total.workers.elements())) > 1:
        log.info("Clips by node: %s", ", ".join(f"{n}: {count:,}" for n, count in nodes.items()))
    scale = (len(total.keys) - len(total.failures)) / max(total.timed_clips, 1)
    total.cpu_seconds, total.gpu_seconds = total.cpu_seconds * scale, total.gpu_seconds * scale
    return total


def _batches(tasks: Sequence[Task], size: int, workers: int) -> Iterator[list[Task]]:
    """The last ones get smaller, so that no worker is left alone with a long one."""
    batch, clips, left = [], 0, sum(len(task.keys) for task in tasks)
    for task in tasks:
        batch.append(task)
        clips, left = clips + len(task.keys), left - len(task.keys)
        if clips >= min(size, left / workers):
            yield batch
            batch, clips = [], 0


@dataclass
class _Stage:
    step: Step
    half: Callable[[Worker, Any], Iterator[Any]]
    workers: Workers
    requirements: Requirements
    name: str = field(default_factory=lambda: uuid.uuid4().hex)

    def start(self) -> Worker:
        hardware.keep_freed_memory()
        hardware.use_threads(1)
        self.requirements.check(has_gpu=bool(self.workers.gpus))
        return Worker(self.step, self.workers.device)

    def run(self, worker: Callable[[], Worker], block: pa.Table) -> Iterator[pa.Table]:
        try:
            for item in self.half(worker(), list(_items(block))):
                if isinstance(item, Stats):
                    node = ray.get_runtime_context().get_node_id()[-6:]
                    item.workers[f"{ray.util.get_node_ip_address()}/{node}", os.getpid()] = len(
                        item.keys
                    )
                yield _block(item)
        except DancerecError as error:
            yield _block(error)  # as data, so that it reaches the user without Ray's traceback


def _run(batches: Sequence[Any], stages: Sequence[_Stage]) -> Iterator[Any]:
    """What the last stage yields, in the order in which it finishes."""
    import ray.data

    ray.data.DataContext.get_current().enable_progress_bars = False
    first, cpus = stages[0], stages[0].workers
    dataset = ray.data.from_arrow([_block(batch) for batch in batches]).map_batches(
        _task,  # type: ignore[arg-type]
        fn_args=(first.name, ray.cloudpickle.dumps(first)),
        batch_size=None,
        batch_format="pyarrow",
        compute=ray.data.TaskPoolStrategy(size=cpus.count if cpus.is_fixed else None),
        num_cpus=1,
        memory=cpus.memory_bytes or None,
        max_retries=_RETRIES,
    )
    for stage in stages[1:]:
        count = min(stage.workers.count, len(batches))
        dataset = dataset.map_batches(
            _GpuActor,
            fn_constructor_args=(stage,),
            batch_size=stage.step.clips_per_batch,
            batch_format="pyarrow",
            compute=ray.data.ActorPoolStrategy(
                min_size=count if stage.workers.is_fixed else 1,
                initial_size=count,
                max_size=count if stage.workers.is_fixed else len(batches),
                max_tasks_in_flight_per_actor=3,
                enable_true_multi_threading=True,
            ),
            num_cpus=0,
            num_gpus=1,
            max_concurrency=2,
            max_task_retries=_RETRIES,
        )
    for block in dataset.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
        yield from _items(block)


_latest: dict[str, tuple[_Stage, Worker]] = {}  # of this process, with its models and decoder
_forgetting = threading.Timer(0, _latest.clear)


def _task(block: pa.Table, name: str, pickled: bytes) -> Iterator[pa.Table]:
    global _forgetting
    _forgetting.cancel()
    stage = kept[0] if (kept := _latest.get(name)) else pickle.loads(pickled)

    def worker() -> Worker:
        if not kept:
            _latest.clear()
        _latest[name] = kept or (stage, stage.start())
        return _latest[name][1]

    yield from stage.run(worker, block)
    _forgetting = threading.Timer(_IDLE_SECONDS, _forget)
    _forgetting.daemon = True
    _forgetting.start()


def _forget() -> None:
    _latest.clear()
    hardware.return_freed_memory()


class _GpuActor:
    def __init__(self, stage: _Stage) -> None:
        self._stage, self._starting = stage, threading.Lock()
        self._worker: Worker | None = None

    def __call__(self, block: pa.Table) -> Iterator[pa.Table]:
        yield from self._stage.run(self._started, block)

    def _started(self) -> Worker:
        with self._starting:
            self._worker = self._worker or self._stage.start()
            return self._worker


def _block(item: Any) -> pa.Table:
    return pa.table({"item": pa.array([pickle.dumps(item, 5)], pa.large_binary())})


def _items(block: pa.Table) -> Iterator[Any]:
    """A block's items. An error that an earlier stage sent in their place is raised."""
    for cell in block["item"]:
        item = pickle.loads(cell.as_buffer())
        if isinstance(item, DancerecError):
            raise item
        yield item
