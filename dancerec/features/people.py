"""Finding people with DETR, and following their joints with BlazePose."""

import os
from functools import cache
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
from scipy.special import expit

from dancerec import hardware, weights
from dancerec.descriptors import STDERR, redirected
from dancerec.features.pretrained import imagenet_batch, quiet_transformers
from dancerec.media.source import Frames

WEIGHTS = ("detr-resnet-50", "blazepose.tflite")
JOINTS = 17  # COCO's, in its order
_PERSON = 1  # among COCO's classes
_CROP_PIXELS = 256
_COCO_JOINTS = [0, 2, 5, 7, 8, 11, 12, 13, 14, 15, 16, 23, 24, 25, 26, 27, 28]  # of BlazePose's
_CENTRE, _RIM = 33, 34  # BlazePose's own suggestion for the next crop
# BlazePose wants the hips in the middle: how far below a box's centre to look, and how widely,
# for a whole body and for one cut off at the thighs or the waist.
_FIRST_CROPS = ((0.0, 1.25), (0.2, 1.7), (0.5, 2.5))


class PeopleFinder(NamedTuple):
    detector: "PersonDetector"
    tracker: "PoseTracker"

    def follow(self, media: Frames, people: int) -> np.ndarray:
        """Finds the people in the middle of each chunk, and follows each both ways.

        Returns (chunks, frames, people, 17, 6): x and y in pixels, a confidence, and then x, y and
        depth in metres from the hips.
        """
        joints = np.zeros((*media.seconds.shape, people, JOINTS, 6), np.float32)
        middle = media.seconds.shape[1] // 2
        for chunk, boxes in enumerate(self.detector.find(media.pool[media.positions[:, middle]])):
            tracks = self.tracker.follow(media.chunk(chunk), middle, boxes, people)
            for person, track in enumerate(tracks):
                joints[chunk, :, person] = track
        return joints


@cache
def people_finder(detector_size: int, device: str) -> PeopleFinder:
    """One for all the features that want it."""
    detr, blazepose = map(weights.fetch, WEIGHTS)
    return PeopleFinder(PersonDetector(detr, detector_size, device), PoseTracker(blazepose))


class PersonDetector:
    def __init__(self, folder: Path, size: int, device: str) -> None:
        detr = quiet_transformers().DetrForObjectDetection
        network = detr.from_pretrained(folder, local_files_only=True)
        self._network = hardware.place(network.eval(), device)
        self._size = size
        self._device = device

    @torch.inference_mode()
    def find(self, images: np.ndarray) -> list[np.ndarray]:
        """For each image, (people, 4) centre and size in pixels, the most prominent first."""
        height, width = images.shape[1:3]
        scale = self._size / (width * height) ** 0.5
        small = [
            cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
            for image in images
        ]
        found = []
        for part in imagenet_batch(np.stack(small)).split(8):
            with hardware.mixed_precision(self._device):
                output = self._network(pixel_values=part.to(self._device))
            scores = output.logits.float().softmax(-1)[..., _PERSON].cpu().numpy()
            boxes = output.pred_boxes.float().cpu().numpy() * (width, height, width, height)
            for score, box in zip(scores, boxes, strict=True):
                order = np.argsort(-score * box[:, 3])
                people = box[order[score[order] > 0.5]]
                onlookers = people[:, 3] < people[:, 3].max(initial=0) / 4
                found.append(people[~onlookers])
        return found


class _Crop(NamedTuple):
    centre: np.ndarray
    side: float
    tilt: float = 0.0  # radians clockwise from upright


class PoseTracker:
    def __init__(self, model: Path) -> None:
        from ai_edge_litert.interpreter import Interpreter

        with redirected(STDERR, to=os.devnull):  # LiteRT announces itself there, from C++
            self._model = Interpreter(str(model), num_threads=torch.get_num_threads())
            self._model.allocate_tensors()
        self._input = self._model.get_input_details()[0]["index"]
        self._outputs = {out["name"]: out["index"] for out in self._model.get_output_details()}

    def follow(
        self, images: np.ndarray, seen_at: int, boxes: np.ndarray, limit: int
    ) -> list[np.ndarray]:
        """Up to `limit` tracks of (frames, 17, 6), from the boxes found in frame `seen_at`."""
        height, width = images.shape[1:3]
        whole_frame = np.array([width / 2, height / 2, width, height]) * (1, 1, 0.8, 0.8)
        tracks: list[np.ndarray] = []
        for box in [*boxes[: 2 * limit], whole_frame]:
            if tracks and box is whole_frame:  # only for when the detector has missed everyone
                break
            first = self._lock_on(images[seen_at], box)
            if first is None or any(_same_body(first[0], track[seen_at]) for track in tracks):
                continue
            track = np.zeros((len(images), JOINTS, 6), np.float32)
            track[seen_at] = first[0]
            for frames in (range(seen_at + 1, len(images)), range(seen_at - 1, -1, -1)):
                crop = first[1]
                for frame in frames:
                    if found := self._look(images[frame], crop):
                        track[frame], crop = found
            tracks.append(track)
            if len(tracks) == limit:
                break
        return tracks

    def _lock_on(self, image: np.ndarray, box: np.ndarray) -> tuple[np.ndarray, _Crop] | None:
        # Hiding what lies beside the box keeps BlazePose off the partner.
        left, right = np.clip(box[0] + box[2] * np.array([-0.55, 0.55]), 0, None).astype(int)
        alone = np.full_like(image, 127)
        alone[:, left:right] = image[:, left:right]
        for drop, zoom in _FIRST_CROPS:
            guess = self._look(
                alone, _Crop(box[:2] + np.array([0, drop * box[3]]), zoom * box[2:].max())
            )
            # A real body is still there in the crop that the first guess suggests.
            if guess and (found := self._look(alone, guess[1])):
                return found
        return None

    def _look(self, image: np.ndarray, crop: _Crop) -> tuple[np.ndarray, _Crop] | None:
        """The joints in a crop and where to look next, or None if nobody is there."""
        cos, sin = np.cos(crop.tilt), np.sin(crop.tilt)
        upright = np.array([[cos, -sin], [sin, cos]])
        turn = upright * crop.side / _CROP_PIXELS
        corner = crop.centre - turn @ np.full(2, _CROP_PIXELS / 2)
        patch = cv2.warpAffine(
            image,
            np.column_stack([turn, corner]),
            (_CROP_PIXELS, _CROP_PIXELS),
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        )
        self._model.set_tensor(self._input, patch[None].astype(np.float32) / 255)
        self._model.invoke()
        if self._model.get_tensor(self._outputs["Identity_1"]).item() < 0.5:
            return None
        landmarks = self._model.get_tensor(self._outputs["Identity"]).reshape(-1, 5)
        points = landmarks[:, :2] @ turn.T + corner
        body = self._model.get_tensor(self._outputs["Identity_4"]).reshape(-1, 3)
        body[:, :2] = body[:, :2] @ upright.T
        joints = np.column_stack([points, expit(landmarks[:, 4]), body])[_COCO_JOINTS]
        x, y = points[_RIM] - points[_CENTRE]
        return joints, _Crop(points[_CENTRE], 2.5 * np.hypot(x, y), np.arctan2(x, -y))


def _same_body(a: np.ndarray, b: np.ndarray) -> bool:
    extent = np.ptp(a[:, :2], axis=0).max()
    return bool(np.median(np.linalg.norm(a[:, :2] - b[:, :2], axis=1)) < 0.06 * extent)
