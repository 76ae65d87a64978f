"""Distances between rows. scikit-learn's take longer to import than a clip takes to answer."""

from functools import cache

import numpy as np

SKETCH_WIDTH = 128


def squared_distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    distances = a @ b.T
    distances *= -2
    distances += np.einsum("ij,ij->i", a, a)[:, None]
    distances += np.einsum("ij,ij->i", b, b)
    return np.maximum(distances, 0, out=distances)


def unit_rows(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(
        np.linalg.norm(rows, axis=-1, keepdims=True), np.finfo(rows.dtype).tiny
    )


def sketch(rows: np.ndarray) -> np.ndarray:
    """(rows, 128) of about length 1, at about the same angles to each other as the rows."""
    return unit_rows(rows.astype(np.float32)) @ _projection(rows.shape[1])


@cache
def _projection(width: int) -> np.ndarray:
    signs = np.random.RandomState(width).randint(2, size=(width, SKETCH_WIDTH)) * 2 - 1
    return signs.astype(np.float32) / SKETCH_WIDTH**0.5
