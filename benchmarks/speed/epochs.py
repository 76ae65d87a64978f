"""Ways through an epoch of `vision`, on a CPU or a GPU. Each gives its seconds per step."""

import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from itertools import count, islice, repeat
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, RandomSampler

from dancerec.training.trainer import Trainer, WorkerGroup
from dancerec.utils import hardware

Watch = AbstractContextManager[Any]  # entered for the epochs that are timed


class _Stop(Exception):
    pass


def our_loop(training: Trainer, group: WorkerGroup, watch: Watch | None = None) -> float:
    """The first epoch warms up, and the second is timed."""
    steps, ends = training.steps_per_epoch, []
    numbers = count(1)
    watch = watch or nullcontext()

    def report(is_last: bool, figures: Callable[[], Any]) -> None:
        step = next(numbers)
        if step == steps:
            watch.__enter__()
        if step % steps == 0:
            ends.append(_now(group.device))
        if step == 2 * steps:
            watch.__exit__(None, None, None)
            raise _Stop

    try:
        with tempfile.TemporaryDirectory() as checkpoints:
            replace(training, folder=checkpoints).run(replace(group, report=report))
    except _Stop:
        return (ends[1] - ends[0]) / steps
    raise ValueError("The training must have two epochs.")


def our_loop_without_ray(training: Trainer, device: str, watch: Watch | None = None) -> float:
    hardware.keep_freed_memory()
    return our_loop(training, WorkerGroup(device=device), watch)


class _InMemory(Trainer):
    def batches(self, first: int, group: WorkerGroup) -> Iterator[Any]:
        loading = super().batches(first, group)
        batch = next(loading)
        loading.close()
        yield from repeat(batch, self.steps - first)


def our_step(training: Trainer, device: str, watch: Watch | None = None) -> float:
    return our_loop_without_ray(_InMemory(**vars(training)), device, watch)


def plain_loop(training: Trainer, device: str, loaders: int, watch: Watch | None = None) -> float:
    """As PyTorch's tutorials have it, with our network, frozen layers, clips and augmentation.

    With no `loaders`, it repeats one batch that is already on the device.
    """
    stream, settings = training.stream, training.stream.training
    network = stream.build(training.classes)
    optimiser = torch.optim.SGD if settings.optimizer == "sgd" else torch.optim.AdamW
    options = {"momentum": 0.9} if settings.optimizer == "sgd" else {}
    optimizer = optimiser(stream.prepare(network), settings.learning_rate, **options)
    network.to(device).train()
    clips = _Chunks(training)
    loader = DataLoader(
        clips,
        settings.batch_size,
        sampler=RandomSampler(clips, num_samples=10**6),  # so that it never starts cold again
        num_workers=loaders,
        pin_memory=device == "cuda",
        multiprocessing_context="fork" if loaders else None,
    )
    batches: Iterator[Any] = iter(loader)
    if not loaders:
        chunks, labels = next(batches)
        batches = repeat(([chunk.to(device) for chunk in chunks], labels.to(device)))

    def step(chunks: list[torch.Tensor], labels: torch.Tensor) -> None:
        # The network takes channels last. These views of channels-first memory undo that.
        logits = network(*(chunk.to(device).permute(0, 2, 3, 1) for chunk in chunks))
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(logits, labels.to(device)).backward()
        optimizer.step()

    for batch in islice(batches, max(loaders, 2)):
        step(*batch)
    with watch or nullcontext():
        started = _now(device)
        for batch in islice(batches, training.steps_per_epoch):
            step(*batch)
        return (_now(device) - started) / training.steps_per_epoch


class _Chunks(torch.utils.data.Dataset):
    def __init__(self, training: Trainer) -> None:
        self._stream, self._clips = training.stream, training.train

    def __len__(self) -> int:
        return len(self._clips)

    def __getitem__(self, index: int) -> tuple[list[torch.Tensor], int]:
        clip, rng = self._clips.stored.load(index), np.random.default_rng()
        chunks = self._stream.example(clip, int(rng.integers(self._stream.views(clip))), rng)
        images = [torch.from_numpy(chunk).permute(2, 0, 1).contiguous() for chunk in chunks]
        return images, int(self._clips.labels[index])


def _now(device: str) -> float:
    if device.startswith("cuda"):
        torch.cuda.synchronize()
    return time.perf_counter()
