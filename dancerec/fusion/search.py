"""The paper's random search for the SVM that fuses the streams."""

import logging
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from dancerec.classifiers.svm import Candidate, cross_validate
from dancerec.config.settings import SearchSettings
from dancerec.corpus.folds import Fold

log = logging.getLogger(__name__)

# A title, a function and its trials -> the function's result for each.
Search = Callable[[str, Callable[[Any], Any], Sequence[Any]], list[Any]]

_CANDIDATES_PER_TRIAL = 25  # starting a trial costs more than scoring a candidate
# Successive halving: all candidates run this share of the folds, and this share of them goes on.
_FIRST_ROUND_SHARE = 0.2
_MANY_CLASSES = 50


def draw_candidates(count: int, seed: int) -> list[Candidate]:
    """Table 1 of the paper. Its ranges span decades, so they are drawn on a log scale."""
    rng = np.random.default_rng(seed)
    kernels = rng.choice(["rbf", "linear", "poly"], count).tolist()
    costs, gammas = (10 ** rng.uniform((-2, -3), (1, 1), (count, 2))).T.tolist()
    return [
        Candidate(kernel, cost, None if kernel == "linear" else gamma)
        for kernel, cost, gamma in zip(kernels, costs, gammas, strict=True)
    ]


def calibration_folds(
    labels: np.ndarray, folds: Sequence[Fold], settings: SearchSettings
) -> Sequence[Fold]:
    """Those on which the winner's sharpness is set. With many classes each one is costly."""
    return _first_round(folds) if _is_shortened(labels, settings) else folds


def search_svms(
    vectors: np.ndarray,
    labels: np.ndarray,
    folds: Sequence[Fold],
    settings: SearchSettings,
    seed: int,
    search: Search,
) -> dict[Candidate, float | None]:
    """Each candidate's cross-validated accuracy; None if it was dropped early."""
    count, classes = settings.candidates, len(np.unique(labels))
    if _is_shortened(labels, settings):
        # An SVM is fitted for each pair of classes, so this keeps the cost about level.
        count = min(count, max(round(count * (_MANY_CLASSES / classes) ** 2), 5))
        log.info("With %d classes, the search tries %d SVMs", classes, count)
    candidates = draw_candidates(count, seed)
    firsts = range(0, count, _CANDIDATES_PER_TRIAL)
    trials = [candidates[first:][:_CANDIDATES_PER_TRIAL] for first in firsts]
    evaluate = partial(_accuracies, vectors, labels, folds, halving=settings.race)
    results = search(f"Searching {count} SVMs", evaluate, trials)
    return dict(zip(candidates, (score for scores in results for score in scores), strict=True))


def _accuracies(
    vectors: np.ndarray,
    labels: np.ndarray,
    folds: Sequence[Fold],
    candidates: Sequence[Candidate],
    *,
    halving: bool,
) -> list[float | None]:
    def hits(candidate: Candidate, some: Sequence[Fold]) -> int:
        gram = candidate.similarity(vectors, vectors)
        return int(np.sum(cross_validate(candidate.C, gram, labels, some) == labels))

    if not halving:
        return [hits(candidate, folds) / len(labels) for candidate in candidates]
    first = _first_round(folds)
    early = {candidate: hits(candidate, first) for candidate in candidates}
    leaders = sorted(early, key=lambda c: -early[c])[: math.ceil(_FIRST_ROUND_SHARE * len(early))]
    return [
        (early[c] + hits(c, folds[len(first) :])) / len(labels) if c in leaders else None
        for c in candidates
    ]


def _first_round(folds: Sequence[Fold]) -> Sequence[Fold]:
    return folds[: math.ceil(_FIRST_ROUND_SHARE * len(folds))]


def _is_shortened(labels: np.ndarray, settings: SearchSettings) -> bool:
    return settings.race and len(np.unique(labels)) > _MANY_CLASSES
