"""Descriptions, which have any units and may have gaps -> a classifier's inputs."""

import numpy as np
import scipy

from dancerec.features.base import Arrays

_OUTLIER = 4  # standard deviations; one wild value must not decide the class
_LEAST_SHARE = 0.05  # of the best aspect's weight


def fit_scaling(vectors: np.ndarray) -> Arrays:
    is_known = np.isfinite(vectors)
    counts = is_known.sum(axis=0, dtype=vectors.dtype)
    mean = vectors.sum(axis=0, where=is_known) / np.maximum(counts, 1)
    variance = np.square(vectors - mean).sum(axis=0, where=is_known) / np.maximum(counts, 1)
    spread = np.where(counts, np.sqrt(variance), np.inf)
    # What no training clip has shown gets an endless spread, and so never counts.
    return {"mean": mean, "spread": np.maximum(spread, 1e-3)}


def standardised(scaling: Arrays, vectors: np.ndarray) -> np.ndarray:
    """A missing value is taken to be the mean."""
    return np.nan_to_num((vectors[:, : len(scaling["mean"])] - scaling["mean"]) / scaling["spread"])


def inputs_of(scaling: Arrays, vectors: np.ndarray) -> np.ndarray:
    return standardised(scaling, vectors).clip(-_OUTLIER, _OUTLIER) * scaling.get("weights", 1)


def weigh_aspects(
    scaling: Arrays, vectors: np.ndarray, widths: np.ndarray, labels: np.ndarray, groups: np.ndarray
) -> np.ndarray:
    """(width,) factors, by how alike each aspect is for clips of one class in different groups.

    That is the kernel's alignment with the labels (Cristianini et al., 2001).
    """
    inputs, clips = inputs_of(scaling, vectors), np.arange(len(labels))
    shares = np.bincount(labels)[labels] ** -0.5  # so that a large class does not decide

    def agreement(sets: np.ndarray) -> np.ndarray:
        sums = (
            scipy.sparse.csr_array((shares, (np.unique(sets, return_inverse=True)[1], clips)))
            @ inputs
        )
        return np.add.reduceat((sums**2).sum(axis=0), widths.cumsum() - widths) / widths

    alignment = np.maximum(agreement(labels) - agreement(groups * (labels.max() + 1) + labels), 0)
    alignment = np.maximum(alignment / (alignment.max() + 1e-9), _LEAST_SHARE)
    return np.sqrt(alignment / widths).repeat(widths).astype(np.float32)
