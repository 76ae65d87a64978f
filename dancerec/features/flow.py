"""Optical flow, drawn on the usual colour wheel: hue is direction, and white is still."""

from abc import abstractmethod
from functools import cache
from typing import Any

import cv2
import numpy as np
import torch

from dancerec import hardware, weights
from dancerec.config import Settings
from dancerec.features.base import Arrays, Feature
from dancerec.features.frames import DRAWING_QUALITY, Pictures, StoredFrames, compress
from dancerec.media.source import Frames

_WHEEL_RADIUS = 127


def flow_feature(settings: Settings) -> Feature:
    if settings.flow.method == "published":
        return StoredFrames(settings.chunks, settings.flow, layer="flow")
    return {"dis": DisFlow, "raft": RaftFlow}[settings.flow.method](settings.chunks, settings.flow)


class Flow(Pictures):
    extra_frames = 1

    @abstractmethod
    def shifts(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """Two (pairs, height, width, 3) uint8 -> (pairs, height, width, 2) in pixels."""

    def compute(self, media: Frames) -> Arrays:
        chunks = (self._draw(media.chunk(n), times) for n, times in enumerate(media.seconds))
        return compress(chunks, media.seconds[:, :-1], DRAWING_QUALITY)

    def _draw(self, images: np.ndarray, seconds: np.ndarray) -> np.ndarray:
        # A slow video repeats frames in a chunk, so each is paired with the next different one.
        later = np.minimum(seconds.searchsorted(seconds[:-1], "right"), len(seconds) - 1)
        elapsed = seconds[later] - seconds[:-1]
        # Speed is in picture sides a second, so neither frame rate nor resolution shows.
        full_shift = self.settings.full_speed * min(images.shape[1:3]) * elapsed
        scale = np.divide(1, full_shift, out=np.zeros_like(elapsed), where=elapsed > 0)
        shifts = self.shifts(images[:-1], images[later])
        return np.stack([colour(shift * float(s)) for shift, s in zip(shifts, scale, strict=True)])


class DisFlow(Flow):
    def shifts(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        dis: Any = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
        dis.setFinestScale(1)  # the preset's quarter resolution loses arms in small frames

        def grey(image: np.ndarray) -> np.ndarray:
            return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)

        pairs = zip(before, after, strict=True)
        return np.stack([dis.calc(grey(a), grey(b), None) for a, b in pairs])


class RaftFlow(Flow):
    weights = ("raft-large.pth",)
    wants_gpu = needs_gpu = True

    def load_models(self) -> torch.nn.Module:
        from torchvision.models.optical_flow import raft_large

        network = raft_large()
        network.load_state_dict(torch.load(weights.fetch(self.weights[0]), weights_only=True))
        return hardware.place(network.eval(), self.device)

    @torch.inference_mode()
    def shifts(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        height, width = before.shape[1:3]
        # RAFT takes sides that are multiples of 8, and at least 128.
        padding = (0, max(-width % 8, 128 - width), 0, max(-height % 8, 128 - height))

        def prepare(images: np.ndarray) -> torch.Tensor:
            batch = torch.from_numpy(images).to(self.device).permute(0, 3, 1, 2) / 127.5 - 1
            return torch.nn.functional.pad(batch, padding, mode="replicate")

        # In fp32: half precision cannot hold a fraction of a pixel at these coordinates.
        flow = self.models(prepare(before), prepare(after))[-1]
        return flow[:, :, :height, :width].permute(0, 2, 3, 1).cpu().numpy()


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
