"""What is kept of a model's probabilities for many clips: the likeliest classes, by each method.

A method is one stream, one way of fusing them, or `model`, which is the one that the model uses.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dancerec.corpus.manifest import Manifest
from dancerec.features.base import Arrays, ClipFeatures
from dancerec.fusion import FUSIONS
from dancerec.inference.model import Model, Predictor, without
from dancerec.streams.base import RESULT, ClipTransform
from dancerec.utils.hashing import fingerprint


def methods_of(streams: Iterable[str]) -> list[str]:
    streams = list(streams)
    return [*streams, *FUSIONS, *map(without, streams)]


class TopK(ClipTransform):
    """Gives `top`: (methods, 2, kept) classes and probabilities, 0 where a method has none."""

    def __init__(
        self, predictor: Predictor, methods: Sequence[str] = ("model",), *, of_windows: bool = False
    ) -> None:
        self.predictor, self.methods = predictor, methods
        # Windows are averaged or smoothed afterwards, which takes every class of each.
        self._kept = (
            len(predictor.classes) if of_windows or predictor.settings.windows.length else 1
        )
        self.identity = fingerprint(predictor.identity, methods, self._kept)

    def use(self, device: str) -> None:
        self.predictor.use(device)

    def __call__(self, clips: Sequence[ClipFeatures]) -> list[Arrays | None]:
        return [answer and {"top": self._top(answer)} for answer in self._answers(clips)]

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
    methods: Sequence[str]
    classes: Sequence[str]

    @classmethod
    def of(cls, manifest: Manifest, results: Mapping[str, Arrays], top: TopK) -> Self:
        """For the manifest's usable clips. `results` are by key."""
        clips = manifest.usable
        tops = [results[key]["top"] for key in clips.keys]
        stacked = np.stack(tops) if tops else np.empty((0, len(top.methods), 2, 1))
        return cls(clips, stacked, top.methods, top.predictor.classes)

    def by(self, method: str) -> tuple[np.ndarray, np.ndarray]:
        """Each clip's best class and its probability: None and 0 without that method's input."""
        best, probability = self.top[:, self.methods.index(method), :, 0].astype(float).T
        labels = np.array(self.classes, object)[best.astype(int)]
        labels[probability == 0] = None
        return labels, probability

    def where(self, mask: np.ndarray) -> Self:
        return replace(self, clips=self.clips.where(mask), top=self.top[mask])

    def by_recording(self) -> Self:
        """A recording's answer is the mean of its windows' probabilities."""
        recordings, firsts = self.clips.recordings()
        probabilities = all_probabilities(self.top)
        windows = np.add.reduceat(probabilities.any(axis=2, keepdims=True) * 1, firsts)
        means = np.add.reduceat(probabilities, firsts) / np.maximum(windows, 1)
        return replace(self, clips=recordings, top=_likeliest(means, 1))


def _likeliest(probabilities: np.ndarray, count: int) -> np.ndarray:
    classes = np.argsort(-probabilities, axis=-1, kind="stable")[..., :count]
    kept = np.take_along_axis(probabilities, classes, axis=-1)
    return np.stack([classes, kept], axis=-2, dtype=np.float32, casting="unsafe")
