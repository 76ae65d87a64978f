"""Nearest neighbours, at a cost that grows about linearly."""

from collections.abc import Iterator
from typing import Any

import numpy as np

_EXACT_UP_TO = 20_000  # vectors
_PROBES = 6


def nearest(vectors: np.ndarray, queries: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """(queries, count) distances and positions, the nearest first. -1 where there are too few."""
    import faiss

    size, width = vectors.shape
    index: Any = faiss.IndexFlatL2(width)
    if size > _EXACT_UP_TO:
        # Lists of a fixed length keep each search's cost level, and a graph finds the right lists.
        lists = faiss.IndexHNSWFlat(width, 16)
        index = faiss.IndexIVFScalarQuantizer(
            lists, width, size // 100, faiss.ScalarQuantizer.QT_8bit
        )
        index.cp.niter, index.cp.min_points_per_centroid, index.nprobe = 4, 1, _PROBES
        index.train(vectors[::10].astype(np.float32))
    for part in _parts(vectors):
        index.add(part)
    squares, positions = map(
        np.vstack, zip(*(index.search(part, count) for part in _parts(queries)), strict=True)
    )
    return np.sqrt(np.maximum(squares, 0)), positions


def _parts(vectors: np.ndarray) -> Iterator[np.ndarray]:
    for part in np.array_split(vectors, len(vectors) // 50_000 + 1):
        yield part.astype(np.float32)
