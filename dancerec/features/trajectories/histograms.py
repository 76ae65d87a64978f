"""HOG, HOF, MBHx and MBHy of the patches around points."""

import cv2
import numpy as np
from numba import njit

BINS = (8, 9, 8, 8)
CELLS = 4
_FIRST_BINS = (0, 8, 17, 25)
_ALL_BINS = sum(BINS)
_HOF = 1
_STILL_PIXELS = 0.4
_CELL_PIXELS = 16


def describe(
    grey: np.ndarray, flow: np.ndarray, points: np.ndarray, sums: np.ndarray
) -> np.ndarray:
    """(points, 4 cells, 33 bins) at whole-pixel `points`. `sums` is room from `workspace`."""
    across, down = cv2.split(flow)
    fields = [_gradient(grey), (across, down), _gradient(across), _gradient(down)]
    lengths, angles = zip(*(cv2.cartToPolar(*field) for field in fields), strict=True)
    _integrate(cv2.merge(lengths), cv2.merge(angles), sums)
    return _read_cells(sums, points)


def workspace(width: int, height: int) -> np.ndarray:
    return np.zeros((height + 1, width + 1, _ALL_BINS), np.float32)


def flatten(steps: np.ndarray) -> np.ndarray:
    """(tracks, 15 steps, cells, bins) -> (tracks, 396): each descriptor by third, cell and bin."""
    thirds = steps.reshape(len(steps), 3, 5, CELLS, _ALL_BINS).mean(axis=2)
    parts = zip(np.split(thirds, _FIRST_BINS[1:], axis=3), BINS, strict=True)
    return np.hstack([part.reshape(len(steps), 3 * CELLS * bins) for part, bins in parts])


def _gradient(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return cv2.Sobel(image, cv2.CV_32F, 1, 0, ksize=1), cv2.Sobel(image, cv2.CV_32F, 0, 1, ksize=1)


@njit(cache=True, fastmath=True)
def _integrate(lengths: np.ndarray, angles: np.ndarray, sums: np.ndarray) -> None:
    row = np.empty(_ALL_BINS, np.float32)
    for y in range(lengths.shape[0]):
        row[:] = 0
        for x in range(lengths.shape[1]):
            for kind in range(len(BINS)):
                length, first = lengths[y, x, kind], _FIRST_BINS[kind]
                if kind == _HOF and length <= _STILL_PIXELS:
                    row[first + 8] += 1
                    continue
                place = angles[y, x, kind] * np.float32(4 / np.pi)
                lower = int(place)
                upper_share = (place - np.float32(lower)) * length
                row[first + (lower & 7)] += length - upper_share
                row[first + ((lower + 1) & 7)] += upper_share
            for n in range(_ALL_BINS):
                sums[y + 1, x + 1, n] = sums[y, x + 1, n] + row[n]


@njit(cache=True, fastmath=True)
def _read_cells(sums: np.ndarray, points: np.ndarray) -> np.ndarray:
    height, width = sums.shape[0] - 1, sums.shape[1] - 1
    side = min(_CELL_PIXELS, height // 2, width // 2)
    out = np.empty((len(points), CELLS, _ALL_BINS), np.float32)
    totals = np.empty(_ALL_BINS, np.float32)
    for point in range(len(points)):
        left = min(max(points[point, 0] - side, 0), width - 2 * side)
        top = min(max(points[point, 1] - side, 0), height - 2 * side)
        totals[:] = 0
        for cell in range(CELLS):
            x, y = left + cell // 2 * side, top + cell % 2 * side
            a, b, c, d = sums[y, x], sums[y + side, x + side], sums[y, x + side], sums[y + side, x]
            for n in range(_ALL_BINS):
                value = max(a[n] + b[n] - c[n] - d[n], np.float32(0)) + np.float32(0.05)
                out[point, cell, n] = value
                totals[n] += value
        for kind in range(len(BINS)):
            own = totals[_FIRST_BINS[kind] : _FIRST_BINS[kind] + BINS[kind]]
            own[:] = 1 / own.sum()
        for cell in range(CELLS):
            for n in range(_ALL_BINS):
                out[point, cell, n] = np.sqrt(out[point, cell, n] * totals[n])
    return out
