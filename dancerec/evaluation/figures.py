"""Test clips' predictions -> the figures in metrics.json."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from dancerec.config.settings import Settings
from dancerec.corpus.clip import is_from_kinetics
from dancerec.corpus.manifest import Manifest
from dancerec.errors import DancerecError
from dancerec.evaluation import metrics
from dancerec.fusion import FUSIONS
from dancerec.inference.model import Predictor, without
from dancerec.inference.predictions import Predictions

_TRAINED_ON_KINETICS = ("xclip", "vjepa2")


def score_test_clips(predictions: Predictions) -> dict[str, Any]:
    """`test` leaves out clips that leak. If there are any, `test_as_published` has them in."""
    model, test = predictions.predictor, predictions.where(predictions.clips.is_tested)
    streams = [name for name in model.settings.streams if name in test.methods]
    if not predictions.clips.is_held_out.any():  # there are too few clips for a test
        return {"test": {}}
    if not len(test.clips):
        raise DancerecError("No test clip has the picture or sound that the model learnt from.")
    methods = [*streams, *(name for name in FUSIONS if name in test.methods)]
    figures: dict[str, Any] = {"test": _score(test, methods)}
    listed = predictions.where(predictions.clips.is_held_out)
    if len(listed.clips) > len(test.clips):
        figures["test_as_published"] = _score(listed, methods)
    if test.clips.has_windows:
        figures["test_by_recording"] = _score(test.by_recording(), methods)
    if len(streams) > 1:
        others = _score(test, map(without, streams))
        figures["test_without"] = {s: others[without(s)] for s in streams if without(s) in others}
        figures["gain"] = _gain(test, streams)
    if folds := int(test.clips.folds.max()) + 1:
        figures["cross_validation"] = {"folds": folds}
    return figures | {"unsure": _unsure(model, test)}


def compare(first: Predictions, second: Predictions) -> dict[str, Any]:
    """Two models, on the test clips that both answer for."""
    first, second = (
        own.where(
            own.clips.is_tested
            & np.isin(own.clips["row"], other.clips["row"][other.clips.is_tested])
        )
        for own, other in ((first, second), (second, first))
    )
    if not len(first.clips):
        raise DancerecError("No clip is new to both models, and has the input that both need.")
    first, second = (
        own.by_recording() if own.clips.has_windows else own for own in (first, second)
    )
    gains, groups = _right(first, "model") * 1.0 - _right(second, "model"), first.clips["group"]
    return {
        "clips": len(gains),
        "accuracies": [_right(own, "model").mean() for own in (first, second)],
        "difference": gains.mean(),
        "difference_ci95": metrics.mean_interval(gains, groups),
        "p_value": metrics.p_value(gains, groups),
    }


def seen_before(manifest: Manifest, settings: Settings) -> list[str]:
    """A caveat, if a pretrained model has been trained on the test clips."""
    streams = [name for name in settings.streams if name in _TRAINED_ON_KINETICS]
    paths = manifest["path"][manifest.is_tested]
    if not streams or 2 * sum(map(is_from_kinetics, paths)) < len(paths):
        return []
    return [
        f"These clips are named as Kinetics' are, and the model behind {' and '.join(streams)} was "
        "trained on Kinetics. The figures are too high for new videos: leave it out of --streams."
    ]


def _score(test: Predictions, methods: Iterable[str]) -> dict[str, Any]:
    figures, truth, groups = {}, test.clips["label"], test.clips["group"]
    for method in methods:
        answers, confidence = test.by(method)
        if (has := confidence > 0).any():
            figures[method] = metrics.score(truth[has], answers[has], groups[has], confidence[has])
    return figures


def _right(test: Predictions, method: str) -> np.ndarray:
    return test.by(method)[0] == test.clips["label"]


def _gain(test: Predictions, streams: Sequence[str]) -> dict[str, Any]:
    """The model against the stream that names the most clips, on the clips that this one scores."""
    best = max(streams, key=lambda stream: _right(test, stream).sum())
    if (has := test.by(best)[1] > 0).any():
        test = test.where(has)
    gains = _right(test, "model") * 1.0 - _right(test, best)
    p_value = metrics.p_value(gains, test.clips["group"])
    return {"over": best, "accuracy": gains.mean(), "p_value": p_value}


def _unsure(model: Predictor, test: Predictions) -> dict[str, Any]:
    unsure = np.array(test.reasons, object).astype(bool)
    known = np.isin(test.clips["label"].astype(str), model.classes)

    def mean(values: np.ndarray) -> float | None:
        return float(values.mean()) if len(values) else None

    return {
        "below": model.settings.fusion.unsure_below,
        "share": mean(unsure[known]),
        "accuracy_of_the_rest": mean(_right(test, "model")[known & ~unsure]),
        "accuracy": mean(_right(test, "model")[known & unsure]),
        "reasons": dict(Counter(filter(None, test.reasons))),
        "share_of_unknown_classes": mean(unsure[~known]),
    }
