"""Dancers followed for long enough to hold a step, with their joints in three dimensions."""

from collections.abc import Sequence

import numpy as np

from dancerec.config import PoseSettings, TrackSettings
from dancerec.features.base import Arrays, Feature, middle_of, on_screen
from dancerec.features.people import WEIGHTS, PeopleFinder, people_finder
from dancerec.media.source import Contents, FrameRequest, Frames


class Tracks(Feature):
    version = 2
    weights = WEIGHTS

    def __init__(self, settings: TrackSettings, pose: PoseSettings) -> None:
        super().__init__(settings)
        self.recipe += [pose.size, pose.detector_size]
        self.settings, self.pose = settings, pose

    def load_models(self) -> PeopleFinder:
        return people_finder(self.pose.detector_size, self.device)

    def request(self, contents: Contents, start: float, end: float) -> FrameRequest | None:
        if not contents.layers:
            return None
        start, end = middle_of(start, end, self.settings.max_seconds)
        count = max(round((end - start) / self.settings.seconds + 0.001), 1)
        frames = max(int((end - start) / count * self.settings.rate + 0.26), 1)
        times = start + np.arange(count * frames).reshape(count, frames) / self.settings.rate
        return FrameRequest(on_screen(contents.frame_seconds, times), self.pose.size)

    def compute(self, media: Frames) -> Arrays | None:
        """Both are (tracks, frames, people, 17, 3), and zero where nobody was found.

        `keypoints` are x and y in picture heights, and a confidence. `bodies` are x, y and depth in
        metres from the hips.
        """
        joints = self.models.follow(media, self.settings.people)
        if not joints.any():
            return None
        height = media.pool.shape[1]
        return {
            "keypoints": (joints[..., :3] / (height, height, 1)).astype(np.float16),
            "bodies": joints[..., 3:].astype(np.float16),
            "seconds": media.seconds.astype(np.float32),
        }

    def window(self, pieces: Sequence[Arrays], start: float, end: float) -> Arrays:
        frames = min(piece["seconds"].shape[1] for piece in pieces)  # rounding may make them differ
        trimmed = [{name: rows[:, :frames] for name, rows in piece.items()} for piece in pieces]
        return super().window(trimmed, start, end)
