"""Streams that are networks. A clip's scores are the mean over its views, such as chunks."""

import math
from abc import abstractmethod
from collections.abc import Iterable
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np

from dancerec.config.settings import TrainingSettings
from dancerec.features.base import Arrays, ClipFeatures, join
from dancerec.streams.base import Scorer, Scores, Stream

if TYPE_CHECKING:
    from torch import nn

Inputs = tuple[np.ndarray, ...]

MOST_LANES = 64  # that a batch is divided into, and so the most workers that can share one


class NetworkStream(Stream):
    core_seconds = 0.01  # to learn from one example, roughly. Workers are shared out by it

    @property
    @abstractmethod
    def training(self) -> TrainingSettings: ...

    @abstractmethod
    def build(self, classes: int) -> "nn.Module":
        """The network, with no pretrained weights in it."""

    @abstractmethod
    def views(self, clip: ClipFeatures) -> int: ...

    @abstractmethod
    def example(self, clip: ClipFeatures, view: int, rng: np.random.Generator | None) -> Inputs:
        """The network's inputs for one view, augmented if there is an `rng`."""

    def prepare(self, network: Any) -> list[dict[str, Any]]:
        """Readies a new network for training, and returns the optimiser's parameter groups."""
        return [{"params": list(network.parameters())}]

    @property
    def recipe(self) -> list[object]:
        return [*super().recipe, self.training.recipe()]

    def steps_per_epoch(self, clips: int) -> int:
        settings = self.training
        # A small corpus goes round more than once per epoch, or it would barely move the weights.
        return math.ceil(max(clips / settings.batch_size, settings.min_steps / settings.epochs))

    def inputs(self, clip: ClipFeatures, *, every: int = 1) -> Arrays:
        """Each of the network's inputs, with a row for `every`-th view."""
        count = self.views(clip)
        examples = [self.example(clip, n, None) for n in range(count // 2 % every, count, every)]
        return {str(n): np.stack(views) for n, views in enumerate(zip(*examples, strict=True))}

    def scorer(self, state: Arrays, classes: int, device: str) -> Scorer:
        import torch

        from dancerec.networks import speedups

        with torch.device("meta"):  # spares drawing weights that would be overwritten
            network = self.build(classes)
        tensors = {name: torch.tensor(state[name]) for name in network.state_dict()}
        network.load_state_dict(tensors, assign=True)
        speedups.cast_once(speedups.ready_for_inference(network.float(), device), device)
        return lambda clips: Scores(self.score(network, device, map(self.prepared, clips)))

    def score(self, network: "nn.Module", device: str, clips: Iterable[Arrays]) -> np.ndarray:
        """(clips, classes) logits, from their `inputs`."""
        from dancerec.networks.speedups import in_batches

        size, means, waiting = 8 if device == "cpu" else 64, [], []
        for clip in chain(clips, [None]):
            waiting += [clip] if clip else []
            ends = np.cumsum([len(one["0"]) for one in waiting])
            if waiting and (clip is None or ends[-1] >= size):
                [logits] = in_batches(network, device, size, *join(waiting).values())
                means += [views.mean(axis=0) for views in np.split(logits, ends[:-1])]
                waiting = []
        return np.stack(means)
