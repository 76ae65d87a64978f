"""The training loop that each worker of a team runs. The team's size never changes the recipe."""

import gc
import math
import time
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import safetensors.numpy
import safetensors.torch
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.functional import cross_entropy

from dancerec import hardware, speedups, storage
from dancerec.errors import DancerecError
from dancerec.features.base import Arrays
from dancerec.streams.base import Examples, Team
from dancerec.streams.batch_norm import share_batch_norm

if TYPE_CHECKING:
    from dancerec.streams.network import Inputs, NetworkStream

_LOADING_THREADS = 8  # they mostly wait for storage, or decode outside the interpreter's lock
_LARGE_PARAMETERS = 10_000_000
_LARGE_CHECKPOINT_SECONDS = 120  # a large network's takes several seconds to write


@dataclass(frozen=True)
class Training:
    stream: "NetworkStream"
    train: Examples
    val: Examples
    classes: int
    folder: str

    @property
    def steps_an_epoch(self) -> int:
        settings = self.stream.training
        # A small corpus goes round more than once an epoch, or it would barely move the weights.
        once_round = len(self.train) / settings.batch_size
        return math.ceil(max(once_round, settings.min_steps / settings.epochs))

    @property
    def steps(self) -> int:
        return self.steps_an_epoch * self.stream.training.epochs

    @property
    def is_done(self) -> bool:
        if storage.stat(self._location("history")) is None:
            return False
        saved = safetensors.numpy.load(storage.read_bytes(self._location("history")))
        return len(saved["history"]) == self.stream.training.epochs

    def result(self) -> Arrays:
        """The best epoch's weights, and a `history` of training loss, val loss and accuracy."""
        state: Arrays = {}
        for name in ("best", "history"):
            state |= safetensors.numpy.load(storage.read_bytes(self._location(name)))
        return state

    def run(self, team: Team) -> nn.Module:
        """Trains from the last checkpoint, if there is one, and returns the final network."""
        settings = self.stream.training
        torch.manual_seed(self.stream.settings.seed)
        network = self.stream.build(self.classes)
        groups = self.stream.prepare(network)
        speedups.place(network, team.device)
        optimizer = self._optimizer(groups)
        peak_rates = [group["lr"] for group in optimizer.param_groups]
        history = self._restore(network, optimizer)
        model = network
        if team.size > 1:
            share_batch_norm(network)
            model = nn.parallel.DistributedDataParallel(network)
        scaler = torch.GradScaler(enabled=hardware.fast_dtype(team.device) == torch.float16)
        class_weights = torch.tensor(self._class_weights(), device=team.device)
        is_large = sum(p.numel() for p in network.parameters()) > _LARGE_PARAMETERS
        saved_at, unsaved_best = time.monotonic(), {}

        epochs = range(len(history), settings.epochs)
        batches = self.batches(epochs, team)
        for epoch in epochs:
            torch.manual_seed(int(self._rng(epoch, team.rank).integers(2**31)))
            model.train()
            total_loss = torch.zeros((), device=team.device)
            for step in range(epoch * self.steps_an_epoch, (epoch + 1) * self.steps_an_epoch):
                inputs, labels = next(batches)
                for group, peak in zip(optimizer.param_groups, peak_rates, strict=True):
                    group["lr"] = peak * _warm_then_cosine(step, self.steps)
                with hardware.mixed_precision(team.device):
                    logits = model(*inputs).float()
                losses = cross_entropy(
                    logits, labels, label_smoothing=settings.label_smoothing, reduction="none"
                )
                # Gradients are averaged over workers, whose shares of the batch may differ by one.
                loss = losses @ class_weights[labels] * team.size / settings.batch_size
                scaler.scale(loss).backward()
                scaler.step(optimizer)
                scaler.update()
                optimizer.zero_grad()
                total_loss += loss.detach() / team.size
                team.report(step + 1, _remark(history, settings.epochs))
            train_loss = _sum_over(team, total_loss).item() / self.steps_an_epoch
            if not math.isfinite(train_loss):
                raise DancerecError("Training diverged. Lower the stream's learning_rate.")
            history.append((train_loss, *self._validate(network.eval(), team)))
            if team.rank > 0:
                continue
            is_due = time.monotonic() - saved_at > is_large * _LARGE_CHECKPOINT_SECONDS
            is_due |= len(history) == settings.epochs
            # Without validation clips the latest epoch is the best, so copies would be wasted.
            if best_epoch(history) == epoch and (is_due or len(self.val)):
                weights = network.state_dict().items()
                unsaved_best = {key: w.half() if w.ndim > 1 else w.clone() for key, w in weights}
            if is_due:
                self._save(network, optimizer, history, unsaved_best)
                saved_at, unsaved_best = time.monotonic(), {}
        return network

    def clips_of(self, epoch: int) -> np.ndarray:
        """(steps, batch) indices of training clips: the whole team's batches."""
        shape = self.steps_an_epoch, self.stream.training.batch_size
        rounds, rng = math.ceil(math.prod(shape) / len(self.train)), self._rng(epoch)
        return np.resize([rng.permutation(len(self.train)) for _ in range(rounds)], shape)

    def _class_weights(self) -> np.ndarray:
        """Higher for rare classes, and 1 on average over the clips."""
        sizes = np.maximum(np.bincount(self.train.labels, minlength=self.classes), 1)
        weights = sizes**-self.stream.training.balance
        return (weights / weights[self.train.labels].mean()).astype(np.float32)

    def _rng(self, *place: int) -> np.random.Generator:
        return np.random.default_rng([self.stream.settings.seed, len(place), *place])

    def _optimizer(self, groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
        settings = self.stream.training
        rate, decay = settings.learning_rate, settings.weight_decay
        if settings.optimizer == "sgd":  # fused, it keeps garbage from a first step that fp16 skips
            return torch.optim.SGD(groups, rate, momentum=0.9, weight_decay=decay)
        return torch.optim.AdamW(groups, rate, weight_decay=decay, fused=True)

    def batches(
        self, epochs: range, team: Team
    ) -> Iterator[tuple[list[torch.Tensor], torch.Tensor]]:
        """This worker's inputs and labels for each step, loaded ahead of it."""

        def example(index: int, rng: np.random.Generator) -> "Inputs":
            clip = self.train.stored.load(index)
            return self.stream.example(clip, int(rng.integers(self.stream.views(clip))), rng)

        def collect() -> tuple[list[torch.Tensor], torch.Tensor]:
            examples, labels = ahead.popleft()
            inputs = collate([example.result() for example in examples], team.device)
            return inputs, torch.from_numpy(labels).to(team.device)

        ahead: deque[tuple[list[Future[Inputs]], np.ndarray]] = deque()
        with ThreadPoolExecutor(max(_LOADING_THREADS, torch.get_num_threads())) as pool:
            for epoch in epochs:
                for step, batch in enumerate(self.clips_of(epoch)):
                    own = range(team.rank, len(batch), team.size)
                    jobs = [pool.submit(example, batch[n], self._rng(epoch, step, n)) for n in own]
                    ahead.append((jobs, self.train.labels[batch[own]]))
                    if len(ahead) > 2:
                        yield collect()
            while ahead:
                yield collect()

    def _validate(self, network: nn.Module, team: Team) -> tuple[float, float]:
        """Mean loss and accuracy, on a third of each validation clip's views."""
        totals = torch.zeros(2)
        if mine := range(team.rank, len(self.val), team.size):
            clips = map(self.val.stored.load, mine)
            logits = torch.from_numpy(self.stream.score(network, team.device, clips, every=3))
            labels = torch.from_numpy(self.val.labels[mine])
            totals[0] = cross_entropy(logits, labels, reduction="sum")
            totals[1] = (logits.argmax(1) == labels).sum()
        loss, accuracy = (_sum_over(team, totals.to(team.device)) / max(len(self.val), 1)).tolist()
        return loss, accuracy

    def _location(self, name: str) -> str:
        return storage.join(self.folder, f"{name}.safetensors")

    def _save(
        self,
        network: nn.Module,
        optimizer: torch.optim.Optimizer,
        history: list[tuple[float, ...]],
        best: dict[str, torch.Tensor],
    ) -> None:
        def write(name: str, tensors: dict[str, torch.Tensor]) -> None:
            tensors = {key: tensor.cpu().contiguous() for key, tensor in tensors.items()}
            storage.write_bytes(self._location(name), safetensors.torch.save(tensors))

        weights, curves = network.state_dict(), {"history": torch.tensor(history)}
        if best:
            write("best", best)
        write("history", curves)
        if len(history) < self.stream.training.epochs:
            moments = {
                f"optimizer/{number}/{name}": value
                for number, state in optimizer.state_dict()["state"].items()
                for name, value in state.items()
            }
            write("checkpoint", weights | moments | curves)
        else:
            storage.remove(self._location("checkpoint"))

    def _restore(
        self, network: nn.Module, optimizer: torch.optim.Optimizer
    ) -> list[tuple[float, ...]]:
        if storage.stat(self._location("checkpoint")) is None:
            return []
        saved = safetensors.torch.load(storage.read_bytes(self._location("checkpoint")))
        network.load_state_dict({key: saved.pop(key) for key in network.state_dict()})
        history = [tuple(row) for row in saved.pop("history").tolist()]
        parameters = [p for group in optimizer.param_groups for p in group["params"]]
        for key, value in saved.items():
            _, number, name = key.split("/")
            parameter = parameters[int(number)]
            # Fused optimisers need each moment laid out in memory as its parameter is.
            room = torch.empty_like(parameter) if value.ndim else value.to(parameter.device)
            optimizer.state[parameter][name] = room.copy_(value)
        return history


def run_in_turn(trainings: Sequence[Training], team: Team) -> None:
    """Those that are not done yet. Their steps are reported as one count."""

    def report(step: int, remark: str) -> None:
        which = f"network {number + 1}/{len(trainings)}, " * (len(trainings) > 1)
        team.report(sum(done.steps for done in trainings[:number]) + step, which + remark)

    # The first worker decides for all, since a shared folder may show each another moment.
    due = [int(team.rank == 0 and not training.is_done) for training in trainings]
    for number in _sum_over(team, torch.tensor(due, device=team.device)).nonzero()[:, 0].tolist():
        trainings[number].run(replace(team, report=report))
        gc.collect()  # a network's cycles would keep its memory from the next one


def collate(examples: Sequence["Inputs"], device: str) -> list[torch.Tensor]:
    return [torch.from_numpy(np.stack(part)).to(device) for part in zip(*examples, strict=True)]


def best_epoch(history: Any) -> int:
    """The most accurate on validation clips, then the lowest loss there, then the latest."""
    return max(range(len(history)), key=lambda n: (history[n][2], -history[n][1], n))


def _warm_then_cosine(step: int, steps: int) -> float:
    return min((step + 1) / (0.1 * steps), 1) * (1 + math.cos(math.pi * step / steps)) / 2


def _sum_over(team: Team, values: torch.Tensor) -> torch.Tensor:
    if team.size > 1:
        dist.all_reduce(values)
    return values


def _remark(history: list[tuple[float, ...]], epochs: int) -> str:
    is_validated = any(loss for _, loss, _ in history)
    best = f", best validation {history[best_epoch(history)][2]:.0%}" if is_validated else ""
    return f"epoch {len(history) + 1}/{epochs}{best}"
