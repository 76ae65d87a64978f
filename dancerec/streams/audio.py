"""BBNN, trained on a mel spectrogram."""

import math
from typing import Any

import numpy as np

from dancerec.config.settings import AudioSettings
from dancerec.features.base import ClipFeatures
from dancerec.features.mel import HOP
from dancerec.media.source import SAMPLE_RATE
from dancerec.streams.network import Inputs, NetworkStream


class Audio(NetworkStream):
    reads = ("mel",)
    scoring_cost = 0.15

    @property
    def training(self) -> AudioSettings:
        return self.settings.audio

    def build(self, classes: int) -> Any:
        from dancerec.networks.bbnn import Bbnn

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
