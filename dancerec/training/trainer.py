"""The loop that each training worker runs. The number of workers never changes the recipe."""

import gc
import math
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.functional import cross_entropy

from dancerec.errors import DancerecError
from dancerec.features.base import ClipFeatures
from dancerec.networks import speedups
from dancerec.streams.base import Examples
from dancerec.streams.network import MOST_LANES, NetworkStream
from dancerec.training import dataset
from dancerec.training.batch_norm import share_batch_norm
from dancerec.training.checkpoint import Checkpoints, Position
from dancerec.training.curves import Figures

CHECKPOINT_SECONDS = 60


class Diverged(DancerecError):
    """Raised on all workers at once. Starting them again would not help."""


@dataclass(frozen=True)
class WorkerGroup:
    """One worker's place among those that train a network together."""

    rank: int = 0
    size: int = 1
    device: str = "cpu"
    # Called at every step, with whether it is the last. Asking for the figures waits for the GPU.
    report: Callable[[bool, Callable[[], Figures]], None] = lambda is_last, figures: None


@dataclass(frozen=True)
class Trainer:
    stream: NetworkStream
    train: Examples
    val: Examples
    classes: int
    folder: str

    @property
    def steps_per_epoch(self) -> int:
        return self.stream.steps_per_epoch(len(self.train))

    @property
    def steps(self) -> int:
        return self.steps_per_epoch * self.stream.training.epochs

    @property
    def cost(self) -> float:
        return self.steps * self.stream.training.batch_size * self.stream.core_seconds

    @property
    def most_workers(self) -> int:
        return min(max(self.stream.training.batch_size // 4, 1), MOST_LANES)

    @property
    def checkpoints(self) -> Checkpoints:
        return Checkpoints(self.folder, self.stream.training.epochs)

    def run(self, group: WorkerGroup) -> nn.Module:
        """Trains from the last checkpoint, if there is one, and returns the final network."""
        settings = self.stream.training
        torch.manual_seed(self.stream.settings.seed)
        network = self.stream.build(self.classes)
        parameter_groups = self.stream.prepare(network)
        speedups.place(network, group.device)
        optimizer = self._optimizer(parameter_groups)
        peak_rates = [own["lr"] for own in optimizer.param_groups]
        at, model = self.checkpoints.restore(network, optimizer), network
        if group.size > 1:
            share_batch_norm(network)
            model = nn.parallel.DistributedDataParallel(network)
        scaler = torch.GradScaler(enabled=speedups.fast_dtype(group.device) == torch.float16)
        class_weights = torch.tensor(self._class_weights(), device=group.device)
        validate, meter = self._validator(group), _Meter(self, group, at, optimizer)
        epoch_loss = torch.tensor(at.loss, device=group.device)
        saved_at, unsaved_best = time.monotonic(), {}
        first = len(at.history) * self.steps_per_epoch + at.steps

        model.train()
        for step, (inputs, labels) in enumerate(self.batches(first, group), first):
            torch.manual_seed(int(self._rng(step, group.rank).integers(2**31)))
            for own, peak in zip(optimizer.param_groups, peak_rates, strict=True):
                own["lr"] = peak * _warm_then_cosine(step, self.steps)
            with speedups.mixed_precision(group.device):
                logits = model(*inputs).float()
            losses = cross_entropy(
                logits, labels, label_smoothing=settings.label_smoothing, reduction="none"
            )
            # Gradients are averaged over workers, whose shares of the batch may differ.
            loss = losses @ class_weights[labels] * group.size / settings.batch_size
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
            epoch_loss += loss.detach() / group.size
            at.steps += 1
            meter.add(losses.detach(), logits.argmax(dim=1) == labels)

            if at.steps == self.steps_per_epoch:
                mean_loss = _sum_over(group, epoch_loss).item() / at.steps
                if not math.isfinite(mean_loss):
                    raise Diverged("Training diverged. Lower the stream's learning_rate.")
                at.history.append((mean_loss, *validate(network.eval())))
                at.steps, epoch_loss = 0, torch.zeros_like(epoch_loss)
                model.train()
                # Without validation clips the last epoch is the best, so copies would be wasted.
                is_candidate = len(self.val) or len(at.history) == settings.epochs
                if is_candidate and best_epoch(at.history) == len(at.history) - 1:
                    weights = network.state_dict().items()
                    unsaved_best = {
                        key: w.half() if w.ndim > 1 else w.clone() for key, w in weights
                    }
            group.report(is_last := step + 1 == self.steps, meter.figures)
            if group.rank == 0 and (is_last or time.monotonic() - saved_at >= CHECKPOINT_SECONDS):
                at.loss = epoch_loss.item()
                if math.isfinite(at.loss):
                    self.checkpoints.save(network, optimizer, at, unsaved_best)
                    saved_at, unsaved_best = time.monotonic(), {}
        return network

    def _class_weights(self) -> np.ndarray:
        """Higher for rare classes, and 1 on average over the clips."""
        sizes = np.maximum(np.bincount(self.train.labels, minlength=self.classes), 1)
        weights = sizes**-self.stream.training.balance
        return (weights / weights[self.train.labels].mean()).astype(np.float32)

    def _rng(self, *place: int) -> np.random.Generator:
        return np.random.default_rng(self._seed(*place))

    def _seed(self, *place: int) -> list[int]:
        return [self.stream.settings.seed, len(place), *place]

    def _optimizer(self, groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
        settings = self.stream.training
        rate, decay = settings.learning_rate, settings.weight_decay
        if settings.optimizer == "sgd":  # fused, it keeps garbage from a first step that fp16 skips
            return torch.optim.SGD(groups, rate, momentum=0.9, weight_decay=decay)
        return torch.optim.AdamW(groups, rate, weight_decay=decay, fused=True)

    def batches(
        self, first: int, group: WorkerGroup
    ) -> Iterator[tuple[list[torch.Tensor], torch.Tensor]]:
        """This worker's inputs and labels for each step, from the `first` on."""
        blocks = dataset.Blocks(self.train.stored, self.stream.training.batch_size)
        places, steps = blocks.places(group.rank, group.size).tolist(), self.steps_per_epoch

        def draws() -> Iterator[list[dataset.Draw]]:
            for epoch in range(first // steps, self.stream.training.epochs):
                done = max(first - epoch * steps, 0)
                own = blocks.shuffled(steps, self._rng(epoch))[done:, places]
                for step, (batch, clips) in enumerate(
                    zip(own, blocks.read(own), strict=True), done
                ):
                    seeds = (self._seed(epoch, step, place) for place in places)
                    yield list(zip(clips, self.train.labels[batch].tolist(), seeds, strict=True))

        for inputs, labels in dataset.make_loader(self.stream, draws(), group.device):
            *inputs, labels = (x.to(group.device, non_blocking=True) for x in (*inputs, labels))
            yield inputs, labels

    def _validator(self, group: WorkerGroup) -> Callable[[nn.Module], list[float]]:
        """It gives the mean loss and accuracy, on a third of each validation clip's views."""
        mine = np.array_split(self.val.stored.stored_order(), group.size)[group.rank]
        stored, labels = self.val.stored.take(mine), torch.from_numpy(self.val.labels[mine])
        is_small = stored.bytes_per_clip * len(stored) <= dataset.IN_MEMORY_BYTES
        clips: Iterable[ClipFeatures] = list(stored) if is_small else stored

        def validate(network: nn.Module) -> list[float]:
            totals = torch.zeros(2)
            if len(labels):
                with ThreadPoolExecutor(torch.get_num_threads()) as pool:
                    views = _ahead(pool, partial(self.stream.inputs, every=3), clips)
                    logits = torch.from_numpy(self.stream.score(network, group.device, views))
                totals[0] = cross_entropy(logits, labels, reduction="sum")
                totals[1] = (logits.argmax(1) == labels).sum()
            return (_sum_over(group, totals.to(group.device)) / max(len(self.val), 1)).tolist()

        return validate


class _Meter:
    def __init__(self, trainer: Trainer, group: WorkerGroup, at: Position, optimizer: Any) -> None:
        self._trainer, self._at, self._optimizer = trainer, at, optimizer
        self._sums, self._steps = torch.zeros(2, device=group.device), 0
        self._since = time.monotonic()

    def add(self, losses: torch.Tensor, are_right: torch.Tensor) -> None:
        self._sums += torch.stack([losses.mean(), are_right.float().mean()])
        self._steps += 1

    def figures(self) -> Figures:
        (loss, accuracy), trainer = (self._sums / self._steps).tolist(), self._trainer
        clips, now = self._steps * trainer.stream.training.batch_size, time.monotonic()
        scalars = {
            "loss": loss,
            "accuracy": accuracy,
            "clips_per_second": clips / (now - self._since),
        }
        scalars["learning_rate"] = self._optimizer.param_groups[0]["lr"]
        self._sums, self._steps, self._since = torch.zeros_like(self._sums), 0, now
        name = f"{trainer.stream.name}-{trainer.folder.rpartition('/')[2][:6]}"
        history = self._at.history
        step = len(history) * trainer.steps_per_epoch + self._at.steps
        return Figures(name, step, trainer.steps_per_epoch, scalars, history)


def run_in_turn(trainers: Sequence[Trainer], group: WorkerGroup) -> None:
    """Those that are not done yet."""
    # The first worker decides for all, since a shared folder may show each another moment.
    due = [int(group.rank == 0 and not trainer.checkpoints.is_done) for trainer in trainers]
    for number in _sum_over(group, torch.tensor(due, device=group.device)).nonzero()[:, 0].tolist():
        trainers[number].run(group)
        gc.collect()  # a network's cycles would keep its memory from the next one


def _ahead(
    pool: ThreadPoolExecutor, work: Callable[[Any], Any], items: Iterable[Any]
) -> Iterator[Any]:
    """`pool.map`, which would take all the items at once."""
    pending: deque[Any] = deque()
    for item in items:
        pending.append(pool.submit(work, item))
        if len(pending) > 16:
            yield pending.popleft().result()
    yield from (future.result() for future in pending)


def best_epoch(history: Any) -> int:
    """The most accurate on validation clips, then the lowest loss there, then the latest."""
    return max(range(len(history)), key=lambda n: (history[n][2], -history[n][1], n))


def _warm_then_cosine(step: int, steps: int) -> float:
    return min((step + 1) / (0.1 * steps), 1) * (1 + math.cos(math.pi * step / steps)) / 2


def _sum_over(group: WorkerGroup, values: torch.Tensor) -> torch.Tensor:
    if group.size > 1:
        dist.all_reduce(values)
    return values
