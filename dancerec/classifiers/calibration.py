"""Scaling scores so that their probabilities mean what they say."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize_scalar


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

    found = minimize_scalar(loss, bounds=log_bounds, options={"xatol": 0.01})
    return float(np.exp(found.x)), found.fun
