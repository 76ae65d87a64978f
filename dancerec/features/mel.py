"""The paper's mel spectrogram."""

import librosa
import numpy as np

from dancerec.config import MelSettings
from dancerec.features.base import Arrays, Feature
from dancerec.media.source import SAMPLE_RATE, Contents, Sound, SoundRequest

BANDS = 128
WINDOW = 2048
HOP = 1024
RANGE_DB = 80
_SILENCE = 1e-4  # -80 dB of full scale


class Mel(Feature):
    def __init__(self, settings: MelSettings) -> None:
        super().__init__(settings)
        self.settings = settings

    def request(self, contents: Contents, start: float, end: float) -> SoundRequest | None:
        if not contents.has_audio:
            return None
        trim = max(end - start - self.settings.max_seconds, 0) / 2
        return SoundRequest(start + trim, end - trim)

    def compute(self, media: Sound) -> Arrays | None:
        """`levels` is (128, columns) uint8: 255 at the loudest point, 0 at 80 dB below it."""
        if np.abs(media.samples).max() < _SILENCE:
            return None  # a silent track says no more than a missing one
        power = librosa.feature.melspectrogram(
            y=librosa.util.fix_length(media.samples, size=max(len(media.samples), WINDOW)),
            sr=SAMPLE_RATE,
            n_fft=WINDOW,
            hop_length=HOP,
            n_mels=BANDS,
        )
        decibels = librosa.power_to_db(power / power.max(), top_db=RANGE_DB)
        seconds = media.start_seconds + np.arange(power.shape[1]) * HOP / SAMPLE_RATE
        return {
            "levels": np.round((decibels / RANGE_DB + 1) * 255).astype(np.uint8, order="C"),
            "seconds": seconds.astype(np.float32),
        }
