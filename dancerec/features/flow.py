"""Optical flow, drawn on the usual colour wheel: hue is direction, and white is still."""

from abc import abstractmethod
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import cv2
import numpy as np

from dancerec.config.settings import Settings
from dancerec.features.base import Arrays, Feature
from dancerec.features.frames import DRAWING_QUALITY, Pictures, StoredFrames, compress, pack
from dancerec.features.weights import torchvision_weights
from dancerec.media.source import Frames

_WHEEL_RADIUS = 127
_PAINTERS = 3  # threads that draw a chunk while a GPU goes on to the next


def flow_feature(settings: Settings) -> Feature:
    if settings.flow.method == "published":
        return StoredFrames(settings.chunks, settings.flow, layer="flow")
    return {"dis": DisFlow, "raft": RaftFlow}[settings.flow.method](settings.chunks, settings.flow)


class Flow(Pictures):
    extra_frames = 1

    @abstractmethod
    def shifts(self, images: np.ndarray, later: np.ndarray) -> np.ndarray:
        """(frames - 1, height, width, 2) in pixels, from each image to its `later` one."""

    def compute(self, media: Frames) -> Arrays:
        chunks = (self._speeds(media.chunk(n), times) for n, times in enumerate(media.seconds))
        with ThreadPoolExecutor(_PAINTERS if self.device != "cpu" else 1) as pool:
            files = [file for chunk in pool.map(_paint, chunks) for file in chunk]
        return pack(files, media.seconds[:, :-1])

    def _speeds(self, images: np.ndarray, seconds: np.ndarray) -> Iterator[np.ndarray]:
        # A slow video repeats frames in a chunk, so each is paired with the next different one.
        later = np.minimum(seconds.searchsorted(seconds[:-1], "right"), len(seconds) - 1)
        elapsed = seconds[later] - seconds[:-1]
        # Speed is in picture sides per second, so neither frame rate nor resolution shows.
        full_shift = self.settings.full_speed * min(images.shape[1:3]) * elapsed
        scales = np.divide(1, full_shift, out=np.zeros_like(elapsed), where=elapsed > 0)
        return map(np.multiply, self.shifts(images, later), scales.tolist())


class DisFlow(Flow):
    def shifts(self, images: np.ndarray, later: np.ndarray) -> np.ndarray:
        dis: Any = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
        dis.setFinestScale(1)  # the preset's quarter resolution loses arms in small frames
        greys = [cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in images]
        return np.stack([dis.calc(greys[a], greys[b], None) for a, b in enumerate(later)])


class RaftFlow(Flow):
    weights = (torchvision_weights("raft-large.pth", "Raft_Large_Weights.C_T_SKHT_V2"),)
    wants_gpu = needs_gpu = True

    def load_models(self) -> Any:
        from dancerec.networks.raft import Raft

        return Raft(self.weights[0].fetch(), self.device)

    def shifts(self, images: np.ndarray, later: np.ndarray) -> np.ndarray:
        return self.models(images, later)


def _paint(velocities: Iterator[np.ndarray]) -> list[np.ndarray]:
    return [compress(colour(velocity), DRAWING_QUALITY) for velocity in velocities]


def colour(velocity: np.ndarray) -> np.ndarray:
    """(height, width, 2) with length 1 for full colour -> (height, width, 3) uint8."""
    x, y = cv2.split(velocity)
    scale = _WHEEL_RADIUS / np.maximum(cv2.magnitude(x, y), 1)
    columns, rows = x * scale + _WHEEL_RADIUS, y * scale + _WHEEL_RADIUS
    return cv2.remap(_wheel(), columns, rows, cv2.INTER_NEAREST)


@cache
def _wheel() -> np.ndarray:
    """Middlebury's wheel, as a picture to look colours up in."""
    stops = np.array([0, 15, 21, 25, 36, 49, 55]) / 55
    hues = np.array([(1, 0, 0), (1, 1, 0), (0, 1, 0), (0, 1, 1), (0, 0, 1), (1, 0, 1), (1, 0, 0)])
    y, x = np.indices((2 * _WHEEL_RADIUS + 1,) * 2) / _WHEEL_RADIUS - 1
    turn = np.arctan2(y, x) / (2 * np.pi) % 1
    hue = np.stack([np.interp(turn, stops, channel) for channel in hues.T], axis=-1)
    strength = np.minimum(np.hypot(x, y), 1)[..., None]
    return np.round(255 * (1 - strength * (1 - hue))).astype(np.uint8)
