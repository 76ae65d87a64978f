"""A training loop on a team of Ray Train workers."""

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

from dancerec import hardware, storage
from dancerec.distributed.capacity import Workers
from dancerec.distributed.connection import ray_storage
from dancerec.distributed.preflight import Needs
from dancerec.distributed.rendezvous import torch_config
from dancerec.errors import DancerecError
from dancerec.progress import Progress
from dancerec.streams.base import Team

log = logging.getLogger(__name__)

Loop = Callable[[Team], object]

# Counting all failures would end a long night on spot machines, so only fruitless ones count.
_FRUITLESS_TRIES = 3


def train(title: str, loop: Loop, steps: int, workers: Workers, folder: str, needs: Needs) -> None:
    """Runs `loop`, which keeps its own checkpoints, and starts it again if a worker dies."""
    runs = storage.join(folder, "ray-train-runs")  # with any that a killed job has left
    with Progress(title, steps, "steps") as progress, _Listener(title, progress) as listener:
        furthest = fruitless = 0
        while True:
            try:
                _fit(loop, workers, needs, listener.news, storage.join(runs, uuid.uuid4().hex[:8]))
                break
            except ray.train.WorkerGroupError as error:
                fruitless = 0 if listener.furthest_step > furthest else fruitless + 1
                furthest, fault, listener.fault = listener.furthest_step, listener.fault, None
                if fruitless == _FRUITLESS_TRIES:
                    raise fault or error from None
                log.warning("%s: starting again from the checkpoint. %s", title, fault or "")
    storage.remove(runs)


def _fit(loop: Loop, workers: Workers, needs: Needs, news: Queue, run_folder: str) -> None:
    size: Any = workers.most if workers.least == workers.most else (workers.least, workers.most)
    trainer = TorchTrainer(
        lambda: _work(loop, workers, needs, news),
        torch_config=torch_config(workers.device),
        scaling_config=ray.train.ScalingConfig(
            num_workers=size,
            use_gpu=bool(workers.gpus),
            resources_per_worker={"CPU": workers.cpus} | ({"GPU": 1} if workers.gpus else {}),
        ),
        run_config=ray.train.RunConfig(  # type: ignore[call-arg]
            # The loop runs in a thread, and `keep_freed_memory` reaches only the first arena.
            worker_runtime_env={"env_vars": {"MALLOC_ARENA_MAX": "1"}},
            **ray_storage(run_folder),
        ),
    )
    with _interruptible():
        trainer.fit()


def _work(loop: Loop, workers: Workers, needs: Needs, news: Queue) -> None:
    context = ray.train.get_context()
    rank, size = context.get_world_rank(), context.get_world_size()
    reported_at = 0.0

    def report(step: int, remark: str) -> None:
        nonlocal reported_at
        if rank == 0 and time.monotonic() - reported_at > 1:
            reported_at = time.monotonic()
            news.put((step, remark))

    try:
        needs.check(has_gpu=bool(workers.gpus))
        hardware.keep_freed_memory()
        hardware.use_threads(max(workers.cpus, 1))
        device = workers.device
        if device == "cuda":
            device = str(ray.train.torch.get_device())
            torch.cuda.set_device(device)
        if size > 1:
            nodes = [ray.get_runtime_context().get_node_id()] * size
            torch.distributed.all_gather_object(nodes, nodes[0])
            if rank == 0:
                news.put(f"{size} workers on {len(set(nodes))} node(s)")
        loop(Team(rank, size, device, report))
    except DancerecError as error:
        news.put(error)
        raise


class _Listener:
    """Passes on the workers' `news`: progress, lines for the log, and why they stopped."""

    def __init__(self, title: str, progress: Progress) -> None:
        here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
        self.news = Queue(actor_options={"num_cpus": 0, "label_selector": here})
        self.furthest_step = 0
        self.fault: DancerecError | None = None
        self._title, self._progress = title, progress
        self._finished = threading.Event()
        self._thread = threading.Thread(target=self._listen, daemon=True)

    def __enter__(self) -> "_Listener":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._finished.set()
        self._thread.join(5)
        self.news.shutdown(force=True)

    def _listen(self) -> None:
        while not self._finished.is_set():
            with suppress(Empty):
                match self.news.get(timeout=1):
                    case DancerecError() as fault:
                        self.fault = fault
                    case (step, remark):
                        self.furthest_step = max(self.furthest_step, step)
                        self._progress.reach(step, remark)
                    case line:
                        log.info("%s: %s", self._title, line)


@contextmanager
def _interruptible() -> Iterator[None]:
    """Ray Train takes Ctrl-C over for good, and turns it into a successful exit."""
    handler = signal.getsignal(signal.SIGINT)
    try:
        yield
    except SystemExit:
        raise KeyboardInterrupt from None
    finally:
        signal.signal(signal.SIGINT, handler)
