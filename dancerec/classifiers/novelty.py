"""How unlike the training clips a clip is, beside how unlike them held-out clips were."""

from collections.abc import Sequence

import numpy as np

from dancerec.classifiers.distances import squared_distances
from dancerec.classifiers.scaling import fit_scaling, standardised
from dancerec.corpus.folds import Fold
from dancerec.features.base import Arrays

UNFAMILIAR_FROM = (
    2.25  # the novelty of the held-out clip at `_FAR_PERCENTILE`. A typical one's is 0
)
_FAR_PERCENTILE = 93
_NEIGHBOURS = 3


def fit_novelty(
    vectors: np.ndarray, landmarks: np.ndarray, folds: Sequence[Fold], copies: int = 1
) -> Arrays:
    """`landmarks` is a mask of the rows to remember. Each clip has `copies` rows, its own first."""
    nearest = []
    for learn, held in folds:
        # Scaled without the held clips, as new ones will be: with few clips that matters.
        known, asked = vectors[learn & landmarks], vectors[held & landmarks]
        if len(known) and len(asked):
            scaling = fit_scaling(known)
            nearest += [_nearest(standardised(scaling, asked), standardised(scaling, known))]
    usual, far = np.percentile(np.concatenate(nearest), [50, _FAR_PERCENTILE])
    # A few clips show little of how far apart clips can be.
    spread = max((far - usual) / UNFAMILIAR_FROM, 0.05 * usual, 1e-6) * (
        1 + 10 * copies / len(vectors)
    )
    scaling = fit_scaling(vectors[landmarks])
    known = standardised(scaling, vectors[landmarks]).astype(np.float32)
    return scaling | {"known": known, "usual": np.array([usual, spread])}


def novelty_of(state: Arrays, vectors: np.ndarray) -> np.ndarray:
    """(clips,) to be compared with `UNFAMILIAR_FROM`."""
    usual, spread = state["usual"]
    return (_nearest(standardised(state, vectors), state["known"]) - usual) / spread


def _nearest(vectors: np.ndarray, known: np.ndarray) -> np.ndarray:
    return np.sqrt(
        np.sort(squared_distances(vectors.astype(known.dtype), known))[:, :_NEIGHBOURS]
    ).mean(axis=1)
