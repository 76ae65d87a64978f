"""The paper's mel spectrogram."""

from collections.abc import Sequence

import cv2
import librosa
import numpy as np

from dancerec.features.base import Arrays
from dancerec.features.sound import WINDOW, SoundFeature
from dancerec.media.source import SAMPLE_RATE

BANDS = 128
HOP = 1024
RANGE_DB = 80


class Mel(SoundFeature):
    def analyse(self, samples: np.ndarray, start_seconds: float) -> Arrays:
        """`levels` is (128, columns) uint8: 255 at the loudest point, 0 at 80 dB below it."""
        power = librosa.feature.melspectrogram(
            y=samples, sr=SAMPLE_RATE, n_fft=WINDOW, hop_length=HOP, n_mels=BANDS
        )
        decibels = librosa.power_to_db(power / power.max(), top_db=RANGE_DB)
        seconds = start_seconds + np.arange(power.shape[1]) * HOP / SAMPLE_RATE
        return {
            "levels": np.round((decibels / RANGE_DB + 1) * 255).astype(np.uint8, order="C"),
            "seconds": seconds.astype(np.float32),
            "peak": np.array(10 * np.log10(power.max()), np.float32, ndmin=1),
        }

    def window(self, pieces: Sequence[Arrays], start: float, end: float) -> Arrays:
        """Each piece's levels count down from its own `peak`, in decibels."""
        absolute = [
            {"levels": one["levels"] + one["peak"] * 255 / RANGE_DB, "seconds": one["seconds"]}
            for one in pieces
        ]
        window = super().window(absolute, start, end)
        levels = window["levels"] - window["levels"].max() + 255
        return window | {"levels": levels.round().clip(0).astype(np.uint8)}


def paint(levels: np.ndarray, width: int, height: int) -> np.ndarray:
    """(height, width, 3) uint8 RGB, with the bass at the bottom."""
    scaled = cv2.resize(levels[::-1], (width, height), interpolation=cv2.INTER_AREA)
    return cv2.cvtColor(cv2.applyColorMap(scaled, cv2.COLORMAP_MAGMA), cv2.COLOR_BGR2RGB)
