"""Whether an answer is sure. Its probabilities only say which class, if it is any of them."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from dancerec.media.windows import equal_pieces

DOUBT = "doubt"  # beside a clip's probabilities: (1,) a `Doubt`
SKETCH = "sketch"  # and (128,), alike for clips that the model finds alike
_MIXED_SHARE = 0.2  # of a recording, in a second dance
_LONG = 2.5  # windows: a clip that is longer is heard and seen in several places
_MOST_WINDOWS, _SHORTEST_SECONDS = 9, 8


class Doubt(IntEnum):
    NONE = 0
    UNFAMILIAR = 1
    NO_DANCE = 2
    MIXED = 3
    SHORT = 4  # far shorter than the training clips


_REASONS = {
    Doubt.UNFAMILIAR: "unfamiliar",
    Doubt.NO_DANCE: "no dance",
    Doubt.MIXED: "mixed",
    Doubt.SHORT: "unfamiliar",
}


class Answer(NamedTuple):
    probabilities: np.ndarray  # (classes,)
    doubt: int
    shares: np.ndarray | None = None  # (classes,) of the time, if it is mixed

    @classmethod
    def of(cls, arrays: dict[str, np.ndarray]) -> "Answer":
        return cls(arrays["model"], int(arrays[DOUBT][0]))


def reason_for(confidence: float, doubt: int, unsure_below: float) -> str | None:
    """Why an answer is unsure, or None. A threshold of 0 asks for every guess."""
    if doubt and unsure_below:
        return _REASONS[Doubt(doubt)]
    return "close" if confidence < unsure_below else None


def combine(probabilities: np.ndarray, doubts: np.ndarray, unsure_below: float) -> Answer:
    """A recording's answer, from (windows, classes) and (windows,)."""
    if not (dances := doubts != Doubt.NO_DANCE).any():
        return Answer(probabilities.mean(axis=0), Doubt.NO_DANCE)
    mean = probabilities[dances].mean(axis=0)
    is_sure = (doubts == Doubt.NONE) & (probabilities.max(axis=1) >= unsure_below)
    counts = np.bincount(probabilities[is_sure].argmax(axis=1), minlength=len(mean))
    if np.sort(counts)[-2] >= _MIXED_SHARE * dances.sum():
        return Answer(mean, Doubt.MIXED, counts / len(doubts))
    is_unfamiliar = np.mean(doubts[dances] != Doubt.NONE) > 0.5
    return Answer(mean, Doubt.UNFAMILIAR if is_unfamiliar else Doubt.NONE)


def is_long(seconds: float, clip_seconds: float) -> bool:
    """Beside the clips that a model has learnt from. It may then hold several dances."""
    return seconds >= _LONG * max(clip_seconds, _SHORTEST_SECONDS) - 0.3  # off the round lengths


def sample_windows(start: float, end: float, clip_seconds: float) -> np.ndarray:
    """(windows, 2) from across a long stretch."""
    edges = equal_pieces(start, end, max(clip_seconds, _SHORTEST_SECONDS))
    count = min(pieces := len(edges) - 1, _MOST_WINDOWS)
    chosen = (np.arange(count) * 2 + 1) * pieces // (2 * count)
    return np.column_stack([edges[chosen], edges[chosen + 1]])
