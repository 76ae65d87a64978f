"""A saved model, usable without Ray."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from dancerec import storage
from dancerec.config.settings import WindowSettings
from dancerec.corpus.clip import NO_SUCH_FILE
from dancerec.corpus.folders import sound_beside
from dancerec.errors import ClipError, DancerecError, UsageError
from dancerec.features.base import Arrays
from dancerec.features.extractor import Extraction, Extractor, clips_per_batch
from dancerec.inference import zero_shot
from dancerec.inference.answers import Answer, combine, is_long, sample_windows
from dancerec.inference.model import Model, Predictor, no_input
from dancerec.inference.timeline import Segment, find_segments, sliding
from dancerec.media.skeletons import openpose
from dancerec.media.source import InMemoryClip, Source
from dancerec.media.windows import cut
from dancerec.utils import hardware

log = logging.getLogger(__name__)

Location = str | os.PathLike[str]
ModelChoice = tuple[str, Sequence[str] | None, float | None]  # as `open_predictor` takes them


@dataclass(frozen=True)
class Prediction:
    label: str | None  # None if the clip shows no dance
    probabilities: dict[str, float]  # the most likely first
    unsure: bool
    reason: str | None = None  # if unsure: close, unfamiliar, mixed or no dance
    shares: dict[str, float] | None = None  # if mixed: how much of the clip is each dance

    @property
    def confidence(self) -> float:
        return max(self.probabilities.values())


class Recognizer:
    """Names the dance in a clip: `Recognizer.load("out/model").predict("clip.mp4").label`.

    Its methods raise `ClipError` if a file cannot be read or has nothing that the model reads.
    """

    def __init__(self, choice: ModelChoice, *, device: str | None = None) -> None:
        device = device or hardware.default_device()
        self._predictor = open_predictor(*choice)
        self.choice = choice  # so that `dancerec.label` can open it in its own process
        self._predictor.use(device)
        self._extractor = Extractor(
            self._predictor.features,
            device=device,
            timeout_seconds=self._predictor.settings.resources.decode_timeout_seconds,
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
        name = os.fspath(location)
        name = name if name == zero_shot.NAME else storage.absolute(name)
        return cls((name, labels, unsure_below), device=device)

    @property
    def classes(self) -> list[str]:
        return list(self._predictor.classes)

    def predict(
        self,
        path: Location | InMemoryClip,
        *,
        start_seconds: float | None = None,
        end_seconds: float | None = None,
    ) -> Prediction:
        answer = self._prepare(self._source(path, start_seconds, end_seconds))
        [finished] = self._finish([answer]) if isinstance(answer, Extraction) else [answer]
        if isinstance(finished, ClipError):
            raise finished
        return finished

    def predict_many(
        self, paths: Iterable[Location | InMemoryClip]
    ) -> Iterator[Prediction | ClipError]:
        """An answer for each clip, in order. A clip that fails gives its error in its place."""
        if isinstance(paths, str):
            raise UsageError("predict_many takes a list of files. For one file, use predict.")

        def prepare(path: Location | InMemoryClip) -> Extraction | Prediction | ClipError:
            try:
                return self._prepare(self._source(path))
            except ClipError as error:
                return error

        prepared, size = map(prepare, paths), clips_per_batch(self._predictor.features.values())
        while batch := list(islice(prepared, size)):
            answers = iter(self._finish([one for one in batch if isinstance(one, Extraction)]))
            yield from (next(answers) if isinstance(one, Extraction) else one for one in batch)

    def timeline(
        self,
        path: Location | InMemoryClip,
        *,
        window_seconds: float | None = None,
        step_seconds: float | None = None,
        on_progress: Callable[[float], object] = lambda seconds: None,
    ) -> Iterator[Segment]:
        """The dances of a long recording, as they are found. Where it is unsure there is a gap."""
        windows, source = sliding(self._predictor, window_seconds, step_seconds), self._source(path)
        spans, stretch = self._cut(source, windows)

        def answers() -> Iterator[Answer | None]:
            for answer, (_, end) in zip(self._sweep(source, spans), spans.tolist(), strict=True):
                on_progress(end)
                yield answer

        return find_segments(self._predictor, windows, spans, stretch, answers())

    def duration(self, path: Location | InMemoryClip) -> float:
        """In seconds."""
        return self._extractor.contents(self._source(path)).seconds

    def _source(
        self, path: Location | InMemoryClip, start: float | None = None, end: float | None = None
    ) -> Source:
        return source_at(path, start, end, self._predictor.settings.corpus.openpose_rate)

    def _prepare(self, source: Source) -> Extraction | Prediction:
        """A clip's features, which wait for a batch; or the answer of its windows."""
        predictor = self._predictor
        start, end = self._extractor.contents(source).stretch(source)
        if predictor.settings.windows.length:
            spans, _ = self._cut(source, predictor.settings.windows)
        elif is_long(end - start, predictor.clip_seconds):
            spans = sample_windows(start, end, predictor.clip_seconds)
        else:
            return self._extractor.prepare(source)
        answers = [answer[:2] for answer in self._sweep(source, spans) if answer]
        probabilities, doubts = map(np.array, zip(*answers, strict=True))
        return self._prediction(
            combine(probabilities, doubts, predictor.settings.fusion.unsure_below)
        )

    def _finish(self, clips: Sequence[Extraction]) -> list[Prediction | ClipError]:
        finished = self._extractor.finish(clips)
        features = [one.features for one in finished if isinstance(one, Extraction)]
        answers = iter(self._predictor.probabilities(features) if features else ())

        def outcome(answer: Arrays | None) -> Prediction | ClipError:
            failure = ClipError(no_input(self._predictor.settings))
            return self._prediction(Answer.of(answer)) if answer else failure

        return [one if isinstance(one, ClipError) else outcome(next(answers)) for one in finished]

    def _prediction(self, answer: Answer) -> Prediction:
        def ranked(values: np.ndarray) -> list[tuple[str, float]]:
            return sorted(zip(self.classes, values.tolist(), strict=True), key=lambda p: -p[1])

        probabilities, shares = ranked(answer.probabilities), None
        reason = self._predictor.reason(probabilities[0][1], answer.doubt)
        if reason == "mixed" and answer.shares is not None:
            shares = {label: share for label, share in ranked(answer.shares) if share}
        label = None if reason == "no dance" else probabilities[0][0]
        return Prediction(label, dict(probabilities), reason is not None, reason, shares)

    def _cut(self, source: Source, windows: WindowSettings) -> tuple[np.ndarray, Sequence[float]]:
        contents = self._extractor.contents(source)
        stretch = contents.stretch(source)
        return cut(contents, *stretch, windows), stretch

    def _sweep(self, source: Source, spans: np.ndarray) -> Iterator[Answer | None]:
        """Each window's answer. None if it is damaged, or lacks the model's input."""
        answered, damage = False, None
        for extraction in self._extractor.sweep(source, spans):
            if isinstance(extraction, ClipError):
                if damage is None:
                    log.warning("%s %s. Damaged windows are skipped.", source.location, extraction)
                answer, damage = None, extraction
            else:
                [answer] = self._predictor.probabilities([extraction.features])
            answered |= answer is not None
            yield Answer.of(answer) if answer else None
        if not answered:
            raise damage or ClipError(no_input(self._predictor.settings))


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


def source_at(
    path: Location | InMemoryClip,
    start: float | None = None,
    end: float | None = None,
    openpose_rate: float | None = None,
) -> Source:
    if isinstance(path, InMemoryClip):
        return Source(None, start, end, arrays=path)
    try:
        location = storage.absolute(os.fspath(path))
        file = storage.stat(location) or openpose.folder_at(location)
    except DancerecError as error:
        raise ClipError(str(error)) from None
    if file is None:
        is_folder = storage.is_folder(location)
        raise ClipError("is a folder: use `dancerec label`" if is_folder else NO_SUCH_FILE)
    return Source(file, start, end, sound=sound_beside(location), frame_rate=openpose_rate)
