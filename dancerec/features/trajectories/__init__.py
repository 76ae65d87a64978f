"""Improved dense trajectories (Wang and Schmid, 2013)."""

from collections.abc import Sequence

import cv2
import numpy as np

from dancerec.config.settings import TrajectorySettings
from dancerec.features.base import Arrays, Compute, Feature, join, middle_of
from dancerec.features.trajectories.tracking import STEPS, Tracker
from dancerec.media.source import Contents, FrameRequest, Frames

_LONGEST_STEP_SECONDS = 1


class DenseTrajectories(Feature):
    version = 2

    def __init__(self, settings: TrajectorySettings) -> None:
        super().__init__(settings)
        self.settings = settings

    def request(self, contents: Contents, start: float, end: float) -> FrameRequest | None:
        if not contents.layers:
            return None
        times = contents.frame_seconds
        first, last = times.searchsorted(middle_of(start, end, self.settings.max_seconds))
        # Tracks last 15 frames, so a 60 fps copy must skip every other one to give the same ones.
        rate = (len(times) - 1) / max(times[-1], 0.001)
        stride = max(round(rate / self.settings.rate), 1) if self.settings.rate else 1
        indices = np.arange(first + -first % stride, last, stride)
        return FrameRequest(indices[None], self.settings.size) if len(indices) else None

    def compute(self, media: Frames) -> Arrays:
        return _Tracing(self.settings.max_tracks)(media)

    def piece_by_piece(self) -> Compute:
        return _Tracing(self.settings.max_tracks)

    def window(self, pieces: Sequence[Arrays], start: float, end: float) -> Arrays:
        whole = join(pieces)
        inside = (whole["seconds"][:, 0] >= start) & (whole["seconds"][:, 1] < end)
        return _thin({name: rows[inside] for name, rows in whole.items()}, self.settings.max_tracks)


class _Tracing:
    """Carries live tracks from one piece of a recording into the next."""

    def __init__(self, max_tracks: int | None) -> None:
        self._max_tracks = max_tracks
        self._tracker: Tracker | None = None
        self._seconds: list[float] = []
        self._frames = 0

    def __call__(self, media: Frames) -> Arrays:
        """`seconds` is each track's start and end, and `frames` counts up to its last frame."""
        if self._seconds and media.seconds[0, 0] - self._seconds[-1] > _LONGEST_STEP_SECONDS:
            self._tracker = None
        found = [_pack(np.empty((0, 30)), np.empty((0, 396)), (0, 0), 0)]
        for position, seconds in zip(media.positions[0], media.seconds[0], strict=True):
            grey = cv2.cvtColor(media.pool[position], cv2.COLOR_RGB2GRAY)
            self._seconds = [*self._seconds[-STEPS:], seconds]
            if self._tracker is None:
                self._tracker = Tracker(grey)
                continue
            self._frames += 1
            _, shapes, histograms = self._tracker.step(grey)
            found.append(_pack(shapes, histograms, (self._seconds[0], seconds), self._frames))
        return _thin(join(found), self._max_tracks)


def descriptors(arrays: Arrays) -> np.ndarray:
    """(tracks, 426) float32: 30 of shape, 96 of HOG, 108 of HOF, and 96 each of MBH in x and y."""
    return np.hstack([arrays["shapes"], arrays["histograms"] / np.float32(255)], dtype=np.float32)


def _pack(
    shapes: np.ndarray, histograms: np.ndarray, seconds: tuple[float, float], frame: int
) -> Arrays:
    return {
        "shapes": shapes.astype(np.float16),
        "histograms": np.rint(histograms * 255).astype(np.uint8),
        "seconds": np.full((len(shapes), 2), seconds),
        "frames": np.full(len(shapes), frame, np.int32),
    }


def _thin(arrays: Arrays, most: int | None) -> Arrays:
    count = len(arrays["frames"])
    if most is None or count <= most:
        return arrays
    kept = np.linspace(0, count - 1, most).round().astype(int)
    return {name: rows[kept] for name, rows in arrays.items()}
