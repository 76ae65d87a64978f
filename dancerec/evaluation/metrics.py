"""Honest figures for a set of predictions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

Labels = Sequence[str] | np.ndarray

_RESAMPLES = 2000


def score(
    truth: Labels,
    predicted: Labels,
    groups: Labels,
    confidence: Sequence[float] | np.ndarray,
) -> dict[str, Any]:
    """Accuracy with its interval, macro precision and recall, calibration, and F1 per class."""
    from sklearn.metrics import precision_recall_fscore_support

    right = np.array(truth) == np.array(predicted)
    classes = sorted({*truth, *predicted})
    precision, recall, f1, support = precision_recall_fscore_support(
        truth, predicted, labels=classes, zero_division=0
    )
    return {
        "clips": len(truth),
        "accuracy": float(right.mean()),
        "accuracy_ci95": interval(right, groups),
        "balanced_accuracy": float(recall[support > 0].mean()),
        "precision": float(precision.mean()),
        "recall": float(recall.mean()),
        "calibration_error": calibration_error(right, np.array(confidence)),
        "f1": dict(zip(classes, f1.tolist(), strict=True)),
    }


def calibration_error(right: np.ndarray, confidence: np.ndarray) -> float:
    """How far confidence is from accuracy, on average over the clips of ten equal bands of it."""
    bands = np.minimum(confidence * 10, 9).astype(int)
    return float(np.abs(np.bincount(bands, right - confidence)).sum() / len(right))


def p_value(gains: np.ndarray, groups: Labels) -> float:
    """The chance of so large a difference, were each group as likely to favour either side."""
    totals = np.bincount(np.unique(groups, return_inverse=True)[1], gains)
    totals, rng = totals[totals != 0], np.random.default_rng(0)
    flipped = (rng.choice([-1, 1], len(totals)) @ totals for _ in range(_RESAMPLES))
    return (1 + sum(int(abs(one) >= abs(totals.sum())) for one in flipped)) / (1 + _RESAMPLES)


def mean_interval(values: np.ndarray, groups: Labels) -> list[float]:
    """95%, by resampling groups. For two models' differences clip by clip, it is a paired one."""
    members = np.unique(groups, return_inverse=True)[1]
    sums, sizes = np.bincount(members, values), np.bincount(members)
    rng = np.random.default_rng(0)
    draws = (rng.integers(len(sizes), size=len(sizes)) for _ in range(_RESAMPLES))
    return np.percentile(
        [sums[draw].sum() / sizes[draw].sum() for draw in draws], [2.5, 97.5]
    ).tolist()


def interval(right: np.ndarray, groups: Labels) -> list[float]:
    """A 95% bootstrap interval over groups, since clips of one group are right or wrong together.

    Resampling a perfect score only ever gives 100%, so the interval is never narrower than
    Wilson's for as many independent trials as there are groups.
    """
    low, high = mean_interval(right, groups)
    accuracy, z2 = right.mean(), 1.96**2 / len(set(groups))
    reach = np.sqrt(z2 * accuracy * (1 - accuracy) + z2**2 / 4)
    wilson = (accuracy + z2 / 2 + np.array([-reach, reach])) / (1 + z2)
    return np.clip([min(low, wilson[0], accuracy), max(high, wilson[1], accuracy)], 0, 1).tolist()
