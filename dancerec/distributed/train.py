"""A training loop on a team of Ray Train workers."""

import logging
import signal
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import Empty
from typing import Any

import ray.train
import torch
from ray.train.torch import TorchConfig, TorchTrainer
from ray.train.torch.config import _TorchBackend
from ray.util.queue import Queue

from dancerec import hardware, storage
from dancerec.distributed.capacity import Workers
from dancerec.distributed.connection import ray_storage
from dancerec.distributed.preflight import Needs
from dancerec.errors import DancerecError
from dancerec.progress import Progress
from dancerec.streams.base import Team

log = logging.getLogger(__name__)

_RESTARTS = 5  # preempted nodes do not count


def train(
    title: str,
    loop: Callable[[Team], object],
    steps: int,
    workers: Workers,
    folder: str,
    needs: Needs,
) -> None:
    """Runs `loop`, which keeps its own checkpoints, and starts it again if a worker dies."""
    here = ray.get_runtime_context().get_node_id()
    news = Queue(actor_options={"num_cpus": 0, "label_selector": {"ray.io/node-id": here}})
    run_folder = storage.join(folder, f"train-{uuid.uuid4().hex[:12]}")

    size: Any = workers.most if workers.least == workers.most else (workers.least, workers.most)
    config_type = (
        _OneMachineConfig if ray.util.get_node_ip_address() == "127.0.0.1" else TorchConfig
    )
    trainer = TorchTrainer(
        lambda: _work(title, loop, workers, needs, news),
        torch_config=config_type(backend="nccl" if workers.device == "cuda" else "gloo"),
        scaling_config=ray.train.ScalingConfig(
            num_workers=size,
            use_gpu=bool(workers.gpus),
            resources_per_worker={"CPU": workers.cpus} | ({"GPU": 1} if workers.gpus else {}),
        ),
        run_config=ray.train.RunConfig(
            failure_config=ray.train.FailureConfig(max_failures=_RESTARTS),
            **ray_storage(run_folder),
        ),
    )
    with Progress(title, steps, "steps") as progress, _relayed(news, progress), _interruptible():
        trainer.fit()
    news.shutdown(force=True)
    storage.remove(run_folder)


class _OneMachineBackend(_TorchBackend):
    """Workers meet at a file. Torch's TCP store would listen on every interface, and ask DNS."""

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        size = len(worker_group)
        meeting = Path(tempfile.gettempdir(), f"dancerec-{uuid.uuid4().hex}").as_uri()

        def join(rank: int) -> None:
            torch.distributed.init_process_group(
                backend_config.backend, meeting, world_size=size, rank=rank
            )

        ray.get([worker_group.execute_single_async(rank, join, rank) for rank in range(size)])


class _OneMachineConfig(TorchConfig):
    @property
    def backend_cls(self) -> type[_OneMachineBackend]:
        return _OneMachineBackend


def _work(
    title: str, loop: Callable[[Team], object], workers: Workers, needs: Needs, news: Queue
) -> None:
    context = ray.train.get_context()
    rank, size = context.get_world_rank(), context.get_world_size()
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
            news.put(f"{title}: {size} workers on {len(set(nodes))} node(s)")
    reported_at = 0.0

    def report(step: int, remark: str) -> None:
        nonlocal reported_at
        if rank == 0 and time.monotonic() - reported_at > 1:
            reported_at = time.monotonic()
            news.put((step, remark))

    try:
        needs.check_storage()
        loop(Team(rank, size, device, report))
    except DancerecError as error:
        news.put(error)
        raise


@contextmanager
def _relayed(news: Queue, progress: Progress) -> Iterator[None]:
    """Passes the workers' news on. If training fails, their own reason replaces Ray's."""
    finished = threading.Event()
    faults: list[DancerecError] = []

    def relay() -> None:
        while not finished.is_set():
            with suppress(Empty):
                match news.get(timeout=0.3):
                    case DancerecError() as fault:
                        faults.append(fault)
                        log.warning("A worker stopped: %s", fault)
                    case (step, remark):
                        progress.reach(step, remark)
                    case line:
                        log.info(line)

    thread = threading.Thread(target=relay, daemon=True)
    thread.start()
    try:
        yield
    except ray.train.TrainingFailedError:
        if faults:
            raise faults[-1] from None
        raise
    finally:
        finished.set()
        thread.join(5)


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
