"""Joints as features: in the chunks that `vision` reads, and in longer tracks."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from dancerec.config.settings import ChunkSettings, PoseSettings, Settings, TrackSettings
from dancerec.features.base import (
    Arrays,
    ChunkFeature,
    Feature,
    NetworkFeature,
    middle_of,
    on_screen,
)
from dancerec.features.frames import StoredFrames
from dancerec.features.pose.estimator import PoseEstimator
from dancerec.features.pose.people import BlazePose
from dancerec.features.pose.rcnn import KeypointRcnn
from dancerec.features.pose.series import fill_gaps, follow_people
from dancerec.media.joints import HIPS, SHOULDERS, across, allowing_missing, length, middle, spine
from dancerec.media.source import Contents, FrameRequest, Frames, Joints, JointsRequest, Request

ESTIMATORS: dict[str, type[PoseEstimator]] = {"blazepose": BlazePose, "keypoint_rcnn": KeypointRcnn}
_SKELETON_SECONDS = 120  # at most, from the middle of a clip
_LONGEST_GAP_SECONDS = 0.5  # that is bridged
_TORSO_METRES = 0.5


def pose_feature(settings: Settings) -> Feature:
    if settings.pose.method == "published":
        return StoredFrames(settings.chunks, settings.pose, layer="pose")
    return Pose(settings.chunks, settings.pose)


@cache
def _load(estimator: type[PoseEstimator], settings: PoseSettings, device: str) -> PoseEstimator:
    """One for all the features that want it."""
    return estimator(settings, device)


class Pose(NetworkFeature, ChunkFeature):
    def __init__(self, chunks: ChunkSettings, settings: PoseSettings) -> None:
        self._estimator = ESTIMATORS[settings.method]
        self.version, self.weights = self._estimator.version, self._estimator.weights
        self.needs_gpu = self._estimator.needs_gpu
        super().__init__(chunks, settings)

    def load_models(self) -> PoseEstimator:
        return _load(self._estimator, self.settings, self.device)

    def compute_batch(self, clips: Sequence[Frames]) -> list[Arrays | None]:
        return list(map(self._arrays, clips, self.models.locate(clips, self.settings.people)))

    def _arrays(self, media: Frames, joints: np.ndarray) -> Arrays | None:
        height, width = media.pool.shape[1:3]
        return {
            "keypoints": (joints[..., :3] / (width, height, 1)).astype(np.float16),
            "seconds": media.seconds.astype(np.float32),
        }


class Tracks(NetworkFeature):
    """Dancers followed for long enough to hold a step: in a video, or in a skeleton file.

    `keypoints` are x and y in picture heights, and a confidence. `bodies` are x, y and depth in
    metres from the hips, with no depth if the source is flat. Both are (tracks, frames, people, 17,
    3), with a confidence of 0 for what was not found. A skeleton file gives one track, with its own
    `rate`, and (tracks, frames, people) `depths` of the hips.
    """

    def __init__(self, settings: TrackSettings, pose: PoseSettings) -> None:
        self._estimator = ESTIMATORS[settings.method]
        self.version, self.weights = self._estimator.version, self._estimator.weights
        self.needs_gpu = self._estimator.needs_gpu
        super().__init__(settings)
        self.recipe += [pose.size, pose.detector_size, *["keep apart"] * pose.keep_apart]
        self.settings, self.pose = settings, pose

    def load_models(self) -> PoseEstimator:
        return _load(self._estimator, self.pose, self.device)

    def request(self, contents: Contents, start: float, end: float) -> Request | None:
        if contents.has_joints:
            return JointsRequest(*middle_of(start, end, _SKELETON_SECONDS))
        if not contents.layers:
            return None
        start, end = middle_of(start, end, self.settings.max_seconds)
        count = max(round((end - start) / self.settings.seconds + 0.001), 1)
        frames = max(int((end - start) / count * self.settings.rate + 0.26), 1)
        times = start + np.arange(count * frames).reshape(count, frames) / self.settings.rate
        return FrameRequest(on_screen(contents.frame_seconds, times), self.pose.size)

    def compute(self, media: Frames | Joints) -> Arrays | None:
        return _skeleton_track(media) if isinstance(media, Joints) else super().compute(media)

    def compute_batch(self, clips: Sequence[Frames]) -> list[Arrays | None]:
        return list(map(self._tracks, clips, self.models.locate(clips, self.settings.people)))

    def _tracks(self, media: Frames, joints: np.ndarray) -> Arrays | None:
        if not joints.any():
            return None
        height = media.pool.shape[1]
        keypoints, bodies = joints[..., :3] / (height, height, 1), joints[..., 3:]
        if not bodies.size:
            points = np.where(keypoints[..., 2:] > 0, keypoints[..., :2], np.nan)
            keypoints, bodies = _arrays(np.stack(list(map(follow_people, points))))
        return {
            "keypoints": keypoints.astype(np.float16),
            "bodies": bodies.astype(np.float16),
            "seconds": media.seconds.astype(np.float32),
        }

    def window(self, pieces: Sequence[Arrays], start: float, end: float) -> Arrays:
        frames = min(piece["seconds"].shape[1] for piece in pieces)  # rounding may make them differ
        trimmed = [{name: rows[:, :frames] for name, rows in piece.items()} for piece in pieces]
        tracks = super().window(trimmed, *middle_of(start, end, self.settings.max_seconds))
        [times, *others] = tracks["seconds"]
        if others or (count := round((end - start) * self.settings.rate)) > 0.75 * frames:
            return tracks
        first = min(times.searchsorted(start), frames - count)  # it is far shorter than a track
        return {name: rows[:, first : first + max(count, 1)] for name, rows in tracks.items()}


def _skeleton_track(media: Joints) -> Arrays | None:
    points = fill_gaps(follow_people(media.points), _LONGEST_GAP_SECONDS * media.rate)
    with allowing_missing():
        torsos = np.nan_to_num(np.nanpercentile(length(spine(points)), 75, axis=0))
        if not torsos.any():
            return None
        frames = np.isfinite(length(spine(points))).sum(axis=0)
        torso = torsos[frames >= frames.max() / 2].max()
        # The rest are onlookers far behind, or passers-by and false detections.
        points = points[:, (torsos > torso / 3) & (frames >= frames.max() / 10)]
        # As a camera would see them: in the middle, and from the front.
        points = (points - np.nanmean(middle(points, HIPS), axis=(0, 1))) / (5 * torso)
        if points.shape[-1] == 3:
            chests = np.nanmean(across(points, SHOULDERS) + across(points, HIPS), axis=0)
            x, _, depth = chests[np.nanargmax(length(chests))]
            cos, sin = np.cos(turn := np.arctan2(depth, x)), np.sin(turn)
            points = points @ np.array([[cos, 0, -sin], [0, 1, 0], [sin, 0, cos]])
    keypoints, bodies = _arrays(points[None])
    arrays = {
        "keypoints": keypoints,
        "bodies": bodies,
        "depths": middle(points, HIPS)[None, ..., -1] * (points.shape[-1] == 3),
        "rate": [media.rate],
        "seconds": media.start_seconds + np.arange(len(points))[None] / media.rate,
    }
    return {name: np.array(values, np.float32, order="C") for name, values in arrays.items()}


def _arrays(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(tracks, frames, people, 17, 2 or 3) -> `keypoints` and `bodies`."""
    points = np.pad(points, [(0, 0)] * 4 + [(0, 3 - points.shape[-1])])
    with allowing_missing():
        torsos = np.nanpercentile(length(spine(points)), 75, axis=1, keepdims=True)
        bodies = (points - middle(points, HIPS)[..., None, :]) / torsos[..., None, None]
    return np.concatenate([points[..., :2], ~np.isnan(points[..., :1])], -1), bodies * _TORSO_METRES
