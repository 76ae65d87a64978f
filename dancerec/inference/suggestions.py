"""Which clips to label next, and which labels to look at again.

Each choice is the clip whose label would most reduce a Gaussian process's variance over all of
them, times the model's doubt about it. So a clip that is like an earlier choice gains little.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dancerec.classifiers.distances import squared_distances
from dancerec.corpus.manifest import Manifest
from dancerec.inference.answers import Doubt
from dancerec.inference.predictions import Predictions

COUNT = 50
_CANDIDATES = 1000  # of the most doubtful, and as many again at random
_UNFAMILIAR_DOUBT = 0.9
_NOISE = 0.05


class Suggestion(NamedTuple):
    path: str
    start: float | None
    end: float | None
    guess: str | None = None
    why: str = "typical"


class Suspect(NamedTuple):
    path: str
    start: float | None
    end: float | None
    label: str | None
    guess: str
    belief: float  # the probability of its label, by streams that had not learnt from it


class Advice(NamedTuple):
    to_label: list[Suggestion]
    suspects: list[Suspect]


def suspects(clips: Manifest, held_out: np.ndarray, classes: Sequence[str]) -> list[Suspect]:
    """Training clips, with those whose labels are likeliest to be wrong first."""
    numbers = {label: number for number, label in enumerate(classes)}
    found = (
        Suspect(
            row.path,
            row.start,
            row.end,
            row.label,
            classes[own.argmax()],
            float(f"{own[numbers[str(row.label)]]:.3g}"),
        )
        for row, own in zip(clips, held_out, strict=True)
    )
    return sorted(found, key=lambda one: one.belief)


def suggest(predictions: Predictions) -> list[Suggestion]:
    if not len(predictions.clips):
        return []
    own = predictions.where(predictions.doubts != Doubt.NO_DANCE)
    own = own.where(candidates(_doubts(own)))
    rows, guesses, reasons = list(own.clips), own.by("model")[0], own.reasons
    return [
        Suggestion(rows[n].path, rows[n].start, rows[n].end, guesses[n], reasons[n] or "typical")
        for n in choose(own.clips, own.sketches, _doubts(own))
    ]


def candidates(doubts: np.ndarray) -> np.ndarray:
    """A mask of those that are worth comparing with each other."""
    chosen = np.random.default_rng(0).permutation(len(doubts)) < _CANDIDATES
    chosen[np.argsort(-doubts, kind="stable")[:_CANDIDATES]] = True
    return chosen


def choose(clips: Manifest, vectors: np.ndarray, doubts: np.ndarray) -> Sequence[int]:
    """Positions, the most useful first. No two overlap."""
    if not len(clips):
        return []
    distances = squared_distances(vectors.astype(float), vectors.astype(float))
    covariance = np.exp(-3 * distances / max(np.median(distances), 1e-9))
    paths = clips["path"]
    starts = np.nan_to_num(clips["start"])
    ends = np.nan_to_num(clips["end"], nan=np.inf)
    weights, chosen = doubts**4 + 1e-12, list[int]()
    while len(chosen) < COUNT and weights.any():
        variances = covariance.diagonal() + _NOISE
        best = int(np.argmax(weights * np.einsum("ij,ij->i", covariance, covariance) / variances))
        covariance -= np.outer(covariance[best], covariance[best] / variances[best])
        weights[(paths == paths[best]) & (starts < ends[best]) & (ends > starts[best])] = 0
        chosen.append(best)
    return chosen


def _doubts(predictions: Predictions) -> np.ndarray:
    """From 0 to 1, by how narrowly the best class leads."""
    best, second = predictions.top[:, predictions.methods.index("model"), 1, :2].astype(float).T
    is_strange = np.isin(predictions.doubts, [Doubt.UNFAMILIAR, Doubt.MIXED])
    return np.maximum(1 - (best - second), _UNFAMILIAR_DOUBT * is_strange)
