"""The loop that each training worker runs. The number of workers never changes the recipe."""

import gc
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.functional import cross_entropy

from dancerec.errors import DancerecError
from dancerec.streams.base import Examples
from dancerec.streams.network import NetworkStream
from dancerec.training.batch_norm import share_batch_norm
from dancerec.training.checkpoint import Checkpoints, History
from dancerec.training.dataset import make_loader
from dancerec.utils import hardware, speedups

_LARGE_PARAMETERS = 10_000_000
_LARGE_CHECKPOINT_SECONDS = 120  # a large network's takes several seconds to write


class Diverged(DancerecError):
    """Raised on all workers at once. Starting them again would not help."""


@dataclass(frozen=True)
class WorkerGroup:
    """One worker's place among those that train a network together."""

    rank: int = 0
    size: int = 1
    device: str = "cpu"
    report: Callable[[int, str], None] = lambda step, remark: None  # all call it, at every step


@dataclass(frozen=True)
class Trainer:
    stream: NetworkStream
    train: Examples
    val: Examples
    classes: int
    folder: str

    @property
    def steps_per_epoch(self) -> int:
        settings = self.stream.training
        # A small corpus goes round more than once per epoch, or it would barely move the weights.
        once_round = len(self.train) / settings.batch_size
        return math.ceil(max(once_round, settings.min_steps / settings.epochs))

    @property
    def steps(self) -> int:
        return self.steps_per_epoch * self.stream.training.epochs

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
        history = self.checkpoints.restore(network, optimizer)
        model = network
        if group.size > 1:
            share_batch_norm(network)
            model = nn.parallel.DistributedDataParallel(network)
        scaler = torch.GradScaler(enabled=hardware.fast_dtype(group.device) == torch.float16)
        class_weights = torch.tensor(self._class_weights(), device=group.device)
        is_large = sum(p.numel() for p in network.parameters()) > _LARGE_PARAMETERS
        saved_at, unsaved_best = time.monotonic(), {}

        epochs = range(len(history), settings.epochs)
        batches = self.batches(epochs, group)
        for epoch in epochs:
            torch.manual_seed(int(self._rng(epoch, group.rank).integers(2**31)))
            model.train()
            total_loss = torch.zeros((), device=group.device)
            for step in range(epoch * self.steps_per_epoch, (epoch + 1) * self.steps_per_epoch):
                inputs, labels = next(batches)
                for own, peak in zip(optimizer.param_groups, peak_rates, strict=True):
                    own["lr"] = peak * _warm_then_cosine(step, self.steps)
                with hardware.mixed_precision(group.device):
                    logits = model(*inputs).float()
                losses = cross_entropy(
                    logits, labels, label_smoothing=settings.label_smoothing, reduction="none"
                )
                # Gradients are averaged over workers, whose shares of the batch may differ by one.
                loss = losses @ class_weights[labels] * group.size / settings.batch_size
                scaler.scale(loss).backward()
                scaler.step(optimizer)
                scaler.update()
                optimizer.zero_grad()
                total_loss += loss.detach() / group.size
                group.report(step + 1, _remark(history, settings.epochs))
            train_loss = _sum_over(group, total_loss).item() / self.steps_per_epoch
            if not math.isfinite(train_loss):
                raise Diverged("Training diverged. Lower the stream's learning_rate.")
            history.append((train_loss, *self._validate(network.eval(), group)))
            if group.rank > 0:
                continue
            is_due = time.monotonic() - saved_at > is_large * _LARGE_CHECKPOINT_SECONDS
            is_due |= len(history) == settings.epochs
            # Without validation clips the latest epoch is the best, so copies would be wasted.
            if best_epoch(history) == epoch and (is_due or len(self.val)):
                weights = network.state_dict().items()
                unsaved_best = {key: w.half() if w.ndim > 1 else w.clone() for key, w in weights}
            if is_due:
                self.checkpoints.save(network, optimizer, history, unsaved_best)
                saved_at, unsaved_best = time.monotonic(), {}
        return network

    def clips_of(self, epoch: int) -> np.ndarray:
        """(steps, batch) indices of training clips: all the workers' batches together."""
        shape = self.steps_per_epoch, self.stream.training.batch_size
        rounds, rng = math.ceil(math.prod(shape) / len(self.train)), self._rng(epoch)
        return np.resize([rng.permutation(len(self.train)) for _ in range(rounds)], shape)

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
        self, epochs: range, group: WorkerGroup
    ) -> Iterator[tuple[list[torch.Tensor], torch.Tensor]]:
        """This worker's inputs and labels for each step."""
        draws = (
            [
                (batch[n], self._seed(epoch, step, n))
                for n in range(group.rank, len(batch), group.size)
            ]
            for epoch in epochs
            for step, batch in enumerate(self.clips_of(epoch).tolist())
        )
        for inputs, labels in make_loader(self.stream, self.train, draws, group.device):
            *inputs, labels = (x.to(group.device, non_blocking=True) for x in (*inputs, labels))
            yield inputs, labels

    def _validate(self, network: nn.Module, group: WorkerGroup) -> tuple[float, float]:
        """Mean loss and accuracy, on a third of each validation clip's views."""
        totals = torch.zeros(2)
        if mine := range(group.rank, len(self.val), group.size):
            clips = map(self.val.stored.load, mine)
            logits = torch.from_numpy(self.stream.score(network, group.device, clips, every=3))
            labels = torch.from_numpy(self.val.labels[mine])
            totals[0] = cross_entropy(logits, labels, reduction="sum")
            totals[1] = (logits.argmax(1) == labels).sum()
        loss, accuracy = (
            _sum_over(group, totals.to(group.device)) / max(len(self.val), 1)
        ).tolist()
        return loss, accuracy


def run_in_turn(trainers: Sequence[Trainer], group: WorkerGroup) -> None:
    """Those that are not done yet. Their steps are reported as one count."""

    def report(step: int, remark: str) -> None:
        which = f"network {number + 1}/{len(trainers)}, " * (len(trainers) > 1)
        group.report(sum(done.steps for done in trainers[:number]) + step, which + remark)

    # The first worker decides for all, since a shared folder may show each another moment.
    due = [int(group.rank == 0 and not trainer.checkpoints.is_done) for trainer in trainers]
    for number in _sum_over(group, torch.tensor(due, device=group.device)).nonzero()[:, 0].tolist():
        trainers[number].run(replace(group, report=report))
        gc.collect()  # a network's cycles would keep its memory from the next one


def best_epoch(history: Any) -> int:
    """The most accurate on validation clips, then the lowest loss there, then the latest."""
    return max(range(len(history)), key=lambda n: (history[n][2], -history[n][1], n))


def _warm_then_cosine(step: int, steps: int) -> float:
    return min((step + 1) / (0.1 * steps), 1) * (1 + math.cos(math.pi * step / steps)) / 2


def _sum_over(group: WorkerGroup, values: torch.Tensor) -> torch.Tensor:
    if group.size > 1:
        dist.all_reduce(values)
    return values


def _remark(history: History, epochs: int) -> str:
    is_validated = any(loss for _, loss, _ in history)
    best = f", best validation {history[best_epoch(history)][2]:.0%}" if is_validated else ""
    return f"epoch {len(history) + 1}/{epochs}{best}"
