"""Scaling scores so that their probabilities mean what they say."""

from collections.abc import Callable, Sequence

import numpy as np
import scipy

from dancerec.corpus.folds import Fold

_CALIBRATED_LOGITS = 1_000_000
_USUAL_SHARPNESS = 8.0


def soft_targets(labels: np.ndarray, classes: int) -> np.ndarray:
    """(clips, classes) nearly one-hot, which keeps a scale finite when every clip is right."""
    doubt = 1 / (len(labels) + 2)
    targets = np.full((len(labels), classes), doubt / classes)
    targets[np.arange(len(labels)), labels] += 1 - doubt
    return targets


def fit_scale(
    log_probabilities: Callable[[float], np.ndarray],
    targets: np.ndarray,
    log_bounds: tuple[float, float],
) -> tuple[float, float]:
    """Temperature scaling: the scale at which the log loss is least, and that loss."""

    def loss(log_scale: float) -> float:
        return -float(np.sum(targets * log_probabilities(np.exp(log_scale))))

    found = scipy.optimize.minimize_scalar(loss, bounds=log_bounds, options={"xatol": 0.01})
    return float(np.exp(found.x)), found.fun


def fit_sharpness(
    outputs: np.ndarray, labels: np.ndarray, weights: np.ndarray
) -> tuple[float, float]:
    """`fit_scale` for held-out (clips, classes) outputs, of which a sample is enough."""
    if not weights.any():
        return _USUAL_SHARPNESS, 0
    every = outputs.size // _CALIBRATED_LOGITS + 1
    outputs, log_softmax = outputs[::every], scipy.special.log_softmax
    targets = soft_targets(labels[::every], outputs.shape[1]) * weights[::every, None]
    return fit_scale(lambda scale: log_softmax(outputs * scale, axis=1), targets, (-2, 6))


def is_learnable(labels: np.ndarray, folds: Sequence[Fold]) -> np.ndarray:
    """(clips,) whether its class is learnt in the fold that holds it. Others can only be wrong."""
    return np.any([held & np.isin(labels, labels[learn]) for learn, held in folds], axis=0)
