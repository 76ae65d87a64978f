"""Streams that describe a clip by one fixed vector, and fit a kernel ridge classifier on it."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence

import numpy as np

from dancerec.classifiers.kernel_ridge import LANDMARKS, fit_kernel_ridge, kernel_ridge_logits
from dancerec.classifiers.novelty import fit_novelty, novelty_of
from dancerec.classifiers.scaling import fit_scaling, inputs_of, weigh_aspects
from dancerec.corpus.folds import Fold, stratified_sample
from dancerec.features.base import Arrays, ClipFeatures
from dancerec.streams.base import (
    ClassifierStream,
    ClipTransform,
    FitRequest,
    Scorer,
    Scores,
)
from dancerec.utils.hashing import fingerprint

Description = np.ndarray | list[np.ndarray]

_FOLDS = 10
_VECTOR, _WIDTHS = "vector", "widths"


class VectorStream(ClassifierStream):
    is_light = True

    @abstractmethod
    def describe(self, clip: ClipFeatures) -> Description:
        """(width,), with NaN for what this clip does not show.

        Or a list of such aspects, which then count by how well each tells the classes apart, and
        not by their widths. More may be added at its end: a saved model reads those that it knows.
        """

    def augment(self, clip: ClipFeatures) -> Iterable[ClipFeatures]:
        """Altered copies of a training clip that are of its class too: as many for every clip."""
        return ()

    def signatures(self, clip: ClipFeatures, description: np.ndarray) -> Arrays:
        """Vectors by any one of which a clip may be unlike all the training clips."""
        return {}

    def fit(self, request: FitRequest) -> Arrays:
        train, seed = request.train, self.settings.seed
        results = request.results(_Describer(self, train.stored.recipes), train.stored)
        widths, copies = results[0][_WIDTHS], len(results[0][_VECTOR])
        labels, groups = train.labels.repeat(copies), train.groups.repeat(copies)
        folds = [Fold(*np.repeat(fold, copies, axis=1)) for fold in train.folds(_FOLDS, seed)]
        state: Arrays = {}
        for name, vectors in _stacked(results).items():
            if name == _VECTOR:
                state |= fit_scaling(vectors)
                if len(widths) > 1:
                    state["weights"] = weigh_aspects(state, vectors, widths, labels, groups)
                inputs = inputs_of(state, vectors)
                state |= fit_kernel_ridge(inputs, labels, folds, request.classes, seed, copies)
            else:
                own = fit_novelty(
                    vectors, stratified_sample(labels, LANDMARKS, seed), folds, copies
                )
                state |= {f"{name}/{key}": array for key, array in own.items()}
        return state

    def scorer(self, state: Arrays, classes: int, device: str) -> Scorer:
        def novelty(name: str, vectors: np.ndarray) -> np.ndarray:
            own = {
                key.removeprefix(f"{name}/"): state[key]
                for key in state
                if key.startswith(f"{name}/")
            }
            return novelty_of(own, vectors)

        def score(clips: Sequence[ClipFeatures]) -> Scores:
            described = _stacked([_vectors(self, [clip]) for clip in clips])
            logits = kernel_ridge_logits(state, inputs_of(state, described.pop(_VECTOR)))
            novelties = [novelty(name, vectors) for name, vectors in described.items()]
            return Scores(logits, np.max(novelties, axis=0) if novelties else np.nan)

        return score


def _vectors(stream: VectorStream, copies: Iterable[ClipFeatures]) -> Arrays:
    """Each is (copies, width), beside the `_WIDTHS` of the description's aspects."""
    rows = []
    for clip in copies:
        described = stream.describe(clip)
        aspects = described if isinstance(described, list) else [described]
        description = np.concatenate(aspects)
        rows.append({_VECTOR: description, **stream.signatures(clip, description)})
    vectors = {name: np.array([row[name] for row in rows], np.float32) for name in rows[0]}
    return vectors | {_WIDTHS: np.array(list(map(len, aspects)))}


def _stacked(results: Sequence[Arrays]) -> Arrays:
    names = (name for name in results[0] if name != _WIDTHS)
    return {name: np.vstack([clip[name] for clip in results]) for name in names}


class _Describer(ClipTransform):
    is_light = True

    def __init__(self, stream: VectorStream, recipes: Sequence[str]) -> None:
        self._stream = stream
        self.identity = fingerprint("with copies", stream.name, stream.recipe, recipes)

    def __call__(self, clips: Sequence[ClipFeatures]) -> list[Arrays | None]:
        return [_vectors(self._stream, [clip, *self._stream.augment(clip)]) for clip in clips]
