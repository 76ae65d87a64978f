"""Streams that describe a clip by one fixed vector, and fit a kernel ridge classifier on it."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from dancerec.classifiers.kernel_ridge import LANDMARKS, fit_kernel_ridge, kernel_ridge_logits
from dancerec.classifiers.novelty import fit_novelty, novelty_of
from dancerec.corpus.folds import stratified_sample
from dancerec.features.base import Arrays, ClipFeatures
from dancerec.streams.base import (
    ClassifierStream,
    ClipTransform,
    FitRequest,
    Scorer,
    Scores,
)
from dancerec.utils.hashing import fingerprint

_FOLDS = 10
_OUTLIER = 4  # standard deviations; one wild value must not decide the class
_VECTOR = "vector"


class VectorStream(ClassifierStream):
    is_light = True

    @abstractmethod
    def describe(self, clip: ClipFeatures) -> np.ndarray:
        """(width,), with NaN for what this clip does not show."""

    def signatures(self, clip: ClipFeatures, description: np.ndarray) -> Arrays:
        """Vectors by any one of which a clip may be unlike all the training clips."""
        return {}

    def fit(self, request: FitRequest) -> Arrays:
        train, seed = request.train, self.settings.seed
        describer = _Describer(self, train.stored.recipes)
        results = request.results(describer, train.stored)
        folds, landmarks = (
            train.folds(_FOLDS, seed),
            stratified_sample(train.labels, LANDMARKS, seed),
        )
        state: Arrays = {}
        for name, vectors in _stacked(results).items():
            known = np.ma.masked_invalid(vectors)
            mean, spread = known.mean(axis=0).filled(0), known.std(axis=0).filled(0)
            own = {"mean": mean, "spread": np.maximum(spread, 1e-3)}
            if name == _VECTOR:
                inputs = _classifier_inputs(own, vectors)
                state |= own | fit_kernel_ridge(inputs, train.labels, folds, request.classes, seed)
            else:
                own |= fit_novelty(_scaled(own, vectors), landmarks, folds)
                state |= {f"{name}/{key}": array for key, array in own.items()}
        return state

    def scorer(self, state: Arrays, classes: int, device: str) -> Scorer:
        def novelty(name: str, vectors: np.ndarray) -> np.ndarray:
            own = {
                key.removeprefix(f"{name}/"): state[key]
                for key in state
                if key.startswith(f"{name}/")
            }
            return novelty_of(own, _scaled(own, vectors))

        def score(clips: Sequence[ClipFeatures]) -> Scores:
            described = _stacked(_Describer(self, ())(clips))
            logits = kernel_ridge_logits(state, _classifier_inputs(state, described.pop(_VECTOR)))
            novelties = [novelty(name, vectors) for name, vectors in described.items()]
            return Scores(logits, np.max(novelties, axis=0) if novelties else np.nan)

        return score


def _stacked(results: Sequence[Arrays | None]) -> Arrays:
    clips = [result for result in results if result]
    return {name: np.stack([clip[name] for clip in clips]) for name in clips[0]}


def _scaled(scaling: Arrays, vectors: np.ndarray) -> np.ndarray:
    return np.nan_to_num((vectors - scaling["mean"]) / scaling["spread"])


def _classifier_inputs(scaling: Arrays, vectors: np.ndarray) -> np.ndarray:
    return _scaled(scaling, vectors).clip(-_OUTLIER, _OUTLIER)


class _Describer(ClipTransform):
    is_light = True

    def __init__(self, stream: VectorStream, recipes: Sequence[str]) -> None:
        self._stream = stream
        self.identity = fingerprint(stream.name, stream.recipe, recipes)

    def __call__(self, clips: Sequence[ClipFeatures]) -> list[Arrays | None]:
        return [self._vectors(clip) for clip in clips]

    def _vectors(self, clip: ClipFeatures) -> Arrays:
        description = self._stream.describe(clip)
        vectors = {_VECTOR: description, **self._stream.signatures(clip, description)}
        return {name: vector.astype(np.float32) for name, vector in vectors.items()}
