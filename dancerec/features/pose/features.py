"""Joints as features: in the chunks that `vision` reads, and in longer tracks for `kinematics`."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from dancerec.config.settings import ChunkSettings, PoseSettings, Settings, TrackSettings
from dancerec.features.base import Arrays, ChunkFeature, Feature, middle_of, on_screen
from dancerec.features.frames import StoredFrames
from dancerec.features.pose.estimator import PoseEstimator
from dancerec.features.pose.people import BlazePose
from dancerec.features.pose.rcnn import KeypointRcnn
from dancerec.media.source import Contents, FrameRequest, Frames

ESTIMATORS: dict[str, type[PoseEstimator]] = {"blazepose": BlazePose, "keypoint_rcnn": KeypointRcnn}


def pose_feature(settings: Settings) -> Feature:
    if settings.pose.method == "published":
        return StoredFrames(settings.chunks, settings.pose, layer="pose")
    return Pose(settings.chunks, settings.pose)


@cache
def _load(estimator: type[PoseEstimator], settings: PoseSettings, device: str) -> PoseEstimator:
    """One for all the features that want it."""
    return estimator(settings, device)


class Pose(ChunkFeature):
    def __init__(self, chunks: ChunkSettings, settings: PoseSettings) -> None:
        self._estimator = ESTIMATORS[settings.method]
        self.version, self.weights = self._estimator.version, self._estimator.weights
        self.wants_gpu = self.needs_gpu = self._estimator.needs_gpu
        super().__init__(chunks, settings)

    def load_models(self) -> PoseEstimator:
        return _load(self._estimator, self.settings, self.device)

    def compute(self, media: Frames) -> Arrays:
        keypoints = self.models.locate(media, self.settings.people)[..., :3]
        height, width = media.pool.shape[1:3]
        return {
            "keypoints": (keypoints / (width, height, 1)).astype(np.float16),
            "seconds": media.seconds.astype(np.float32),
        }


class Tracks(Feature):
    """Dancers followed for long enough to hold a step, with their joints in three dimensions."""

    def __init__(self, settings: TrackSettings, pose: PoseSettings) -> None:
        chosen = ESTIMATORS.get(pose.method, BlazePose)
        self._estimator = chosen if chosen.gives_depth else BlazePose
        self.version, self.weights = self._estimator.version, self._estimator.weights
        super().__init__(settings)
        self.recipe += [pose.size, pose.detector_size]
        self.recipe += [pose.method] * (self._estimator is not BlazePose)
        self.settings, self.pose = settings, pose

    def load_models(self) -> PoseEstimator:
        return _load(self._estimator, self.pose, self.device)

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
        joints = self.models.locate(media, self.settings.people)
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
