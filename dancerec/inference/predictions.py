"""What is kept of a model's probabilities for many clips: the likeliest classes, by each method.

A method is one stream, one way of fusing them, or `model`, which is the one that the model uses.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dancerec.corpus.manifest import Manifest
from dancerec.features.base import Arrays, ClipFeatures, time_span
from dancerec.fusion import FUSIONS
from dancerec.inference.answers import DOUBT, combine
from dancerec.inference.model import Model, Predictor, without
from dancerec.streams.base import RESULT, ClipTransform
from dancerec.utils.hashing import fingerprint


def methods_of(streams: Iterable[str]) -> list[str]:
    streams = list(streams)
    return [*streams, *FUSIONS, *map(without, streams)]


class TopK(ClipTransform):
    """Gives `top`: (methods, 2, kept) classes and probabilities, 0 where a method has none.

    With it come the clip's `DOUBT` and the `span` of time that its features show.
    """

    def __init__(
        self, predictor: Predictor, methods: Sequence[str] = ("model",), *, of_windows: bool = False
    ) -> None:
        self.predictor, self.methods = predictor, methods
        # Windows are averaged or smoothed afterwards, which takes every class of each.
        self._kept = (
            len(predictor.classes) if of_windows or predictor.settings.windows.length else 1
        )
        self.identity = fingerprint(DOUBT, predictor.identity, methods, self._kept)

    def use(self, device: str) -> None:
        self.predictor.use(device)

    def __call__(self, clips: Sequence[ClipFeatures]) -> list[Arrays | None]:
        return [
            answer and {"top": self._top(answer), DOUBT: answer[DOUBT], "span": time_span(clip)}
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
    is_light = True

    def _answers(self, clips: Sequence[ClipFeatures]) -> list[Arrays | None]:
        return self.predictor.fuse([clip[RESULT] for clip in clips])


def all_probabilities(top: np.ndarray) -> np.ndarray:
    """(..., 2, classes) of windows -> (..., classes), in the classes' own order."""
    return np.take_along_axis(top[..., 1, :], top[..., 0, :].argsort(axis=-1), axis=-1)


@dataclass(frozen=True)
class Predictions:
    clips: Manifest
    top: np.ndarray  # (clips, methods, 2, kept)
    doubts: np.ndarray  # (clips,)
    methods: Sequence[str]
    predictor: Predictor

    @classmethod
    def of(cls, manifest: Manifest, results: Mapping[str, Arrays], top: TopK) -> Self:
        """For the manifest's usable clips. `results` are by key."""
        clips = manifest.usable
        tops = [results[key]["top"] for key in clips.keys]
        stacked = np.stack(tops) if tops else np.empty((0, len(top.methods), 2, 1))
        doubts = np.array([results[key][DOUBT][0] for key in clips.keys], int)
        return cls(clips, stacked, doubts, top.methods, top.predictor)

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
            self, clips=self.clips.where(mask), top=self.top[mask], doubts=self.doubts[mask]
        )

    def by_recording(self) -> Self:
        """A recording's answer is the mean of its windows' probabilities."""
        recordings, firsts = self.clips.recordings()
        probabilities = all_probabilities(self.top)
        windows = np.add.reduceat(probabilities.any(axis=2, keepdims=True) * 1, firsts)
        means = np.add.reduceat(probabilities, firsts) / np.maximum(windows, 1)
        model, doubts = self.methods.index("model"), np.zeros(len(firsts), int)
        below = self.predictor.settings.fusion.unsure_below
        for number, own in enumerate(np.split(np.arange(len(self.top)), firsts[1:])):
            answer = combine(probabilities[own, model], self.doubts[own], below)
            means[number, model], doubts[number] = answer.probabilities, answer.doubt
        return replace(self, clips=recordings, top=_likeliest(means, 1), doubts=doubts)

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
