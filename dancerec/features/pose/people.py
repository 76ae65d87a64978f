"""Following people: DETR finds them in the middle of a chunk, and BlazePose goes on both ways."""

from concurrent.futures import ThreadPoolExecutor
from itertools import product

import numpy as np
import torch

from dancerec.config.settings import PoseSettings
from dancerec.features.pose.blazepose import BLAZEPOSE_WEIGHTS, Crop, Detection, Landmarker
from dancerec.features.pose.detr import DETR_WEIGHTS, PersonDetector
from dancerec.features.pose.estimator import JOINTS, PoseEstimator
from dancerec.media.source import Frames

_MAX_THREADS = 6  # three chunks, both ways
# BlazePose wants the hips in the middle: how far below a box's centre to look, and how widely,
# for a whole body and for one cut off at the thighs or the waist.
_FIRST_CROPS = ((0.0, 1.25), (0.2, 1.7), (0.5, 2.5))


class BlazePose(PoseEstimator):
    version = 2
    weights = (DETR_WEIGHTS, BLAZEPOSE_WEIGHTS)
    gives_depth = True

    def __init__(self, settings: PoseSettings, device: str) -> None:
        self._threads = min(torch.get_num_threads(), _MAX_THREADS)
        self._detector = PersonDetector(settings.detector_size, device)
        self._look = Landmarker(BLAZEPOSE_WEIGHTS.fetch(), self._threads).look

    def locate(self, media: Frames, people: int) -> np.ndarray:
        chunks, frames = media.seconds.shape
        joints = np.zeros((chunks, frames, people, JOINTS, 6), np.float32)
        middle = frames // 2
        middles = media.pool[media.positions[:, middle]]

        def go(chunk: int, onwards: range) -> None:
            crops = [first.next_crop for first in firsts[chunk]]
            for frame in onwards:
                image = media.pool[media.positions[chunk, frame]]
                for person, detection in enumerate(self._look_at_each(image, crops)):
                    if detection:
                        joints[chunk, frame, person], crops[person] = detection

        boxes = self._detector.find(middles)
        with ThreadPoolExecutor(self._threads) as pool:
            firsts = list(pool.map(self._choose, middles, boxes, [people] * chunks))
            ways = product(range(chunks), (range(middle + 1, frames), range(middle - 1, -1, -1)))
            list(pool.map(lambda way: go(*way), ways))
        for chunk, chosen in enumerate(firsts):
            for person, first in enumerate(chosen):
                joints[chunk, middle, person] = first.joints
        return joints

    def _look_at_each(self, image: np.ndarray, crops: list[Crop]) -> list[Detection | None]:
        """In a close hold two tracks often settle on one dancer, and one look serves both."""
        detections: list[Detection | None] = []
        for person, crop in enumerate(crops):
            twin = next((n for n in range(person) if crop.matches(crops[n])), None)
            detections.append(self._look(image, crop) if twin is None else detections[twin])
        return detections

    def _choose(self, image: np.ndarray, boxes: np.ndarray, limit: int) -> list[Detection]:
        """Up to `limit` different people."""
        chosen: list[Detection] = []
        for box in boxes[: 2 * limit]:
            first = self._lock_on(image, box)
            if first and not any(_same_body(first.joints, other.joints) for other in chosen):
                chosen.append(first)
            if len(chosen) == limit:
                break
        if chosen:
            return chosen
        height, width = image.shape[:2]  # the detector may have missed everyone
        first = self._lock_on(image, np.array([width, height] * 2) * (0.5, 0.5, 0.8, 0.8))
        return [first] if first else []

    def _lock_on(self, image: np.ndarray, box: np.ndarray) -> Detection | None:
        # Hiding what lies beside the box keeps BlazePose off the partner.
        left, right = np.clip(box[0] + box[2] * np.array([-0.55, 0.55]), 0, None).astype(int)
        alone = np.full_like(image, 127)
        alone[:, left:right] = image[:, left:right]
        for drop, zoom in _FIRST_CROPS:
            centre = box[:2] + np.array([0, drop * box[3]])
            guess = self._look(alone, Crop(centre, zoom * box[2:].max()))
            # A real body is still there in the crop that the first guess suggests.
            if guess and (found := self._look(alone, guess.next_crop)):
                return found
        return None


def _same_body(a: np.ndarray, b: np.ndarray) -> bool:
    extent = np.ptp(a[:, :2], axis=0).max()
    return bool(np.median(np.linalg.norm(a[:, :2] - b[:, :2], axis=1)) < 0.06 * extent)
