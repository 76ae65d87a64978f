"""The 17 joints of COCO, in which every skeleton is held.

Points have x to the right, y down and any depth away from the viewer. NaN is a missing joint.
"""

import warnings
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

JOINTS = 17
NOSE = 0
# Each is the left one, then the right.
EYES, EARS, SHOULDERS, ELBOWS, WRISTS, HIPS, KNEES, ANKLES = ([n, n + 1] for n in range(1, 17, 2))
MIRRORED = [NOSE, *(joint for left in range(1, JOINTS, 2) for joint in (left + 1, left))]


def middle(points: np.ndarray, pair: list[int]) -> np.ndarray:
    """(..., 17, axes) -> (..., axes)."""
    return points[..., pair, :].mean(axis=-2)


def across(points: np.ndarray, pair: list[int]) -> np.ndarray:
    """From the right joint to the left."""
    return points[..., pair[0], :] - points[..., pair[1], :]


def spine(points: np.ndarray) -> np.ndarray:
    return middle(points, SHOULDERS) - middle(points, HIPS)


def length(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("...i,...i", vectors, vectors))


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / (length(vectors)[..., None] + 1e-9)


def angle(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.arccos(np.einsum("...i,...i", unit(a), unit(b)).clip(-1, 1))


def bends(points: np.ndarray) -> list[np.ndarray]:
    """The angles at the elbows, the shoulders, the hips and the knees, each (..., 2)."""
    shoulders, elbows, wrists, hips, knees, ankles = (
        points[..., pair, :] for pair in (SHOULDERS, ELBOWS, WRISTS, HIPS, KNEES, ANKLES)
    )
    return [
        angle(shoulders - elbows, wrists - elbows),
        angle(hips - shoulders, elbows - shoulders),
        angle(shoulders - hips, knees - hips),
        angle(hips - knees, ankles - knees),
    ]


def allowing_missing() -> AbstractContextManager[Any]:
    """NumPy warns of each mean or percentile of what is all NaN."""
    return warnings.catch_warnings(action="ignore", category=RuntimeWarning)
