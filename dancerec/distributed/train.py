"""Networks on Ray Train: one run for each group of workers, side by side."""

import logging
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from queue import Empty
from threading import Thread
from typing import Any

import ray.train
import torch
from ray.train.torch import TorchTrainer
from ray.util.queue import Queue

from dancerec import storage
from dancerec.distributed import compat
from dancerec.distributed.capacity import Workers
from dancerec.distributed.preflight import Requirements
from dancerec.distributed.run_storage import run_storage
from dancerec.errors import DancerecError
from dancerec.training.curves import Curves, Figures
from dancerec.training.trainer import Diverged, Trainer, WorkerGroup, run_in_turn
from dancerec.utils import hardware
from dancerec.utils.progress import Progress

log = logging.getLogger(__name__)

_MAX_FAILURES = 10  # Ray Train counts preempted spot machines apart, and without limit
_REPORT_SECONDS = 2


def train(
    title: str,
    groups: Sequence[tuple[Workers, Sequence[Trainer]]],
    out: str,
    requirements: Requirements,
) -> None:
    """Each trainer keeps its own checkpoints. Ray starts a group again if a worker dies."""
    runs = storage.join(out, "work/ray-train-runs")  # with any that a killed job has left
    here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    # Ray Train's own reports would make all workers wait for each other.
    queue = Queue(actor_options={"num_cpus": 0, "label_selector": here})
    errors: list[Exception] = []

    def run(workers: Workers, trainers: Sequence[Trainer]) -> None:
        try:
            _fit(lambda: _work(trainers, workers, requirements, queue), workers, runs, queue)
        except Exception as error:  # the other groups go on, and their work is kept
            errors.append(error)

    threads = [Thread(target=run, args=group, daemon=True) for group in groups]
    steps, reached = sum(one.steps for _, trainers in groups for one in trainers), {}
    if len(groups) > 1 or groups[0][0].count > 1:
        log.info("%s: groups of %s workers", title, ", ".join(str(w.count) for w, _ in groups))
    with (
        Progress(title, steps, "steps") as progress,
        Curves(storage.join(out, "tensorboard")) as curves,
    ):
        for thread in threads:
            thread.start()
        while any(thread.is_alive() for thread in threads) or not queue.empty():
            with suppress(Empty):
                match queue.get(timeout=0.2):
                    case Figures() as figures:
                        reached[figures.network] = figures.step
                        curves.add(figures)
                        progress.reach(sum(reached.values()), str(figures))
                    case Diverged() as error:
                        errors.append(error)
                    case cause:
                        log.warning("%s: starting again from the checkpoint. %s", title, cause)
        queue.shutdown(force=True)
        if errors:
            raise errors[0]
    storage.remove(runs)


def _fit(work: Callable[[], None], workers: Workers, runs: str, queue: Queue) -> None:
    size: Any = workers.count if workers.is_fixed or workers.count == 1 else (1, workers.count)
    trainer = TorchTrainer(
        work,
        torch_config=compat.torch_config(workers.device),
        scaling_config=ray.train.ScalingConfig(
            num_workers=size,
            use_gpu=bool(workers.gpus),
            resources_per_worker={"CPU": workers.cpus} | ({"GPU": 1} if workers.gpus else {}),
        ),
        run_config=ray.train.RunConfig(  # type: ignore[call-arg]
            failure_config=ray.train.FailureConfig(max_failures=_MAX_FAILURES),
            callbacks=[_TellFailures(queue)],  # type: ignore[list-item]
            # The loop runs in a thread, and `keep_freed_memory` reaches only the first arena.
            worker_runtime_env={"env_vars": {"MALLOC_ARENA_MAX": "1"}},
            **run_storage(storage.join(runs, uuid.uuid4().hex[:8])),
        ),
    )
    try:
        trainer.fit()
    except ray.train.TrainingFailedError as error:
        faults = getattr(error, "worker_failures", {}).values()
        own = (fault for fault in faults if isinstance(fault, DancerecError))
        raise next(own, ray.exceptions.RayError(str(error))) from None


def _work(
    trainers: Sequence[Trainer], workers: Workers, requirements: Requirements, queue: Queue
) -> None:
    context = ray.train.get_context()
    rank, size, device = context.get_world_rank(), context.get_world_size(), workers.device
    hardware.keep_freed_memory()
    hardware.use_threads(max(workers.cpus, 1))
    if device == "cuda":
        device = str(ray.train.torch.get_device())
        torch.cuda.set_device(device)
    requirements.check(has_gpu=bool(workers.gpus))
    reported_at = 0.0

    def report(is_last: bool, figures: Callable[[], Figures]) -> None:
        nonlocal reported_at
        if rank == 0 and (is_last or time.monotonic() - reported_at > _REPORT_SECONDS):
            queue.put(figures())
            reported_at = time.monotonic()

    try:
        run_in_turn(trainers, WorkerGroup(rank, size, device, report))
    except Diverged as error:
        queue.put(error)


class _TellFailures(ray.train.UserCallback):
    """Callbacks run in Ray Train's controller, so this one sends what it hears to the driver."""

    def __init__(self, queue: Queue) -> None:
        self._queue = queue

    def after_exception(self, run_context: Any, worker_exceptions: dict[int, Exception]) -> None:
        causes = (str(one) for one in worker_exceptions.values() if isinstance(one, DancerecError))
        self._queue.put(next(causes, ""))
