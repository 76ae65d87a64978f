"""The vectors of any set of streams -> probabilities.

Scores are (clips, streams, classes) logits. A stream that a clip has no input for is all NaN.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from dancerec import partition
from dancerec.config import Settings
from dancerec.fusion.svm import Candidate, Svm, cross_validate, draw_candidates

log = logging.getLogger(__name__)

Search = Callable[[Callable[[Candidate], float], Sequence[Candidate]], list[float]]


@dataclass(frozen=True)
class Fusion:
    method: str  # which of `probabilities` the model answers with
    stream_weights: np.ndarray
    svm: Svm

    def probabilities(self, scores: np.ndarray) -> dict[str, np.ndarray]:
        """(clips, classes) by each way of fusing, and by the chosen one as `model`."""
        weighted = softmax(self.stream_weights @ _evidence(scores), axis=1)
        # The SVM may never have seen a stream missing, but weighing works with any that are left.
        complete = _present(scores).all(axis=1, keepdims=True)
        fused = {
            "average": np.nanmean(softmax(scores.astype(float), axis=2), axis=1),
            "weighted": weighted,
            "svm": np.where(complete, self.svm.probabilities(_vectors(scores)), weighted),
        }
        return fused | {"model": fused[self.method]}


def fit_fusion(
    scores: np.ndarray, labels: np.ndarray, groups: np.ndarray, settings: Settings, search: Search
) -> tuple[Fusion, dict[str, Any]]:
    """The fusion of training clips' scores, and a summary of the search."""
    folds = partition.folds(labels, groups, settings.search.folds, seed=settings.seed)
    fold_count = int(folds.max()) + 1
    if fold_count < settings.search.folds:
        log.info(
            "The training clips have too few groups for %d folds; using %d",
            settings.search.folds,
            fold_count,
        )
    vectors, classes = _vectors(scores), scores.shape[2]
    candidates = draw_candidates(settings.search.candidates, settings.seed)
    accuracies = search(partial(_accuracy, vectors, labels, folds), candidates)
    best = candidates[int(np.argmax(accuracies))]
    svm = Svm.fit(best, vectors, labels, folds, classes)
    weights = _fit_weights(scores, labels)

    method = settings.fusion.method
    if method == "auto":
        svm_right = cross_validate(best, vectors, labels, folds) == labels
        gains = svm_right * 1.0 - ((weights @ _evidence(scores)).argmax(axis=1) == labels)
        # The best of hundreds of candidates wins by luck too, so it must win clearly.
        method = "svm" if gains.mean() > 2 * gains.std() / len(gains) ** 0.5 else "weighted"
    summary = {"candidates": len(candidates), "folds": fold_count, "best": best._asdict()}
    return Fusion(method, weights, svm), summary | {"accuracy": max(accuracies)}


def _present(scores: np.ndarray) -> np.ndarray:
    return ~np.isnan(scores[:, :, 0])


def _evidence(scores: np.ndarray) -> np.ndarray:
    """Logits about their mean, so that a missing stream's zeros favour no class."""
    return np.nan_to_num(scores - scores.mean(axis=2, keepdims=True)).astype(float)


def _vectors(scores: np.ndarray) -> np.ndarray:
    return np.hstack([_evidence(scores).reshape(len(scores), -1), ~_present(scores)])


def _accuracy(
    vectors: np.ndarray, labels: np.ndarray, folds: np.ndarray, candidate: Candidate
) -> float:
    return float(np.mean(cross_validate(candidate, vectors, labels, folds) == labels))


def _fit_weights(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """How far to trust each stream: the weights under which the labels are most likely."""
    evidence = _evidence(scores)
    doubt = 1 / (len(labels) + 2)  # keeps weights finite when every clip is right

    def loss(weights: np.ndarray) -> float:
        logs = log_softmax(weights @ evidence, axis=1)
        return -(1 - doubt) * logs[np.arange(len(labels)), labels].mean() - doubt * logs.mean()

    # Never quite zero, since a stream may be all that some clip has.
    return minimize(loss, np.ones(scores.shape[1]), bounds=[(0.01, 100)] * scores.shape[1]).x
