"""Farnebäck's flow as Wang and Schmid compute it: OpenCV's own gives other tracks."""

from functools import cache

import cv2
import numpy as np
from numba import njit

Size = tuple[int, int]  # width, height

_BLUR_WIDTHS = (3, 3, 3, 5, 7, 13, 17, 27)
_SIGMA = 1.5


def pyramid_sizes(width: int, height: int) -> list[Size]:
    scales = [2 ** (level / 2) for level in range(len(_BLUR_WIDTHS))]
    kept = [scale for scale in scales if min(width, height) / scale >= 32] or [1]
    return [(round(width / scale), round(height / scale)) for scale in kept]


def expand(grey: np.ndarray, sizes: list[Size]) -> list[np.ndarray]:
    """The quadratic at each level's pixels: (height, width, 5) of bx, by, Axx, Ayy, Axy."""
    image, levels = grey.astype(np.float32), []
    for level, size in enumerate(sizes):
        blurred = cv2.GaussianBlur(image, (_BLUR_WIDTHS[level],) * 2, (2 ** (level / 2) - 1) / 2)
        small = cv2.resize(blurred, size)
        terms = [
            cv2.sepFilter2D(small, -1, across, down, borderType=cv2.BORDER_REPLICATE)
            for across, down in _fitting_filters()
        ]
        levels.append(cv2.merge(terms))
    return levels


def flow(before: list[np.ndarray], after: list[np.ndarray]) -> list[np.ndarray]:
    """Two frames' expansions -> (height, width, 2) for each level."""
    levels: list[np.ndarray] = []
    for first, second in zip(reversed(before), reversed(after), strict=True):
        height, width = first.shape[:2]
        if levels:
            shift = cv2.resize(levels[-1], (width, height)) * np.float32(2**0.5)
        else:
            shift = np.zeros((height, width, 2), np.float32)
        for _ in range(2):
            equations = _equations(first, second, shift)
            shift = _solve(
                cv2.GaussianBlur(equations, (11, 11), _SIGMA, borderType=cv2.BORDER_REPLICATE)
            )
        levels.append(cv2.merge([cv2.medianBlur(part, 5) for part in cv2.split(shift)]))
    return levels[::-1]


@cache
def _fitting_filters() -> list[tuple[np.ndarray, np.ndarray]]:
    """Weighted least squares separates into filters, since these polynomials are orthogonal."""
    x = np.arange(-7, 8)
    flat = np.exp(-(x**2) / (2 * _SIGMA**2))
    flat /= flat.sum()
    slope, curve = (flat * p / (flat @ p**2) for p in (x, x**2 - flat @ x**2))
    return [(slope, flat), (flat, slope), (curve, flat), (flat, curve), (slope, slope / 2)]


@njit(cache=True, inline="always")
def _edge_weight(position: int, length: int) -> np.float32:
    depth = min(position, length - 1 - position)
    return np.float32(0.14 if depth < 2 else 0.4472 if depth < 5 else 1.0)


@njit(cache=True, fastmath=True)
def _equations(first: np.ndarray, second: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """Each pixel's normal equations: Gxx, Gxy, Gyy, hx, hy."""
    height, width = first.shape[:2]
    half, one = np.float32(0.5), np.float32(1)
    out, there = np.empty_like(first), np.empty(5, np.float32)
    for y in range(height):
        for x in range(width):
            dx, dy = shift[y, x, 0], shift[y, x, 1]
            fx, fy = np.float32(x) + dx, np.float32(y) + dy
            if 0 <= fx < width - 1 and 0 <= fy < height - 1:
                left, top = np.uint32(fx), np.uint32(fy)
                right, bottom = np.uint32(left + 1), np.uint32(top + 1)
                u, v = fx - np.float32(left), fy - np.float32(top)
                for n in range(5):
                    upper = second[top, left, n] * (one - u) + second[top, right, n] * u
                    lower = second[bottom, left, n] * (one - u) + second[bottom, right, n] * u
                    there[n] = upper * (one - v) + lower * v
            else:
                for n in range(5):
                    there[n] = first[y, x, n] if n > 1 else 0
            weight = _edge_weight(x, width) * _edge_weight(y, height)
            xx = (first[y, x, 2] + there[2]) * half * weight
            yy = (first[y, x, 3] + there[3]) * half * weight
            xy = (first[y, x, 4] + there[4]) * half * weight
            ex = (first[y, x, 0] - there[0]) * half * weight + xx * dx + xy * dy
            ey = (first[y, x, 1] - there[1]) * half * weight + xy * dx + yy * dy
            out[y, x, 0] = xx * xx + xy * xy
            out[y, x, 1] = (xx + yy) * xy
            out[y, x, 2] = yy * yy + xy * xy
            out[y, x, 3] = xx * ex + xy * ey
            out[y, x, 4] = xy * ex + yy * ey
    return out


@njit(cache=True, fastmath=True)
def _solve(equations: np.ndarray) -> np.ndarray:
    shift = np.empty((*equations.shape[:2], 2), np.float32)
    for y in range(shift.shape[0]):
        for x in range(shift.shape[1]):
            xx, xy, yy = equations[y, x, 0], equations[y, x, 1], equations[y, x, 2]
            hx, hy = equations[y, x, 3], equations[y, x, 4]
            inverse = np.float32(1) / (xx * yy - xy * xy + np.float32(0.001))
            shift[y, x, 0] = (yy * hx - xy * hy) * inverse
            shift[y, x, 1] = (xx * hy - xy * hx) * inverse
    return shift
