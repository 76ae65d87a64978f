"""The files that a job leaves in OUT."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from dancerec import metrics, spreadsheet, storage
from dancerec.config import Settings
from dancerec.corpus.clip import Clip
from dancerec.errors import DancerecError
from dancerec.features.base import Arrays
from dancerec.model import FUSIONS, Model

Judged = Sequence[tuple[Clip, Arrays]]  # each clip with its `Judge`'s verdict


def write_failures(out: str, failures: Iterable[tuple[Clip, str]]) -> str:
    location = storage.join(out, "failures.csv")
    rows = ((clip.path, clip.start, clip.end, " ".join(why.split())) for clip, why in failures)
    spreadsheet.write(location, ("path", "start", "end", "reason"), rows)
    return location


def write_predictions(out: str, model: Model, judged: Judged) -> None:
    def row(clip: Clip, verdict: Arrays) -> tuple[object, ...]:
        best, confidence = verdict["model"].tolist()
        unsure = "true" if model.is_unsure(confidence) else "false"
        known = clip.path, clip.start, clip.end, clip.split, clip.label
        return *known, model.classes[int(best)], round(confidence, 4), unsure

    header = ("path", "start", "end", "split", "label", "predicted", "confidence", "unsure")
    spreadsheet.write(storage.join(out, "predictions.csv"), header, (row(*one) for one in judged))


def score_test_clips(model: Model, judged: Judged) -> dict[str, Any]:
    """`test` leaves out clips that leak. If there are any, `test_as_published` has them in."""

    def score(clips: Judged) -> dict[str, Any]:
        figures = {}
        for method in (*model.settings.streams, *FUSIONS):
            rows = [
                (clip.label, model.classes[int(verdict[method][0])], clip.group)
                for clip, verdict in clips
                if method in verdict
            ]
            if rows:
                figures[method] = metrics.score(*zip(*rows, strict=True))
        return figures

    test = [(clip, verdict) for clip, verdict in judged if clip.split == "test" and clip.label]
    clean = [(clip, verdict) for clip, verdict in test if not clip.leaks]
    if not clean:
        raise DancerecError("No test clip has the picture or sound that the model learnt from.")
    as_published = {"test_as_published": score(test)} if len(clean) < len(test) else {}
    return {"test": score(clean)} | as_published


def write_record(out: str, settings: Settings, figures: dict[str, Any]) -> None:
    storage.write_bytes(storage.join(out, "config.yaml"), settings.to_yaml().encode())
    storage.write_bytes(storage.join(out, "metrics.json"), json.dumps(figures, indent=2).encode())
