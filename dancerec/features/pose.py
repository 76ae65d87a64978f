"""Several people's joints in each frame, stored as keypoints and drawn on demand."""

from abc import abstractmethod

import cv2
import numpy as np

from dancerec import weights
from dancerec.config import Settings
from dancerec.features.base import Arrays, ChunkFeature, Feature
from dancerec.features.blazepose import JOINTS
from dancerec.features.frames import StoredFrames
from dancerec.features.people import WEIGHTS, PeopleFinder, people_finder
from dancerec.features.rcnn import Rcnn, published_network
from dancerec.media.source import Frames

_SURE = 0.3

# The left side is warm and the right side cool, so the way a dancer faces shows.
_BONES = {
    (5, 6): (255, 255, 255), (11, 12): (170, 170, 170), (3, 0): (255, 200, 200),
    (4, 0): (200, 200, 255), (5, 11): (255, 170, 120), (6, 12): (120, 170, 255),
    (5, 7): (255, 0, 0), (7, 9): (255, 140, 0), (11, 13): (255, 255, 0), (13, 15): (255, 0, 170),
    (6, 8): (0, 90, 255), (8, 10): (0, 255, 255), (12, 14): (0, 255, 0), (14, 16): (140, 70, 255),
}  # fmt: skip


def pose_feature(settings: Settings) -> Feature:
    if settings.pose.method == "published":
        return StoredFrames(settings.chunks, settings.pose, layer="pose")
    method = {"blazepose": BlazePose, "keypoint_rcnn": KeypointRcnn}[settings.pose.method]
    return method(settings.chunks, settings.pose)


class Pose(ChunkFeature):
    @abstractmethod
    def locate(self, media: Frames, keypoints: np.ndarray) -> None:
        """Fills (chunks, frames, people, 17, 3) with x and y in pixels, and a confidence."""

    def compute(self, media: Frames) -> Arrays:
        keypoints = np.zeros((*media.seconds.shape, self.settings.people, JOINTS, 3), np.float32)
        self.locate(media, keypoints)
        height, width = media.pool.shape[1:3]
        return {
            "keypoints": (keypoints / (width, height, 1)).astype(np.float16),
            "seconds": media.seconds.astype(np.float32),
        }


class BlazePose(Pose):
    version = 2
    weights = WEIGHTS

    def load_models(self) -> PeopleFinder:
        return people_finder(self.settings.detector_size, self.device)

    def locate(self, media: Frames, keypoints: np.ndarray) -> None:
        keypoints[:] = self.models.follow(media, self.settings.people)[..., :3]


class KeypointRcnn(Pose):
    version = 2
    weights = ("keypoint-rcnn.pth",)
    wants_gpu = needs_gpu = True

    def load_models(self) -> Rcnn:
        size, people = self.settings.detector_size, self.settings.people
        return Rcnn(published_network(weights.fetch(self.weights[0]), size, people), self.device)

    def locate(self, media: Frames, keypoints: np.ndarray) -> None:
        for chunk, frames in enumerate(keypoints):
            for people, found in zip(frames, self.models(media.chunk(chunk)), strict=True):
                people[: len(found)] = found


def draw_skeletons(people: np.ndarray, width: int, height: int) -> np.ndarray:
    """(people, 17, 3) with x and y in 0..1 -> (height, width, 3) uint8 on black."""
    image = np.zeros((height, width, 3), np.uint8)
    thickness = max(round(min(width, height) / 64), 1)
    subpixel_bits = 4
    for joints in people.astype(np.float32):
        points = np.round(joints[:, :2] * (width, height) * 2**subpixel_bits).astype(int).tolist()
        sure = (joints[:, 2] > _SURE).tolist()
        for (a, b), rgb in _BONES.items():
            if sure[a] and sure[b]:
                cv2.line(image, points[a], points[b], rgb, thickness, cv2.LINE_AA, subpixel_bits)
    return image
