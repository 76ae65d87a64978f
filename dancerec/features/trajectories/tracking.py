"""Following a dense grid of points for 15 frames, with the camera's own motion taken out."""

from collections import deque
from typing import NamedTuple

import cv2
import numpy as np

from dancerec.features.trajectories import farneback, histograms

STEPS = 15
_GRID_PIXELS = 5


class Trajectories(NamedTuple):
    """Those that ended in one frame."""

    places: np.ndarray  # (tracks, 3) mean x and y in pixels, and the level's scale
    shapes: np.ndarray  # (tracks, 30)
    histograms: np.ndarray  # (tracks, 396)


class Tracker:
    def __init__(self, first: np.ndarray) -> None:
        """Frames are (height, width) uint8 grey."""
        self._sizes = farneback.pyramid_sizes(*first.shape[::-1])
        self._levels = [_Level(2 ** (n / 2), grey) for n, grey in enumerate(self._pyramid(first))]
        self._frame, self._expansion = first, farneback.expand(first, self._sizes)

    def step(self, frame: np.ndarray) -> Trajectories:
        expansion = farneback.expand(frame, self._sizes)
        raw = farneback.flow(self._expansion, expansion)
        steadied = _steady(self._frame, frame, raw[0])
        own = farneback.flow(self._expansion, farneback.expand(steadied, self._sizes))
        self._frame, self._expansion = frame, expansion
        inputs = zip(self._levels, self._pyramid(frame), raw, own, strict=True)
        ended = [level.step(*images) for level, *images in inputs]
        return Trajectories(*map(np.concatenate, zip(*ended, strict=True)))

    def _pyramid(self, frame: np.ndarray) -> list[np.ndarray]:
        levels = [frame]
        for size in self._sizes[1:]:
            levels.append(cv2.resize(levels[-1], size))
        return levels


class _Step(NamedTuple):
    """What the live tracks met in one frame."""

    tracks: np.ndarray  # their numbers, ascending
    points: np.ndarray
    shifts: np.ndarray
    cells: np.ndarray


class _Level:
    def __init__(self, scale: float, grey: np.ndarray) -> None:
        self._scale = np.float32(scale)
        self._size = np.array(grey.shape[::-1])
        self._sums = histograms.workspace(*self._size)
        self._past: deque[_Step] = deque(maxlen=STEPS)
        self._points = np.empty((0, 2), np.float32)
        self._tracks = self._ages = np.empty(0, int)
        self._started = 0
        self._sample(grey)

    def step(self, grey: np.ndarray, raw: np.ndarray, own: np.ndarray) -> Trajectories:
        pixels = np.clip(np.rint(self._points).astype(int), 0, self._size - 1)
        x, y = pixels.T
        cells = histograms.describe(self._grey, own, pixels, self._sums)
        self._past.append(_Step(self._tracks, self._points, own[y, x], cells))
        points, ages = self._points + raw[y, x], self._ages + 1
        inside = ((points > 0) & (points < self._size)).all(axis=1)
        whole, live = inside & (ages == STEPS), inside & (ages < STEPS)
        ended = self._finish(self._tracks[whole], points[whole])
        self._tracks, self._points, self._ages = self._tracks[live], points[live], ages[live]
        self._sample(grey)
        return ended

    def _sample(self, grey: np.ndarray) -> None:
        """Starts a track in each free cell that has some texture."""
        self._grey = grey
        columns, rows = self._size // _GRID_PIXELS
        corners, middle = cv2.cornerMinEigenVal(grey, 3, ksize=3), _GRID_PIXELS // 2
        free = corners[middle::_GRID_PIXELS, middle::_GRID_PIXELS] > 0.001 * corners.max()
        x, y = (self._points // _GRID_PIXELS).astype(int).T
        exists = (x < columns) & (y < rows)
        free[y[exists], x[exists]] = False
        new = np.argwhere(free[:rows, :columns])[:, ::-1] * _GRID_PIXELS + middle
        self._points = np.concatenate([self._points, new.astype(np.float32)])
        self._tracks = np.concatenate([self._tracks, self._started + np.arange(len(new))])
        self._ages = np.concatenate([self._ages, np.zeros(len(new), int)])
        self._started += len(new)

    def _finish(self, tracks: np.ndarray, last_points: np.ndarray) -> Trajectories:
        rows = np.array([step.tracks.searchsorted(tracks) for step in self._past])

        def recalled(field: str) -> np.ndarray:
            steps = [getattr(step, field)[r] for step, r in zip(self._past, rows, strict=True)]
            return np.stack(steps + steps[:1] * (STEPS - len(steps)), axis=1)

        path = np.concatenate([recalled("points"), last_points[:, None]], axis=1) * self._scale
        shifts = recalled("shifts") * self._scale
        kept = _is_motion(path, shifts)
        rows, path, shifts = rows[:, kept], path[kept], shifts[kept]
        lengths = np.linalg.norm(shifts, axis=2).sum(axis=1, keepdims=True)
        return Trajectories(
            np.column_stack([path.mean(axis=1), np.full(len(path), self._scale)]),
            shifts.reshape(-1, 2 * STEPS) / lengths,
            histograms.flatten(recalled("cells")),
        )


def _is_motion(path: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    spread, strides = path.std(axis=1), np.linalg.norm(np.diff(path, axis=1), axis=2)
    still = (spread < 3**0.5).all(axis=1)
    wild = (spread > 50).any(axis=1)
    jumps = strides.max(axis=1) > np.maximum(20, 0.7 * strides.sum(axis=1))
    only_camera = np.linalg.norm(shifts, axis=2).max(axis=1) <= 1
    return ~(still | wild | jumps | only_camera)


def _steady(before: np.ndarray, after: np.ndarray, flow: np.ndarray) -> np.ndarray:
    """`after` as the camera of `before` would have seen it."""
    height, width = before.shape
    camera: np.ndarray = np.eye(3)
    corners = cv2.goodFeaturesToTrack(before, 1000, 0.001, 3)
    if corners is not None and len(corners) > 50:
        corners = corners.reshape(-1, 2)
        x, y = corners.astype(int).T
        fitted, inliers = cv2.findHomography(corners, corners + flow[y, x], cv2.RANSAC, 1)
        if fitted is not None and inliers.sum() > 25:
            camera = fitted
    grid = cv2.merge(np.meshgrid(np.arange(width, dtype="f4"), np.arange(height, dtype="f4")))
    x, y = cv2.split(cv2.perspectiveTransform(grid, camera))
    seen = (x > 5) & (x < width - 6) & (y > 5) & (y < height - 6)
    return np.where(seen, cv2.remap(after, x, y, cv2.INTER_LINEAR), before)
