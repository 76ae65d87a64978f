"""How unlike the training clips a clip is, beside how unlike them held-out clips were."""

from collections.abc import Sequence

import numpy as np
from sklearn.metrics.pairwise import euclidean_distances

from dancerec.corpus.folds import Fold
from dancerec.features.base import Arrays

_NEIGHBOURS = 3


def fit_novelty(vectors: np.ndarray, landmarks: np.ndarray, folds: Sequence[Fold]) -> Arrays:
    """`landmarks` is a mask of the clips to remember."""
    distances, nearest = euclidean_distances(vectors, vectors[landmarks]), np.zeros(len(vectors))
    for learn, held in folds:
        nearest[held] = _nearest(distances[held][:, learn[landmarks]])
    usual, far = np.percentile(nearest, [50, 84])
    spread = max(far - usual, 0.05 * usual, 1e-6)
    return {"known": vectors[landmarks].astype(np.float32), "usual": np.array([usual, spread])}


def novelty_of(state: Arrays, vectors: np.ndarray) -> np.ndarray:
    """(clips,) in standard deviations."""
    usual, spread = state["usual"]
    return (_nearest(euclidean_distances(vectors, state["known"])) - usual) / spread


def _nearest(distances: np.ndarray) -> np.ndarray:
    nearest = np.sort(distances, axis=1)[:, :_NEIGHBOURS]
    return nearest.sum(axis=1) / max(nearest.shape[1], 1)
