"""How strongly notes begin, moment by moment, in a few bands of pitch."""

import librosa
import numpy as np

from dancerec.features.base import Arrays
from dancerec.features.sound import WINDOW, SoundFeature
from dancerec.media.source import SAMPLE_RATE

HOP = 512
RATE = SAMPLE_RATE / HOP
_MEL_BANDS = 64
_BAND_EDGES = [0, 4, 9, 18, 32, 48, 64]
_HIGHEST_HZ = 3700  # low-bit-rate copies have nothing above


class Onsets(SoundFeature):
    def analyse(self, samples: np.ndarray, start_seconds: float) -> Arrays:
        """`strength` is (6 bands, columns) float16, from the bass up."""
        power = librosa.feature.melspectrogram(
            y=samples,
            sr=SAMPLE_RATE,
            n_fft=WINDOW,
            hop_length=HOP,
            n_mels=_MEL_BANDS,
            fmax=_HIGHEST_HZ,
        )
        strength = librosa.onset.onset_strength_multi(
            S=librosa.power_to_db(power, ref=np.max), channels=_BAND_EDGES
        )
        return {
            "strength": strength.astype(np.float16, order="C"),
            "seconds": (start_seconds + np.arange(strength.shape[1]) / RATE).astype(np.float32),
        }
