"""Which part of a wide or tall picture a model of squares sees: where the dancers are.

They are whatever moves against the background, which takes no detector and suits any costume.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import cv2
import numpy as np

_SMALL_SIDE = 96  # pixels, at which motion is sought
_CHANGE = 12  # grey levels; less is noise
_STILL = 0.001  # of the picture: if less of it changes, the middle is taken
# Of the motion: a square that holds less than the first is widened to the second, and squeezed.
_ENOUGH, _MOST = 0.7, 0.9


class Box(NamedTuple):
    """In pixels. It may reach past the picture's edge, so that the dancers are in its middle."""

    left: int
    top: int
    width: int
    height: int


def find_dancers(images: np.ndarray) -> Box:
    """In (frames, height, width, 3) from across a few seconds."""
    height, width = images.shape[1:3]
    if height == width:
        return central_box(images)
    if height > width:
        top, left, tall, wide = find_dancers(images.swapaxes(1, 2))
        return Box(left, top, wide, tall)
    columns = [changed.mean(axis=0) for changed in changes(images, _SMALL_SIDE)] or [np.zeros(1)]
    motion = cv2.resize(np.mean(columns, axis=0)[None], (width, 1))[0]
    if motion.mean() < _STILL:
        return central_box(images)
    # What is everywhere is the camera's doing.
    motion = np.maximum(motion - np.percentile(motion, 20), 0) + 1e-9
    for side in range(height, width + 1, max(height // 32, 1)):
        held = _smoothed(motion, np.ones(side))
        if held.max() >= (_ENOUGH if side == height else _MOST) * motion.sum():
            break
    # Of the places that hold about as much, the one that has the motion in its middle.
    central = _smoothed(motion, np.hanning(side)) * (held >= 0.95 * held.max())
    return Box(int(central.argmax()) - side // 2, 0, side, height)


def _smoothed(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.convolve(values, weights)[len(weights) // 2 :][: len(values)]


def central_box(images: np.ndarray) -> Box:
    height, width = images.shape[1:3]
    side = min(height, width)
    return Box((width - side) // 2, (height - side) // 2, side, side)


def dancers_square(images: np.ndarray, pixels: int) -> np.ndarray:
    """(frames, pixels, pixels, 3) around the dancers, and black beyond the picture."""
    left, top, width, height = find_dancers(images)
    margins = [(0, 0), (max(-top, 0), height // 2), (max(-left, 0), width // 2), (0, 0)]
    parts = np.pad(images, margins)[:, max(top, 0) :, max(left, 0) :][:, :height, :width]
    size = pixels, pixels
    return np.stack([cv2.resize(part, size, interpolation=cv2.INTER_AREA) for part in parts])


def central_square(images: np.ndarray, pixels: int) -> np.ndarray:
    """A panorama is decoded smaller than `pixels`, and gets bars."""
    spare = np.array(images.shape[1:3]) - pixels
    top, left = np.maximum(spare // 2, 0)
    bars = [(lack // 2, lack - lack // 2) for lack in np.maximum(-spare, 0)]
    return np.pad(images[:, top : top + pixels, left : left + pixels], [(0, 0), *bars, (0, 0)])


def changes(images: np.ndarray, height: int) -> Iterator[np.ndarray]:
    """For each frame but the first, the pixels that changed, other than by the camera's moving."""
    size = round(images.shape[2] * height / images.shape[1]), height
    greys = (cv2.cvtColor(np.ascontiguousarray(image), cv2.COLOR_RGB2GRAY) for image in images)
    small = (cv2.resize(grey, size, interpolation=cv2.INTER_AREA) for grey in greys)
    for before, after in pairwise(small):
        yield _differs(after, before) & _differs(after, _aligned(before, after))


def _aligned(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """The first, moved as most of the picture has moved by the second."""
    height, width = before.shape
    grid: Any = (
        np.mgrid[6 : width : height // 8, 6 : height : height // 8]
        .reshape(2, -1)
        .T.astype(np.float32, order="C")
    )
    moved, found, _ = cv2.calcOpticalFlowPyrLK(before, after, grid, grid.copy(), winSize=(11, 11))
    if (is_found := found.ravel() > 0).sum() < 8:
        return before
    camera, _ = cv2.estimateAffinePartial2D(
        grid[is_found], moved[is_found], ransacReprojThreshold=1
    )
    if camera is None:
        return before
    border = cv2.BORDER_TRANSPARENT
    return cv2.warpAffine(before, camera, (width, height), after.copy(), borderMode=border)


def _differs(image: np.ndarray, other: np.ndarray) -> np.ndarray:
    """From all pixels next to its place in the other, since edges are often a pixel out of line."""
    near = np.ones((3, 3), np.uint8)
    brighter = cv2.subtract(image, cv2.dilate(other, near))
    return np.maximum(brighter, cv2.subtract(cv2.erode(other, near), image)) > _CHANGE
