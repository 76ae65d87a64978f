"""BBNN, the bottom-up broadcast network of Liu et al. (2019), on a mel spectrogram."""

import math

import numpy as np
import torch
from torch import nn

from dancerec.config.settings import AudioSettings
from dancerec.features.base import ClipFeatures
from dancerec.features.mel import HOP
from dancerec.media.source import SAMPLE_RATE
from dancerec.streams.network import Inputs, NetworkStream

WIDTH = 32


def _unit(channels: int, kernel: int) -> nn.Sequential:
    return nn.Sequential(
        nn.BatchNorm2d(channels),
        nn.ReLU(inplace=True),
        nn.Conv2d(channels, WIDTH, kernel, padding=kernel // 2),
    )


class BroadcastBlock(nn.Module):
    """Passes its input on, beside four branches that look at it on different scales."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.branches = nn.ModuleList(
            [
                _unit(channels, 1),
                nn.Sequential(_unit(channels, 1), _unit(WIDTH, 3)),
                nn.Sequential(_unit(channels, 1), _unit(WIDTH, 5)),
                nn.Sequential(nn.MaxPool2d(3, stride=1, padding=1), _unit(channels, 1)),
            ]
        )

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        return torch.cat([maps, *(branch(maps) for branch in self.branches)], dim=1)


class Bbnn(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(1, WIDTH, 3, padding=1),
            nn.BatchNorm2d(WIDTH),
            nn.ReLU(inplace=True),
            nn.MaxPool2d((1, 4)),
            *(BroadcastBlock(WIDTH + 4 * WIDTH * block) for block in range(3)),
            _unit(13 * WIDTH, 1),
            nn.AvgPool2d(2),
            nn.BatchNorm2d(WIDTH),
            nn.ReLU(inplace=True),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Linear(WIDTH, classes),
        )

    def forward(self, levels: torch.Tensor) -> torch.Tensor:
        """(batch, bands, columns) in 0..255 -> (batch, classes)."""
        return self.layers((levels[..., None] / 64 - 2).permute(0, 3, 1, 2))


class Audio(NetworkStream):
    reads = ("mel",)

    @property
    def training(self) -> AudioSettings:
        return self.settings.audio

    def build(self, classes: int) -> Bbnn:
        return Bbnn(classes)

    def views(self, clip: ClipFeatures) -> int:
        assert clip["mel"]
        return max(
            math.ceil(clip["mel"]["levels"].shape[1] / _columns(self.training.seconds) - 0.3), 1
        )

    def example(self, clip: ClipFeatures, view: int, rng: np.random.Generator | None) -> Inputs:
        """(bands, columns) float32. Never stretched in time, since tempo tells dances apart."""
        assert clip["mel"]
        # Low-bit-rate copies lose all above 4 kHz, and should still get the same answer.
        levels = clip["mel"]["levels"][: self.training.bands]
        length = levels.shape[1]
        # The network ends in a global average, so it can learn from crops shorter than a view.
        columns = _columns(self.training.crop_seconds if rng else self.training.seconds)
        spare = max(length - columns, 0)
        start = spare * (2 * view + 1) // (2 * self.views(clip))
        if rng:
            start = int(rng.integers(spare + 1 if length >= columns else length))
        # A short clip is looped: padding would let the network learn clips' lengths.
        window = levels.take(range(start, start + columns), axis=1, mode="wrap")
        window = window.astype(np.float32)
        if rng:
            bass, treble = rng.uniform(-15, 15, 2)  # up to 5 dB
            window += np.linspace(bass, treble, len(window))[:, None]
            for axis in (window, window.T):
                width = rng.integers(len(axis) // 10 + 1)
                axis[rng.integers(len(axis) - width + 1) :][:width] = window.mean()
        return (window,)


def _columns(seconds: float) -> int:
    return 1 + int(seconds * SAMPLE_RATE / HOP)
