"""Streams that describe a clip by one fixed vector, and learn only a light head on it."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from dancerec import partition
from dancerec.features.base import Arrays, ClipFeatures
from dancerec.hashing import fingerprint
from dancerec.streams.base import Fitting, Scorer, Scores, Stream
from dancerec.streams.head import LANDMARKS, fit_head, score_head
from dancerec.streams.novelty import fit_gauge, gauge

_FOLDS = 10
_OUTLIER = 4  # standard deviations; one wild value must not decide the class
_VECTOR = "vector"


class DescribedStream(Stream):
    max_clips = 50_000
    is_light = True

    @abstractmethod
    def describe(self, clip: ClipFeatures) -> np.ndarray:
        """(width,), with NaN for what this clip does not show."""

    def signatures(self, clip: ClipFeatures, description: np.ndarray) -> Arrays:
        """Vectors by any one of which a clip may be unlike all the training clips."""
        return {}

    @property
    def recipe(self) -> object:
        return [self.version, self.settings.seed]

    def fit(self, fitting: Fitting) -> Arrays:
        train, seed = fitting.train, self.settings.seed
        describer = _Describer(self, train.stored.recipes)
        results = fitting.runners.read(fitting.title, describer, train.stored, light=True)
        folds, landmarks = (
            train.folds(_FOLDS, seed),
            partition.sample(train.labels, LANDMARKS, seed),
        )
        state: Arrays = {}
        for name, vectors in _stacked(results).items():
            known = np.ma.masked_invalid(vectors)
            mean, spread = known.mean(axis=0).filled(0), known.std(axis=0).filled(0)
            own = {"mean": mean, "spread": np.maximum(spread, 1e-3)}
            if name == _VECTOR:
                inputs = _head_inputs(own, vectors)
                state |= own | fit_head(inputs, train.labels, folds, fitting.classes, seed)
            else:
                own |= fit_gauge(_scaled(own, vectors), landmarks, folds)
                state |= {f"{name}/{key}": array for key, array in own.items()}
        return state

    def scorer(self, state: Arrays, classes: int, device: str) -> Scorer:
        def novelty(name: str, vectors: np.ndarray) -> np.ndarray:
            own = {
                key.removeprefix(f"{name}/"): state[key]
                for key in state
                if key.startswith(f"{name}/")
            }
            return gauge(own, _scaled(own, vectors))

        def score(clips: Sequence[ClipFeatures]) -> Scores:
            described = _stacked(_Describer(self, ())(clips))
            logits = score_head(state, _head_inputs(state, described.pop(_VECTOR)))
            novelties = [novelty(name, vectors) for name, vectors in described.items()]
            return Scores(logits, np.max(novelties, axis=0) if novelties else np.nan)

        return score


def _stacked(results: Sequence[Arrays | None]) -> Arrays:
    clips = [result for result in results if result]
    return {name: np.stack([clip[name] for clip in clips]) for name in clips[0]}


def _scaled(scaling: Arrays, vectors: np.ndarray) -> np.ndarray:
    return np.nan_to_num((vectors - scaling["mean"]) / scaling["spread"])


def _head_inputs(scaling: Arrays, vectors: np.ndarray) -> np.ndarray:
    return _scaled(scaling, vectors).clip(-_OUTLIER, _OUTLIER)


class _Describer:
    def __init__(self, stream: DescribedStream, recipes: Sequence[str]) -> None:
        self._stream = stream
        self.identity = fingerprint(type(stream).__name__, stream.version, recipes)

    def use(self, device: str) -> None:
        pass

    def __call__(self, clips: Sequence[ClipFeatures]) -> list[Arrays | None]:
        return [self._vectors(clip) for clip in clips]

    def _vectors(self, clip: ClipFeatures) -> Arrays:
        description = self._stream.describe(clip)
        vectors = {_VECTOR: description, **self._stream.signatures(clip, description)}
        return {name: vector.astype(np.float32) for name, vector in vectors.items()}
