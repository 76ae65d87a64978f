"""A saved model, usable without Ray."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dancerec import storage
from dancerec.corpus.clip import NO_SUCH_FILE
from dancerec.corpus.folders import sound_beside
from dancerec.errors import ClipError, DancerecError, StorageOutage, UsageError
from dancerec.features.base import ClipFeatures
from dancerec.features.extractor import Extraction, Extractor
from dancerec.inference import zero_shot
from dancerec.inference.answers import Answer, combine, is_long, sample_windows
from dancerec.inference.dancers import (
    Dancer,
    Weights,
    answer_for,
    find_dancers,
    movement_model,
    weigh,
)
from dancerec.inference.model import Model, Predictor, no_input
from dancerec.inference.timeline import Segment, find_segments, sliding
from dancerec.media.skeletons import openpose
from dancerec.media.source import InMemoryClip, Source
from dancerec.media.windows import cut, own_pieces, shared_pieces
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


@dataclass(frozen=True)
class DancerPrediction:
    number: int  # from 1, left to right
    prediction: Prediction
    dancer: Dancer
    weights: Weights | None = None  # which body parts and moments weighed most


class Recognizer:
    """Names the dance in a clip: `Recognizer.load("out/model").predict("clip.mp4").label`.

    Its methods raise `ClipError` if a file cannot be read or has nothing that the model reads.
    """

    def __init__(self, choice: ModelChoice, *, device: str | None = None) -> None:
        self._predictor = open_predictor(*choice)
        self._device = device = hardware.choose_device(device)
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
        [finished] = self._answers([self._prepare(self._source(path, start_seconds, end_seconds))])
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

        return self._answers(map(prepare, paths))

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
        contents = self._extractor.contents(source)
        stretch = contents.stretch(source)
        spans = cut(contents, *stretch, windows)
        edges = shared_pieces(contents.seconds, windows.length)
        clips = self._extractor.sweep(source, spans, edges, self._predictor.needs(contents))

        def answers() -> Iterator[Answer | None]:
            for answer, end in zip(
                self._of_windows(source, clips), spans[:, 1].tolist(), strict=True
            ):
                on_progress(end)
                yield answer

        return find_segments(self._predictor, windows, spans, stretch, answers())

    def predict_dancers(
        self,
        path: Location | InMemoryClip,
        *,
        start_seconds: float | None = None,
        end_seconds: float | None = None,
        explain: bool = False,
    ) -> list[DancerPrediction]:
        """An answer for each dancer, from left to right, by their movement alone."""
        source = self._source(path, start_seconds, end_seconds)
        model = movement_model(self._predictor)
        return [
            DancerPrediction(
                number, self._prediction(answer), dancer, weigh(model, dancer) if explain else None
            )
            for number, dancer in enumerate(find_dancers(model, source, self._device), 1)
            if (answer := answer_for(model, dancer.between(*dancer.stretch)))
        ]

    def timeline_of_dancers(
        self,
        path: Location | InMemoryClip,
        *,
        window_seconds: float | None = None,
        step_seconds: float | None = None,
    ) -> Iterator[Segment]:
        """One dancer's segments after another's, by their movement alone."""
        model, source = movement_model(self._predictor), self._source(path)
        windows = sliding(model, window_seconds, step_seconds)
        contents = self._extractor.contents(source)
        spans = cut(contents, *contents.stretch(source), windows)
        for number, dancer in enumerate(find_dancers(model, source, self._device), 1):
            answers = (answer_for(model, dancer.between(*span)) for span in spans.tolist())
            for segment in find_segments(model, windows, spans, dancer.stretch, answers):
                yield replace(segment, dancer=number)

    def duration(self, path: Location | InMemoryClip) -> float:
        """In seconds."""
        return self._extractor.contents(self._source(path)).seconds

    def _source(
        self, path: Location | InMemoryClip, start: float | None = None, end: float | None = None
    ) -> Source:
        return source_at(path, start, end, self._predictor.settings.corpus.openpose_rate)

    def _prepare(self, source: Source) -> Extraction | Prediction:
        """A clip's features, which wait for a batch; or the answer of its windows."""
        predictor, extractor = self._predictor, self._extractor
        contents = extractor.contents(source)
        stretch, names = contents.stretch(source), predictor.needs(contents)
        clips: Iterable[ClipFeatures | ClipError]
        if predictor.settings.windows.length:
            spans = cut(contents, *stretch, predictor.settings.windows)
            clips = extractor.sweep(source, spans, own_pieces(stretch, spans), names)
        elif is_long(stretch[1] - stretch[0], predictor.clip_seconds):
            spans = sample_windows(*stretch, predictor.clip_seconds)
            clips = (extractor.window(source, span, names) for span in spans.tolist())
        else:
            return extractor.prepare(source, names)
        answers = [answer[:2] for answer in self._of_windows(source, clips) if answer]
        probabilities, doubts = map(np.array, zip(*answers, strict=True))
        return self._prediction(
            combine(probabilities, doubts, predictor.settings.fusion.unsure_below)
        )

    def _answers(
        self, prepared: Iterable[Extraction | Prediction | ClipError]
    ) -> Iterator[Prediction | ClipError]:
        for batch in self._extractor.finish_in_batches(prepared):
            features = [one.features for one in batch if isinstance(one, Extraction)]
            answers = iter(self._predictor.probabilities(features) if features else ())
            for one in batch:
                if not isinstance(one, Extraction):
                    yield one
                elif answer := next(answers):
                    yield self._prediction(Answer.of(answer))
                else:
                    yield ClipError(no_input(self._predictor.settings))

    def _prediction(self, answer: Answer) -> Prediction:
        def ranked(values: np.ndarray) -> list[tuple[str, float]]:
            return sorted(zip(self.classes, values.tolist(), strict=True), key=lambda p: -p[1])

        probabilities, shares = ranked(answer.probabilities), None
        reason = self._predictor.reason(probabilities[0][1], answer.doubt)
        if reason == "mixed" and answer.shares is not None:
            shares = {label: share for label, share in ranked(answer.shares) if share}
        label = None if reason == "no dance" else probabilities[0][0]
        return Prediction(label, dict(probabilities), reason is not None, reason, shares)

    def _of_windows(
        self, source: Source, clips: Iterable[ClipFeatures | ClipError]
    ) -> Iterator[Answer | None]:
        """Each window's answer. None if it is damaged, or lacks the model's input."""
        answered, damage = False, None
        for clip in clips:
            if isinstance(clip, ClipError):
                if damage is None:
                    log.warning("%s %s. Damaged windows are skipped.", source.location, clip)
                answer, damage = None, clip
            else:
                [answer] = self._predictor.probabilities([clip])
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
    except StorageOutage:
        raise
    except DancerecError as error:
        raise ClipError(str(error)) from None
    if file is None:
        is_folder = storage.is_folder(location)
        raise ClipError("is a folder: use `dancerec label`" if is_folder else NO_SUCH_FILE)
    return Source(file, start, end, sound=sound_beside(location), frame_rate=openpose_rate)
