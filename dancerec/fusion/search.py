"""The paper's random search for the SVM that fuses the streams."""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from dancerec.classifiers.svm import Candidate, cross_validate
from dancerec.config.settings import SearchSettings
from dancerec.corpus.folds import Fold, stratified_sample

log = logging.getLogger(__name__)

# A title, a function and its trials -> the function's result for each.
Search = Callable[[str, Callable[[Any], Any], Sequence[Any]], list[Any]]

_CANDIDATES_PER_TRIAL = 25  # starting a trial costs more than scoring a candidate
# Successive halving: this share of the candidates goes on from each round, and the second round has
# this share of the folds.
_SHARE = 0.2
_FIRST_ROUND_CLIPS = 250  # that it learns from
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
    size = round(_CANDIDATES_PER_TRIAL / _SHARE) if settings.race else _CANDIDATES_PER_TRIAL
    trials = [candidates[first:][:size] for first in range(0, count, size)]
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
    def hits(some: Sequence[Candidate], on: Sequence[Fold]) -> dict[Candidate, int]:
        found = {}
        for one in some:
            predicted = cross_validate(one.C, one.of_products(products), labels, on)
            found[one] = int(np.sum(predicted == labels))
        return found

    def leaders(scores: Mapping[Candidate, float]) -> list[Candidate]:
        return sorted(scores, key=lambda c: -scores[c])[: max(math.ceil(_SHARE * len(scores)), 3)]

    products, left = vectors @ vectors.T, list(candidates)
    if not halving:
        return [count / len(labels) for count in hits(left, folds).values()]
    if len(left) > _CANDIDATES_PER_TRIAL:
        left = leaders(_on_few_clips(left, products, labels, folds))
    early = hits(left, first := _first_round(folds))
    late = hits(leaders(early), folds[len(first) :])
    return [(early[c] + late[c]) / len(labels) if c in late else None for c in candidates]


def _on_few_clips(
    candidates: Sequence[Candidate], products: np.ndarray, labels: np.ndarray, folds: Sequence[Fold]
) -> dict[Candidate, float]:
    """Accuracies from one small fit each, which are enough to tell the hopeless."""
    is_held = np.any([held for _, held in folds[::2]], axis=0)
    most = max(_FIRST_ROUND_CLIPS, 8 * len(np.unique(labels)))
    chosen = stratified_sample(labels, 2 * most, 0)
    fold, labels = Fold(~is_held[chosen], is_held[chosen]), labels[chosen]
    products = products[chosen][:, chosen]
    # A smaller fit needs a larger C to be held back as much.
    scale = folds[0].learn.sum() / max(fold.learn.sum(), 1)
    return {
        one: np.mean(
            cross_validate(scale * one.C, one.of_products(products), labels, [fold]) == labels
        )
        for one in candidates
    }


def _first_round(folds: Sequence[Fold]) -> Sequence[Fold]:
    return folds[: math.ceil(_SHARE * len(folds))]


def _is_shortened(labels: np.ndarray, settings: SearchSettings) -> bool:
    return settings.race and len(np.unique(labels)) > _MANY_CLASSES
