"""Honest figures for a set of predictions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.metrics import precision_recall_fscore_support

_RESAMPLES = 2000


def score(truth: Sequence[str], predicted: Sequence[str], groups: Sequence[str]) -> dict[str, Any]:
    """Accuracy with its interval, macro precision and recall, and F1 a class."""
    right = np.array(truth) == np.array(predicted)
    classes = sorted({*truth, *predicted})
    precision, recall, f1, _ = precision_recall_fscore_support(
        truth, predicted, labels=classes, zero_division=0
    )
    return {
        "clips": len(truth),
        "accuracy": float(right.mean()),
        "accuracy_ci95": interval(right, groups),
        "precision": float(precision.mean()),
        "recall": float(recall.mean()),
        "f1": dict(zip(classes, f1.tolist(), strict=True)),
    }


def interval(right: np.ndarray, groups: Sequence[str]) -> list[float]:
    """A 95% bootstrap interval over groups, since clips of one group are right or wrong together.

    Resampling a perfect score only ever gives 100%, so the interval is never narrower than
    Wilson's for as many independent trials as there are groups.
    """
    members = np.unique(groups, return_inverse=True)[1]
    hits, sizes = np.bincount(members, right), np.bincount(members)
    rng = np.random.default_rng(0)
    draws = (rng.integers(len(sizes), size=len(sizes)) for _ in range(_RESAMPLES))
    low, high = np.percentile([hits[draw].sum() / sizes[draw].sum() for draw in draws], [2.5, 97.5])
    accuracy, z2 = right.mean(), 1.96**2 / len(sizes)
    reach = np.sqrt(z2 * accuracy * (1 - accuracy) + z2**2 / 4)
    wilson = (accuracy + z2 / 2 + np.array([-reach, reach])) / (1 + z2)
    return np.clip([min(low, wilson[0], accuracy), max(high, wilson[1], accuracy)], 0, 1).tolist()
