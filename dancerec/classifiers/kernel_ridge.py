"""A kernel ridge classifier on fixed vectors, which suits tens of clips per class.

It is solved in closed form, at a cost that hardly grows with the classes, so it can afford to
choose its kernel and to score every training clip by cross-validation.
"""

from collections.abc import Sequence

import numpy as np

from dancerec.classifiers.calibration import fit_sharpness, is_learnable
from dancerec.classifiers.distances import squared_distances
from dancerec.corpus.folds import Fold, stratified_sample
from dancerec.features.base import Arrays

HELD_OUT = "held_out"  # (clips, classes) logits, each from a fold that did not see that clip
KERNEL_ARRAYS = ("landmarks", "gamma", "coefficients")
LANDMARKS = 1500  # up to this many clips the kernel is exact; beyond, it is Nyström's
_WIDTHS = (0.25, 1.0)  # gamma, over the typical squared distance
_RIDGES = (0.003, 0.03, 0.3)
_COPY_WEIGHT = 0.3  # of an augmented copy, beside the clip itself


def fit_kernel_ridge(
    vectors: np.ndarray,
    labels: np.ndarray,
    folds: Sequence[Fold],
    classes: int,
    seed: int,
    copies: int = 1,
) -> Arrays:
    """Each clip has `copies` rows: its own, and then any augmented ones."""
    chosen = stratified_sample(labels, LANDMARKS, seed)
    landmarks = vectors[chosen].astype(np.float32)
    distances = squared_distances(vectors.astype(np.float32), landmarks)
    typical = max(float(np.median(distances[chosen])), 1e-9)
    # Every class weighs the same, and the fusion adds how common each is.
    weights = 1 / np.bincount(labels)[labels]
    weights[np.arange(len(labels)) % copies > 0] *= _COPY_WEIGHT
    weights /= weights.mean() * copies
    best, learnable = None, is_learnable(labels, folds)
    for width in _WIDTHS:
        gamma = width / typical
        ridge = _Ridge(np.exp(-gamma * distances), chosen, labels, weights, classes)
        for strength, outputs in zip(_RIDGES, ridge.cross_validate(folds), strict=True):
            sharpness, loss = fit_sharpness(outputs, labels, weights * learnable)
            if best is None or loss < best[0]:
                best = loss, gamma, sharpness * ridge.solve(strength), sharpness * outputs
    assert best
    return {
        "landmarks": landmarks,
        "gamma": np.array([best[1]]),
        "coefficients": best[2],
        HELD_OUT: best[3][::copies].astype(np.float32),
    }


def kernel_ridge_logits(state: Arrays, vectors: np.ndarray) -> np.ndarray:
    """(clips, classes) logits."""
    distances = squared_distances(vectors.astype(np.float32), state["landmarks"])
    return np.exp(-state["gamma"] * distances) @ state["coefficients"]


class _Ridge:
    def __init__(
        self,
        similarity: np.ndarray,
        landmarks: np.ndarray,
        labels: np.ndarray,
        weights: np.ndarray,
        classes: int,
    ) -> None:
        values, vectors = np.linalg.eigh(similarity[landmarks].astype(float))
        kept = values > 1e-7 * values[-1]
        self._whitening = vectors[:, kept] / np.sqrt(values[kept])
        self._inputs = similarity @ self._whitening
        self._labels, self._weights, self._classes = labels, weights, classes
        self._whole = self._moments(np.ones(len(labels), bool))

    def solve(self, strength: float) -> np.ndarray:
        """(landmarks, classes) coefficients of the similarities."""
        return self._whitening @ _solve(*self._whole, strength)

    def cross_validate(self, folds: Sequence[Fold]) -> np.ndarray:
        """(ridges, clips, classes) outputs, each from the clips that its fold learns from."""
        outputs = np.zeros((len(_RIDGES), len(self._labels), self._classes), np.float32)
        for learn, held in folds:
            gram, targets = map(np.subtract, self._whole, self._moments(~learn))
            for number, strength in enumerate(_RIDGES):
                outputs[number, held] = self._inputs[held] @ _solve(gram, targets, strength)
        return outputs

    def _moments(self, clips: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        weighted = self._inputs[clips].T * self._weights[clips]
        sums = np.zeros((self._classes, len(weighted)))
        np.add.at(sums, self._labels[clips], weighted.T)
        return weighted @ self._inputs[clips], (sums - sums.mean(axis=0)).T


def _solve(gram: np.ndarray, targets: np.ndarray, strength: float) -> np.ndarray:
    return np.linalg.solve(gram + strength * np.eye(len(gram)), targets)
