"""A saved model, usable without Ray."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from dancerec import hardware, storage, zero_shot
from dancerec.config import WindowSettings
from dancerec.corpus.clip import MISSING
from dancerec.errors import ClipError, DancerecError, UsageError
from dancerec.features.base import Arrays
from dancerec.features.extractor import Extractor
from dancerec.hashing import fingerprint
from dancerec.media.source import Source
from dancerec.media.windows import cut
from dancerec.model import Model, Predictor, no_input
from dancerec.segments import Glimpse, Segment, merge

log = logging.getLogger(__name__)

Location = str | os.PathLike[str]


@dataclass(frozen=True)
class Prediction:
    label: str
    probabilities: dict[str, float]  # the most likely first
    unsure: bool

    @property
    def confidence(self) -> float:
        return self.probabilities[self.label]


class Recognizer:
    """Names the dance in a file: `Recognizer.load("out/model").predict("clip.mp4").label`.

    Its methods raise `ClipError` if a file cannot be read or has nothing that the model reads.
    """

    def __init__(self, predictor: Predictor, *, device: str | None = None) -> None:
        device = device or hardware.default_device()
        self._predictor = predictor
        self._predictor.use(device)
        self._extractor = Extractor(
            predictor.features,
            device=device,
            timeout_seconds=predictor.settings.resources.decode_timeout_seconds,
        )

    @classmethod
    def load(
        cls,
        location: Location,
        *,
        device: str | None = None,
        labels: Sequence[str] | None = None,
        unsure_below: float | None = None,
    ) -> "Recognizer":
        """Opens a local or `s3://` model, or `zero-shot`, which chooses among `labels`.

        It runs on a GPU if there is one, or on `device`.
        """
        return cls(open_predictor(os.fspath(location), labels, unsure_below), device=device)

    @property
    def classes(self) -> list[str]:
        return list(self._predictor.classes)

    def predict(
        self,
        path: Location,
        *,
        start_seconds: float | None = None,
        end_seconds: float | None = None,
    ) -> Prediction:
        source, windows = (
            source_at(path, start_seconds, end_seconds),
            self._predictor.settings.windows,
        )
        rows = [p for *_, p in self._glimpses(source, windows) if p is not None]
        probabilities = zip(self.classes, np.mean(rows, axis=0).tolist(), strict=True)
        ranked = dict(sorted(probabilities, key=lambda pair: -pair[1]))
        label = next(iter(ranked))
        return Prediction(label, ranked, self._predictor.is_unsure(ranked[label]))

    def timeline(
        self,
        path: Location | Source,
        *,
        window_seconds: float | None = None,
        step_seconds: float | None = None,
        on_progress: Callable[[float], object] = lambda seconds: None,
    ) -> Iterator[Segment]:
        """The dances of a long recording, as they are found. Where it is unsure there is a gap."""
        windows = sliding(self._predictor, window_seconds, step_seconds)
        source = path if isinstance(path, Source) else source_at(path)

        def glimpses() -> Iterator[Glimpse]:
            for glimpse in self._glimpses(source, windows):
                on_progress(glimpse.end)
                yield glimpse

        threshold = self._predictor.settings.fusion.unsure_below
        return merge(glimpses(), self.classes, threshold, min((windows.length or 0) / 2, 2))

    def duration(self, path: Location) -> float:
        """In seconds."""
        return self._extractor.contents(source_at(path)).seconds

    def _glimpses(self, source: Source, windows: WindowSettings) -> Iterator[Glimpse]:
        contents = self._extractor.contents(source)
        start, end = contents.stretch(source)
        if windows.length:
            spans = cut(contents, start, end, windows)
            extractions = self._extractor.sweep(source, spans)
        else:
            spans, extractions = np.array([[start, end]]), iter([self._extractor.extract(source)])
        # Each window speaks for the time that is nearer to its middle than to another's.
        middles = spans.mean(axis=1)
        edges = [start, *((middles[1:] + middles[:-1]) / 2).tolist(), end]
        answered, damage = False, None
        for (begins, ends), extraction in zip(pairwise(edges), extractions, strict=True):
            if isinstance(extraction, ClipError):
                if damage is None:
                    log.warning("%s %s. Damaged windows are skipped.", source.location, extraction)
                answer, damage = None, extraction
            else:
                [answer] = self._predictor.probabilities([extraction.features])
            answered |= answer is not None
            yield Glimpse(begins, ends, answer["model"] if answer else None)
        if not answered:
            raise damage or ClipError(no_input(self._predictor.settings))


class Segmenter:
    """`Recognizer.timeline` for a cluster's workers, with the segments packed in an array."""

    def __init__(
        self, predictor: Predictor, window_seconds: float | None, step_seconds: float | None
    ) -> None:
        self.predictor = predictor
        windows = sliding(predictor, window_seconds, step_seconds).model_dump()
        threshold = predictor.settings.fusion.unsure_below
        self.identity = fingerprint("segments", predictor.identity, windows, threshold)
        self._options: dict[str, Any] = {
            "window_seconds": window_seconds,
            "step_seconds": step_seconds,
        }
        self._recognizer: Recognizer | None = None

    def __call__(self, source: Source, device: str) -> Arrays:
        self._recognizer = self._recognizer or Recognizer(self.predictor, device=device)
        rows = [
            (one.start, one.end, self.predictor.classes.index(one.label), one.confidence)
            for one in self._recognizer.timeline(source, **self._options)
        ]
        return {"segments": np.reshape(rows, (-1, 4))}

    def unpack(self, result: Arrays) -> list[Segment]:
        rows, classes = result["segments"].tolist(), self.predictor.classes
        return [Segment(start, end, classes[int(label)], p) for start, end, label, p in rows]


def open_predictor(
    location: str, labels: Sequence[str] | None = None, unsure_below: float | None = None
) -> Predictor:
    if location != zero_shot.NAME and labels is not None:
        raise UsageError("Labels go with zero-shot. A trained model has classes of its own.")
    is_zero_shot = location == zero_shot.NAME
    predictor = zero_shot.ZeroShot.of(labels) if is_zero_shot else Model.load(location)
    if unsure_below is not None:
        predictor.settings = predictor.settings.changed({"fusion.unsure_below": unsure_below})
    return predictor


def sliding(
    predictor: Predictor, window_seconds: float | None, step_seconds: float | None
) -> WindowSettings:
    if window_seconds is None:
        window_seconds = min(max(predictor.clip_seconds, 2), 8)
    if step_seconds is None:
        step_seconds = min(window_seconds / 3, 1)
    if not (0.5 <= window_seconds <= 60 and window_seconds / 60 <= step_seconds <= window_seconds):
        raise UsageError(
            "A window lasts 0.5 to 60 s, and a step from a sixtieth of it to all of it, "
            f"not {window_seconds:g} and {step_seconds:g} s."
        )
    return WindowSettings(length=window_seconds, overlap=window_seconds - step_seconds)


def source_at(path: Location, start: float | None = None, end: float | None = None) -> Source:
    try:
        location = storage.absolute(os.fspath(path))
        file = storage.stat(location)
    except DancerecError as error:
        raise ClipError(str(error)) from None
    if file is None:
        is_folder = storage.is_folder(location)
        raise ClipError("is a folder: use `dancerec label`" if is_folder else MISSING)
    return Source(file, start, end)
