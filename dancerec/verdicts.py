"""What is kept of a model's probabilities for a clip: its likeliest class, by each method."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from dancerec.corpus.clip import Clip
from dancerec.features.base import Arrays, ClipFeatures
from dancerec.fusion import FUSIONS
from dancerec.hashing import fingerprint
from dancerec.model import Model, Predictor, without
from dancerec.streams.base import RESULT


def methods_of(streams: Iterable[str]) -> list[str]:
    streams = list(streams)
    return [*streams, *FUSIONS, *map(without, streams)]


class Judge:
    """Reads `top`: (methods, 2, kept) classes and probabilities, 0 where a method has none."""

    def __init__(self, predictor: Predictor, methods: Sequence[str] = ("model",)) -> None:
        self._predictor, self._methods = predictor, methods
        # A recording's answer is the mean over its windows, which takes every class of each.
        self._kept = len(predictor.classes) if predictor.settings.windows.length else 1
        self.identity = fingerprint(predictor.identity, methods, self._kept)

    def use(self, device: str) -> None:
        self._predictor.use(device)

    def __call__(self, clips: Sequence[ClipFeatures]) -> list[Arrays | None]:
        return [answer and {"top": self._top(answer)} for answer in self._answers(clips)]

    def verdicts(self, results: Iterable[Arrays | None]) -> list["Verdict | None"]:
        names = self._methods, self._predictor.classes
        return [Verdict(result["top"], *names) if result else None for result in results]

    def _answers(self, clips: Sequence[ClipFeatures]) -> list[Arrays | None]:
        return self._predictor.probabilities(clips)

    def _top(self, answer: Arrays) -> np.ndarray:
        absent = np.zeros(len(self._predictor.classes))
        probabilities = np.array([answer.get(method, absent) for method in self._methods])
        return _likeliest(probabilities, self._kept)


class ScoredJudge(Judge):
    """For clips that a panel has scored already."""

    _predictor: Model

    def _answers(self, clips: Sequence[ClipFeatures]) -> list[Arrays | None]:
        return self._predictor.fuse([clip[RESULT] for clip in clips])


@dataclass(frozen=True, slots=True)
class Verdict:
    top: np.ndarray
    methods: Sequence[str]
    classes: Sequence[str]

    def by(self, method: str) -> tuple[str, float] | None:
        """The best class and its probability, or None if the clip lacks that method's input."""
        best, probability = self.top[self.methods.index(method), :, 0].tolist()
        return (self.classes[int(best)], probability) if probability else None

    @property
    def answer(self) -> tuple[str, float]:
        answer = self.by("model")
        assert answer
        return answer

    @classmethod
    def pool(cls, windows: Sequence["Verdict"]) -> "Verdict":
        """A recording's: the mean probabilities of its windows."""
        first, tops = windows[0], np.stack([window.top for window in windows])
        totals = np.zeros((len(first.methods), len(first.classes)))
        methods = np.arange(len(totals))[:, None]
        np.add.at(totals, (methods, tops[:, :, 0].astype(int)), tops[:, :, 1])
        voters = np.maximum(np.count_nonzero(tops[:, :, 1, :1], axis=0), 1)
        return cls(_likeliest(totals / voters, 1), first.methods, first.classes)


Judged = Sequence[tuple[Clip, Verdict]]


def by_recording(windows: Judged) -> Judged:
    pooled = []
    for _, run in groupby(windows, lambda pair: id(pair[0].whole)):
        clips, verdicts = zip(*run, strict=True)
        first = clips[0]
        whole = replace(first.whole, group=first.group, split=first.split, leaks=first.leaks)
        pooled.append((whole, Verdict.pool(verdicts)))
    return pooled


def _likeliest(probabilities: np.ndarray, count: int) -> np.ndarray:
    classes = np.argsort(-probabilities, axis=1, kind="stable")[:, :count]
    kept = np.take_along_axis(probabilities, classes, axis=1)
    return np.stack([classes, kept], axis=1, dtype=np.float32, casting="unsafe")
