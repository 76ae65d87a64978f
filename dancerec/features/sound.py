"""What the features of sound have in common."""

from abc import abstractmethod

import librosa
import numpy as np

from dancerec.config.settings import SoundSettings
from dancerec.features.base import Arrays, Feature, middle_of
from dancerec.media.source import SILENCE, Contents, Sound, SoundRequest
from dancerec.utils.jit import compile_librosa

WINDOW = 2048


class SoundFeature(Feature):
    hears = True

    def __init__(self, settings: SoundSettings) -> None:
        super().__init__(settings)
        self.settings = settings

    @abstractmethod
    def analyse(self, samples: np.ndarray, start_seconds: float) -> Arrays: ...

    def request(self, contents: Contents, start: float, end: float) -> SoundRequest | None:
        if not contents.has_audio:
            return None
        return SoundRequest(*middle_of(start, end, self.settings.max_seconds))

    def compute(self, media: Sound) -> Arrays | None:
        if np.abs(media.samples).max() < SILENCE:
            return None  # a silent track says no more than a missing one
        compile_librosa()
        samples = librosa.util.fix_length(media.samples, size=max(len(media.samples), WINDOW))
        return self.analyse(samples, media.start_seconds)
