"""Streams that are networks. A clip's scores are the mean over its views, such as chunks."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils.data import default_collate

from dancerec.config.settings import TrainingSettings
from dancerec.features.base import Arrays, ClipFeatures
from dancerec.streams.base import Scorer, Scores, Stream
from dancerec.utils import hardware, speedups

Inputs = tuple[np.ndarray, ...]

_SCORING_BATCH = 16


class NetworkStream(Stream):
    @property
    @abstractmethod
    def training(self) -> TrainingSettings: ...

    @abstractmethod
    def build(self, classes: int) -> nn.Module:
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

    def scorer(self, state: Arrays, classes: int, device: str) -> Scorer:
        with torch.device("meta"):  # spares drawing weights that would be overwritten
            network = self.build(classes)
        tensors = {name: torch.tensor(state[name]) for name in network.state_dict()}
        network.load_state_dict(tensors, assign=True)
        speedups.cast_once(speedups.ready_for_inference(network.float(), device), device)
        return lambda clips: Scores(self.score(network, device, clips))

    @torch.inference_mode()
    def score(
        self, network: nn.Module, device: str, clips: Iterable[ClipFeatures], *, every: int = 1
    ) -> np.ndarray:
        """(clips, classes) logits, each the mean over `every`-th view."""
        counts: list[int] = []

        def examples() -> Iterator[Inputs]:
            for clip in clips:
                count = self.views(clip)
                views = range(count // 2 % every, count, every)
                counts.append(len(views))
                yield from (self.example(clip, view, None) for view in views)

        outputs, remaining = [], examples()
        while batch := list(islice(remaining, _SCORING_BATCH)):
            with hardware.mixed_precision(device):
                outputs.append(
                    network(*(part.to(device) for part in default_collate(batch))).float().cpu()
                )
        return torch.stack([views.mean(0) for views in torch.cat(outputs).split(counts)]).numpy()
