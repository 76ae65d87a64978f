"""The scores of any set of streams -> probabilities.

Scores are (clips, streams, classes) logits. A stream that a clip has no input for is all NaN.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import softmax

from dancerec.classifiers.calibration import is_learnable
from dancerec.classifiers.novelty import UNFAMILIAR_FROM
from dancerec.classifiers.svm import Candidate, Svm, cross_validate
from dancerec.config.settings import Settings
from dancerec.corpus.folds import Fold
from dancerec.fusion.search import Search, calibration_folds, search_svms
from dancerec.fusion.weighted import WeightedFusion, centred, present

log = logging.getLogger(__name__)

FUSIONS = ("average", "weighted", "svm", "model")


@dataclass(frozen=True)
class Fusion:
    method: str  # which of `probabilities` the model answers with
    weighted: WeightedFusion
    svm: Svm
    skills: np.ndarray  # (streams,) 0 at chance, 1 if never wrong

    def probabilities(self, scores: np.ndarray) -> dict[str, np.ndarray]:
        """(clips, classes) by each way of fusing, and by the chosen one as `model`."""
        weighted = self.weighted.probabilities(scores)
        # The SVM may never have seen a stream missing. The weighted sum works with any subset.
        complete = present(scores).all(axis=1, keepdims=True)
        by_svm = np.exp(self.svm.log_probabilities(vectors(scores))) if complete.any() else weighted
        fused = {
            "average": np.nanmean(softmax(scores.astype(float), axis=2), axis=1),
            "weighted": weighted,
            "svm": np.where(complete, by_svm, weighted),
        }
        return fused | {"model": fused[self.method]}

    def is_unfamiliar(
        self, scores: np.ndarray, novelty: np.ndarray, hears: np.ndarray
    ) -> np.ndarray:
        """New music does not make a clip so if the music never told the dance.

        `novelty` is (clips, streams), NaN for a stream that does not measure it, and `hears` marks
        the streams of sound.
        """
        skills = self.skills**2 * present(scores)
        votes = (skills[:, None] * (hears[:, None] == hears)).max(axis=2)  # the best of its kind
        weighed = np.nan_to_num(novelty) * votes / (votes.max(axis=1, keepdims=True) + 1e-9)
        return weighed.max(axis=1) > UNFAMILIAR_FROM


def vectors(scores: np.ndarray) -> np.ndarray:
    return np.hstack([centred(scores).reshape(len(scores), -1), ~present(scores)])


def fit_fusion(
    scores: np.ndarray,
    labels: np.ndarray,
    folds: Sequence[Fold],
    settings: Settings,
    search: Search,
) -> tuple[Fusion, dict[str, Any]]:
    """The fusion of training clips' held-out scores, and a summary of the search."""
    if len(folds) < settings.search.folds:
        log.info(
            "The training clips have too few groups for %d folds; using %d",
            settings.search.folds,
            len(folds),
        )
    inputs, classes = vectors(scores), scores.shape[2]
    tried = search_svms(inputs, labels, folds, settings.search, settings.seed, search)
    best = max(tried, key=lambda candidate: tried[candidate] or 0)
    calibrating = calibration_folds(labels, folds, settings.search)
    svm, _ = Svm.fit(best, inputs, labels, calibrating, classes)
    learnable = is_learnable(labels, folds)
    weighted = WeightedFusion.fit(scores, labels, learnable)

    method = settings.fusion.method
    if method == "auto":
        right = weighted.probabilities(scores).argmax(axis=1) == labels
        leads = (tried[best] or 0) > right.mean()
        wins = leads and _is_clearly_better(best, inputs, labels, folds, right)
        method = "svm" if wins else "weighted"
    summary = {
        "candidates": len(tried),
        "folds": len(folds),
        "best": best._asdict(),
        "accuracy": tried[best],
        "tried": [c._asdict() | {"accuracy": a} for c, a in tried.items() if a is not None],
    }
    return Fusion(
        method,
        weighted,
        svm,
        _skills(scores, labels) if learnable.any() else np.ones(scores.shape[1]),
    ), summary


def _is_clearly_better(
    svm: Candidate,
    inputs: np.ndarray,
    labels: np.ndarray,
    folds: Sequence[Fold],
    rival_right: np.ndarray,
) -> bool:
    right = cross_validate(svm.C, svm.similarity(inputs, inputs), labels, folds) == labels
    gains = right * 1.0 - rival_right
    # Luck alone puts the best of hundreds of candidates about two standard errors ahead.
    return bool(gains.mean() > 3 * gains.std() / len(gains) ** 0.5)


def _skills(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    has = present(scores)
    right = (centred(scores).argmax(axis=2) == labels[:, None]) & has
    weight = 1 / np.bincount(labels)[labels]
    balanced, chance = weight @ right / np.maximum(weight @ has, 1e-9), 1 / len(np.unique(labels))
    return np.maximum(balanced - chance, 0) / (1 - chance)
