"""A training loop on Ray Train's workers."""

import logging
import signal
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from queue import Empty
from typing import Any

import ray.train
import torch
from ray.train.torch import TorchTrainer
from ray.util.queue import Queue

from dancerec import storage
from dancerec.distributed import compat
from dancerec.distributed.capacity import Workers
from dancerec.distributed.connection import ray_storage
from dancerec.distributed.preflight import Requirements
from dancerec.errors import DancerecError
from dancerec.training.trainer import Diverged, WorkerGroup
from dancerec.utils import hardware
from dancerec.utils.progress import Progress

log = logging.getLogger(__name__)

Loop = Callable[[WorkerGroup], object]

_MAX_FAILURES = 10  # Ray Train counts preempted spot machines apart, and without limit
_REPORT_SECONDS = 4  # Ray Train collects reports every 2 s, and more would make workers wait
_STEPS_PER_LOOK = 4  # at the clock, since all workers must agree on when to report


def train(
    title: str, loop: Loop, steps: int, workers: Workers, folder: str, requirements: Requirements
) -> None:
    """Runs `loop`, which keeps its own checkpoints. Ray starts it again if a worker dies."""
    runs = storage.join(folder, "ray-train-runs")  # with any that a killed job has left
    size: Any = workers.most if workers.least == workers.most else (workers.least, workers.most)
    with Progress(title, steps, "steps") as progress, _relayed(title, progress) as (relay, stops):
        trainer = TorchTrainer(
            lambda: _work(loop, workers, requirements),
            torch_config=compat.torch_config(workers.device),
            scaling_config=ray.train.ScalingConfig(
                num_workers=size,
                use_gpu=bool(workers.gpus),
                resources_per_worker={"CPU": workers.cpus} | ({"GPU": 1} if workers.gpus else {}),
            ),
            run_config=ray.train.RunConfig(  # type: ignore[call-arg]
                failure_config=ray.train.FailureConfig(max_failures=_MAX_FAILURES),
                callbacks=[relay],  # type: ignore[list-item]
                # The loop runs in a thread, and `keep_freed_memory` reaches only the first arena.
                worker_runtime_env={"env_vars": {"MALLOC_ARENA_MAX": "1"}},
                **ray_storage(storage.join(runs, uuid.uuid4().hex[:8])),
            ),
        )
        handler = signal.getsignal(signal.SIGINT)
        try:
            trainer.fit()
        except ray.train.WorkerGroupError as error:
            faults = error.worker_failures.values()
            raise next((one for one in faults if isinstance(one, DancerecError)), error) from None
        except SystemExit:  # Ray Train takes Ctrl-C over, and turns it into a successful exit
            raise KeyboardInterrupt from None
        finally:
            signal.signal(signal.SIGINT, handler)
    storage.remove(runs)
    if stops:
        raise DancerecError(stops[0])


def _work(loop: Loop, workers: Workers, requirements: Requirements) -> None:
    context = ray.train.get_context()
    rank, size, device = context.get_world_rank(), context.get_world_size(), workers.device
    requirements.check(has_gpu=bool(workers.gpus))
    hardware.keep_freed_memory()
    hardware.use_threads(max(workers.cpus, 1))
    if device == "cuda":
        device = str(ray.train.torch.get_device())
        torch.cuda.set_device(device)
    if size > 1:
        ray.train.report({"node": ray.get_runtime_context().get_node_id()})
    reported_at = time.monotonic()

    def report(step: int, remark: str) -> None:
        nonlocal reported_at
        if size > 1 and step % _STEPS_PER_LOOK:
            return
        is_due = torch.tensor(time.monotonic() - reported_at > _REPORT_SECONDS)
        if size > 1:
            torch.distributed.broadcast(is_due := is_due.to(device), 0)
        if is_due:
            ray.train.report({"step": step, "remark": remark})
            reported_at = time.monotonic()

    try:
        loop(WorkerGroup(rank, size, device, report))
    except Diverged as error:
        ray.train.report({"stop": str(error)})


class _Relay(ray.train.UserCallback):
    """Callbacks run in Ray Train's controller, so this one sends what it hears to the driver."""

    def __init__(self, queue: Queue) -> None:
        self._queue = queue

    def after_report(
        self, run_context: Any, metrics: list[dict[str, Any]], checkpoint: Any
    ) -> None:
        self._queue.put(metrics)

    def after_exception(self, run_context: Any, worker_exceptions: dict[int, Exception]) -> None:
        causes = (str(one) for one in worker_exceptions.values() if isinstance(one, DancerecError))
        self._queue.put([{"failure": next(causes, "")}])


@contextmanager
def _relayed(title: str, progress: Progress) -> Iterator[tuple[_Relay, list[str]]]:
    """The callback, and a list that ends with any reason for which the workers stopped."""
    here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    queue = Queue(actor_options={"num_cpus": 0, "label_selector": here})
    finished, stops = threading.Event(), []

    def listen() -> None:
        while not (finished.is_set() and queue.empty()):
            with suppress(Empty):
                match reports := queue.get(timeout=0.2):
                    case [{"step": step, "remark": remark}, *_]:
                        progress.reach(step, remark)
                    case [{"node": _}, *_]:
                        nodes = len({one["node"] for one in reports})
                        log.info("%s: %d workers on %d node(s)", title, len(reports), nodes)
                    case [{"failure": cause}]:
                        log.warning("%s: starting again from the checkpoint. %s", title, cause)
                    case [{"stop": reason}, *_]:
                        stops.append(reason)

    listener = threading.Thread(target=listen, daemon=True)
    listener.start()
    try:
        yield _Relay(queue), stops
    finally:
        finished.set()
        listener.join(5)
        queue.shutdown(force=True)
