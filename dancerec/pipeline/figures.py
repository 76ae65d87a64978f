"""Test clips' verdicts -> the figures in metrics.json."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from dancerec import metrics
from dancerec.errors import DancerecError
from dancerec.fusion import FUSIONS
from dancerec.model import Model, without
from dancerec.verdicts import Judged, by_recording


def tested(judged: Judged) -> Judged:
    return [(clip, verdict) for clip, verdict in judged if clip.is_tested]


def score_test_clips(model: Model, judged: Judged) -> dict[str, Any]:
    """`test` leaves out clips that leak. If there are any, `test_as_published` has them in."""
    streams, clean = model.settings.streams, tested(judged)
    if not clean:
        raise DancerecError("No test clip has the picture or sound that the model learnt from.")
    methods = [*streams, *FUSIONS]
    figures: dict[str, Any] = {"test": _score(clean, methods)}
    listed = [(clip, verdict) for clip, verdict in judged if clip.split == "test" and clip.label]
    if len(listed) > len(clean):
        figures["test_as_published"] = _score(listed, methods)
    if clean[0][0].whole:
        figures["test_by_recording"] = _score(by_recording(clean), methods)
    if len(streams) > 1:
        others = _score(clean, map(without, streams))
        figures["test_without"] = {s: others[without(s)] for s in streams if without(s) in others}
        figures["gain"] = _gain(clean, streams)
    return figures | {"unsure": _unsure(model, clean)}


def _score(judged: Judged, methods: Iterable[str]) -> dict[str, Any]:
    figures = {}
    for method in methods:
        answers = ((clip, verdict.by(method)) for clip, verdict in judged)
        if rows := [(c.label, answer[0], c.group, answer[1]) for c, answer in answers if answer]:
            figures[method] = metrics.score(*zip(*rows, strict=True))
    return figures


def _right(judged: Judged, method: str) -> np.ndarray:
    return np.array([(verdict.by(method) or [None])[0] == clip.label for clip, verdict in judged])


def _gain(judged: Judged, streams: Sequence[str]) -> dict[str, Any]:
    """The model against the stream that names the most clips, on the clips that this one judges."""
    best = max(streams, key=lambda stream: _right(judged, stream).sum())
    judged = [(clip, verdict) for clip, verdict in judged if verdict.by(best)] or judged
    gains = _right(judged, "model") * 1.0 - _right(judged, best)
    groups = [clip.group for clip, _ in judged]
    return {"over": best, "accuracy": gains.mean(), "p_value": metrics.p_value(gains, groups)}


def _unsure(model: Model, judged: Judged) -> dict[str, Any]:
    unsure = np.array([model.is_unsure(verdict.answer[1]) for _, verdict in judged])
    known = np.isin([clip.label or "" for clip, _ in judged], model.classes)

    def mean(values: np.ndarray) -> float | None:
        return float(values.mean()) if len(values) else None

    return {
        "below": model.settings.fusion.unsure_below,
        "share": mean(unsure[known]),
        "accuracy_of_the_rest": mean(_right(judged, "model")[known & ~unsure]),
        "share_of_unknown_classes": mean(unsure[~known]),
    }
