"""The paper's mel spectrogram."""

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
        }
