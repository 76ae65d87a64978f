"""A model's answers for sliding windows -> stretches of one dance each."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import chain, groupby, pairwise
from typing import NamedTuple

import numpy as np


class Glimpse(NamedTuple):
    start: float
    end: float
    probabilities: np.ndarray | None  # None where there is no picture or sound to judge


@dataclass(frozen=True)
class Segment:
    start: float  # seconds
    end: float
    label: str
    confidence: float

    def to_json(self) -> dict[str, float | str]:
        times = {"start": round(self.start, 2), "end": round(self.end, 2)}
        return {**times, "label": self.label, "confidence": round(self.confidence, 4)}


def merge(
    glimpses: Iterable[Glimpse], classes: Sequence[str], unsure_below: float, flicker_seconds: float
) -> Iterator[Segment]:
    """What is briefer than `flicker_seconds` is neither a dance nor a break in one.

    It holds one segment at a time, so a recording may be any length.
    """

    def continues(segment: Segment, run: Segment) -> bool:
        return run.label == segment.label and run.start - segment.end <= flicker_seconds

    def verdict(glimpse: Glimpse) -> int | None:
        best = glimpse.probabilities
        return None if best is None or best.max() < unsure_below else int(best.argmax())

    runs = (
        _run(classes[n], n, run)
        for n, run in groupby(_smoothed(glimpses, flicker_seconds), verdict)
        if n is not None
    )
    current: Segment | None = None
    rival: Segment | None = None  # takes over once it has lasted long enough
    for run in runs:
        if current and continues(current, run):
            current, rival = _joined(current, run), None
            continue
        rival = _joined(rival, run) if rival and continues(rival, run) else run
        if rival.end - rival.start >= flicker_seconds:
            if current:
                yield current
            current, rival = rival, None
    if current:
        yield current


def _smoothed(glimpses: Iterable[Glimpse], flicker_seconds: float) -> Iterator[Glimpse]:
    """A brief glimpse takes half of its probabilities from those on either side."""
    padded = chain([None], glimpses, [None])
    for (before, own), (_, after) in pairwise(pairwise(padded)):
        assert own
        sides = [own, own, *(side for side in (before, after) if side)]
        rows = [side.probabilities for side in sides if side.probabilities is not None]
        is_brief = own.end - own.start < flicker_seconds and own.probabilities is not None
        yield own._replace(probabilities=np.mean(rows, axis=0)) if is_brief else own


def _run(label: str, number: int, glimpses: Iterable[Glimpse]) -> Segment:
    parts = (Segment(start, end, label, float(p[number])) for start, end, p in glimpses)  # type: ignore[index]
    return reduce(_joined, parts)


def _joined(a: Segment, b: Segment) -> Segment:
    lengths = a.end - a.start, b.end - b.start
    confidence = np.average([a.confidence, b.confidence], weights=lengths)
    return Segment(a.start, b.end, a.label, float(confidence))
