"""A model's answers for sliding windows -> stretches of one dance each."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import chain, groupby, pairwise
from typing import NamedTuple

import numpy as np

from dancerec.config.settings import WindowSettings
from dancerec.errors import UsageError
from dancerec.inference.answers import Answer, Doubt
from dancerec.inference.model import Predictor


class WindowScore(NamedTuple):
    start: float
    end: float
    probabilities: np.ndarray | None  # None where there is nothing familiar to score


@dataclass(frozen=True)
class Segment:
    start: float  # seconds
    end: float
    label: str
    confidence: float
    dancer: int | None = None  # from 1, if each was answered for apart

    def to_json(self) -> dict[str, float | str]:
        times = {"start": round(self.start, 2), "end": round(self.end, 2)}
        whose = {"dancer": self.dancer} if self.dancer else {}
        return {**whose, **times, "label": self.label, "confidence": round(self.confidence, 4)}


def sliding(
    predictor: Predictor, window_seconds: float | None, step_seconds: float | None
) -> WindowSettings:
    """The windows of a timeline. By default they are as long as the shorter training clips."""
    window = min(max(predictor.clip_seconds, 2), 8) if window_seconds is None else window_seconds
    step = min(window / 3, 1) if step_seconds is None else step_seconds
    if not 0.5 <= window <= 60:
        raise UsageError(f"--window must be between 0.5 and 60 s, not {window:g} s.")
    if step > window:
        raise UsageError(f"--step ({step:g} s) must not exceed --window ({window:g} s).")
    if not step >= window / 60:
        raise UsageError(
            f"--step ({step:g} s) must be at least {window / 60:.2g} s for this window."
        )
    return WindowSettings(length=window, overlap=window - step)


def find_segments(
    predictor: Predictor,
    windows: WindowSettings,
    spans: np.ndarray,
    stretch: Sequence[float],
    answers: Iterable[Answer | None],
) -> Iterator[Segment]:
    """The segments of a stretch, from the answers for its (windows, 2) `spans`."""
    # Each window speaks for the time that is nearer to its middle than to another's.
    middles = spans.mean(axis=1)
    edges = [stretch[0], *((middles[1:] + middles[:-1]) / 2).tolist(), stretch[1]]
    threshold = predictor.settings.fusion.unsure_below
    # Short windows are what the user has asked for.
    gaps = (Doubt.UNFAMILIAR, Doubt.NO_DANCE) if threshold else ()
    rows = (one.probabilities if one and one.doubt not in gaps else None for one in answers)
    scores = (WindowScore(*at, row) for at, row in zip(pairwise(edges), rows, strict=True))
    return merge(scores, predictor.classes, threshold, min((windows.length or 0) / 2, 2))


def merge(
    scores: Iterable[WindowScore], classes: Sequence[str], unsure_below: float, min_seconds: float
) -> Iterator[Segment]:
    """Segments and gaps that are shorter than `min_seconds` are ignored.

    It holds one segment at a time, so a recording may be any length.
    """

    def continues(segment: Segment, run: Segment) -> bool:
        return run.label == segment.label and run.start - segment.end <= min_seconds

    def sure_class(score: WindowScore) -> int | None:
        best = score.probabilities
        return None if best is None or best.max() < unsure_below else int(best.argmax())

    runs = (
        _run(classes[n], n, run)
        for n, run in groupby(_smoothed(scores, min_seconds), sure_class)
        if n is not None
    )
    current: Segment | None = None
    candidate: Segment | None = None  # takes over once it has lasted long enough
    for run in runs:
        if current and continues(current, run):
            current, candidate = _joined(current, run), None
            continue
        candidate = _joined(candidate, run) if candidate and continues(candidate, run) else run
        if candidate.end - candidate.start >= min_seconds:
            if current:
                yield current
            current, candidate = candidate, None
    if current:
        yield current


def _smoothed(scores: Iterable[WindowScore], min_seconds: float) -> Iterator[WindowScore]:
    """A brief score takes half of its probabilities from those on either side."""
    padded = chain([None], scores, [None])
    for (before, own), (_, after) in pairwise(pairwise(padded)):
        assert own
        sides = [own, own, *(side for side in (before, after) if side)]
        rows = [side.probabilities for side in sides if side.probabilities is not None]
        is_brief = own.end - own.start < min_seconds and own.probabilities is not None
        yield own._replace(probabilities=np.mean(rows, axis=0)) if is_brief else own


def _run(label: str, number: int, scores: Iterable[WindowScore]) -> Segment:
    parts = (Segment(start, end, label, float(p[number])) for start, end, p in scores)  # type: ignore[index]
    return reduce(_joined, parts)


def _joined(a: Segment, b: Segment) -> Segment:
    lengths = a.end - a.start, b.end - b.start
    confidence = np.average([a.confidence, b.confidence], weights=lengths)
    return Segment(a.start, b.end, a.label, float(confidence))
