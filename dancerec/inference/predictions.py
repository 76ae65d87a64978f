"""What is kept of a model's probabilities for many clips: the likeliest classes, by each method.

A method is one stream, one way of fusing them, or `model`, which is the one that the model uses.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from dancerec.corpus.manifest import Manifest
from dancerec.features.base import Arrays, ClipFeatures, time_span
from dancerec.fusion import FUSIONS
from dancerec.inference.answers import DOUBT, SKETCH, combine
from dancerec.inference.model import Model, Predictor, without
from dancerec.media.source import Contents
from dancerec.streams.base import RESULT, ClipTransform
from dancerec.utils.hashing import fingerprint

_KEPT, _KEPT_OF_WINDOWS = 2, 32  # classes


def methods_of(streams: Iterable[str]) -> list[str]:
    streams = list(streams)
    return [*streams, *FUSIONS, *map(without, streams)]


class TopK(ClipTransform):
    """Gives `top`: (methods, 2, kept) classes and probabilities, 0 where a method has none.

    With it come the clip's `DOUBT` and `SKETCH`, and the `span` of time that its features show.
    """

    def __init__(
        self, predictor: Predictor, methods: Sequence[str] = ("model",), *, of_windows: bool = False
    ) -> None:
        self.predictor, self.methods = predictor, methods
        # Windows are averaged or smoothed afterwards, which takes more classes of each.
        self._kept = _KEPT_OF_WINDOWS if of_windows or predictor.settings.windows.length else _KEPT
        self.identity = fingerprint(SKETCH, predictor.identity, methods, self._kept)
        self.is_light = not isinstance(predictor, Model) or predictor.ensemble.is_light
        if isinstance(predictor, Model):
            self.clips_per_batch = predictor.ensemble.clips_per_batch

    def needs(self, contents: Contents, features: Collection[str]) -> Collection[str]:
        return self.predictor.needs(contents) if len(self.methods) == 1 else features

    def prepare(self, clip: ClipFeatures) -> ClipFeatures:
        return self.predictor.ensemble.prepare(clip) if isinstance(self.predictor, Model) else clip

    def use(self, device: str) -> None:
        self.predictor.use(device)

    def __call__(self, clips: Sequence[ClipFeatures]) -> list[Arrays | None]:
        return [
            answer
            and {
                "top": self._top(answer),
                DOUBT: answer[DOUBT],
                SKETCH: answer[SKETCH].astype(np.float16),
                "span": time_span(clip),
            }
            for clip, answer in zip(clips, self._answers(clips), strict=True)
        ]

    def _answers(self, clips: Sequence[ClipFeatures]) -> list[Arrays | None]:
        return self.predictor.probabilities(clips)

    def _top(self, answer: Arrays) -> np.ndarray:
        absent = np.zeros(len(self.predictor.classes))
        return _likeliest(np.array([answer.get(m, absent) for m in self.methods]), self._kept)


class FusedTopK(TopK):
    """For clips that the model's ensemble has scored already."""

    predictor: Model
    few_clips = 2000

    def __init__(self, predictor: Model, methods: Sequence[str]) -> None:
        super().__init__(predictor, methods)
        self.is_light = True

    def prepare(self, clip: ClipFeatures) -> ClipFeatures:
        return clip

    def _answers(self, clips: Sequence[ClipFeatures]) -> list[Arrays | None]:
        return self.predictor.fuse([clip[RESULT] for clip in clips])


def all_probabilities(top: np.ndarray, classes: int) -> np.ndarray:
    """(..., 2, kept) -> (..., classes), with 0 for those that were not kept."""
    probabilities = np.zeros((*top.shape[:-2], classes), top.dtype)
    np.put_along_axis(probabilities, top[..., 0, :].astype(int), top[..., 1, :], axis=-1)
    return probabilities


@dataclass(frozen=True)
class Predictions:
    clips: Manifest
    top: np.ndarray  # (clips, methods, 2, kept)
    doubts: np.ndarray  # (clips,)
    sketches: np.ndarray  # (clips, 128)
    methods: Sequence[str]
    predictor: Predictor

    @classmethod
    def of(cls, manifest: Manifest, results: Mapping[str, Arrays], top: TopK) -> Self:
        """For the manifest's usable clips. `results` are by key."""
        clips = manifest.usable
        tops = [results[key]["top"] for key in clips.keys]
        stacked = np.stack(tops) if tops else np.empty((0, len(top.methods), 2, _KEPT))
        doubts = np.array([results[key][DOUBT][0] for key in clips.keys], int)
        sketches = np.array([results[key][SKETCH] for key in clips.keys])
        return cls(clips, stacked, doubts, sketches, top.methods, top.predictor)

    @property
    def reasons(self) -> list[str | None]:
        return list(map(self.predictor.reason, self.by("model")[1], self.doubts))

    def by(self, method: str) -> tuple[np.ndarray, np.ndarray]:
        """Each clip's best class and its probability: None and 0 without that method's input."""
        best, probability = self.top[:, self.methods.index(method), :, 0].astype(float).T
        labels = np.array(self.predictor.classes, object)[best.astype(int)]
        labels[probability == 0] = None
        return labels, probability

    def where(self, mask: np.ndarray) -> Self:
        return replace(
            self,
            clips=self.clips.where(mask),
            top=self.top[mask],
            doubts=self.doubts[mask],
            sketches=self.sketches[mask],
        )

    def by_recording(self) -> Self:
        """A recording's answer is the mean of its windows' probabilities."""
        recordings, firsts = self.clips.recordings()
        model, below = self.methods.index("model"), self.predictor.settings.fusion.unsure_below
        tops, doubts = [], []
        for own in np.split(np.arange(len(self.top)), firsts[1:]):
            windows = all_probabilities(self.top[own], len(self.predictor.classes))
            means = windows.sum(axis=0) / np.maximum(windows.any(axis=2).sum(axis=0), 1)[:, None]
            means[model], doubt, _ = combine(windows[:, model], self.doubts[own], below)
            tops.append(_likeliest(means, _KEPT))
            doubts.append(doubt)
        columns: dict[str, Any] = {"top": np.array(tops), "doubts": np.array(doubts)}
        return replace(self, clips=recordings, sketches=self.sketches[firsts], **columns)

    def updated(self, others: "Predictions") -> Self:
        """With the answers of `others`, which are for some of the same rows of the corpus."""
        top, doubts = self.top.copy(), self.doubts.copy()
        places = self.clips["row"].searchsorted(others.clips["row"])
        top[places], doubts[places] = others.top, others.doubts
        return replace(self, top=top, doubts=doubts)


def _likeliest(probabilities: np.ndarray, count: int) -> np.ndarray:
    classes = np.argsort(-probabilities, axis=-1, kind="stable")[..., :count]
    kept = np.take_along_axis(probabilities, classes, axis=-1)
    return np.stack([classes, kept], axis=-2, dtype=np.float32, casting="unsafe")
