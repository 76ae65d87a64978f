"""What the features of sound have in common."""

from abc import abstractmethod
from collections.abc import Sequence

import librosa
import numpy as np

from dancerec.config.settings import SoundSettings
from dancerec.features.base import Arrays, Feature, middle_of
from dancerec.media.source import SAMPLE_RATE, SILENCE, Contents, Sound, SoundRequest
from dancerec.utils.jit import compile_librosa

WINDOW = 2048
_MARGIN_SECONDS = 4 * WINDOW / SAMPLE_RATE  # of a piece. The outer half of it is spoilt by the edge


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

    def request_piece(self, contents: Contents, start: float, end: float) -> SoundRequest | None:
        # All pieces have their columns on one grid, so that they join without a seam.
        first = max(start - _MARGIN_SECONDS, 0) * SAMPLE_RATE // WINDOW * WINDOW / SAMPLE_RATE
        last = min(end + _MARGIN_SECONDS, contents.seconds)
        return SoundRequest(first, last) if contents.has_audio else None

    def window(self, pieces: Sequence[Arrays], start: float, end: float) -> Arrays:
        """Their arrays have a column for each moment."""
        seconds, parts = np.empty(0), []
        for piece in pieces:
            times = piece["seconds"]
            is_kept = times > seconds.max(initial=-1) + 0.01
            is_kept &= (times < times[-1] - _MARGIN_SECONDS / 2) | (piece is pieces[-1])
            seconds = np.append(seconds, times[is_kept])
            parts.append({name: rows[..., is_kept] for name, rows in piece.items()})
        first, last = seconds.searchsorted(middle_of(start, end, self.settings.max_seconds))
        first = max(min(first, len(seconds) - 3), 0)
        joined = {
            name: np.concatenate([part[name] for part in parts], axis=-1) for name in parts[0]
        }
        return {
            name: rows[..., first : max(last, first + 3)].copy() for name, rows in joined.items()
        }

    def compute(self, media: Sound) -> Arrays | None:
        if np.abs(media.samples).max() < SILENCE:
            return None  # a silent track says no more than a missing one
        compile_librosa()
        samples = librosa.util.fix_length(media.samples, size=max(len(media.samples), WINDOW))
        return self.analyse(samples, media.start_seconds)
