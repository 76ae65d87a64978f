"""Streams that describe a clip by one fixed vector, and fit a classifier on it."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np

from dancerec.classifiers.distances import sketch
from dancerec.classifiers.kernel_ridge import (
    HELD_OUT,
    KERNEL_ARRAYS,
    LANDMARKS,
    fit_kernel_ridge,
    kernel_ridge_logits,
)
from dancerec.classifiers.linear import fit_linear, linear_logits
from dancerec.classifiers.novelty import fit_novelty, novelty_of
from dancerec.classifiers.scaling import fit_scaling, inputs_of, weigh_aspects
from dancerec.corpus.folds import Fold, stratified_sample
from dancerec.features.base import Arrays, ClipFeatures
from dancerec.features.store import StoredClips
from dancerec.streams.base import (
    RESULT,
    ClassifierStream,
    ClipTransform,
    Examples,
    FitRequest,
    Scorer,
    Scores,
)
from dancerec.utils.hashing import fingerprint

Description = np.ndarray | list[np.ndarray]

_FOLDS = 10
_KERNEL_ALONE = 5000  # clips. With more, a linear classifier is tried too
_VECTOR, _WIDTHS = "vector", "widths"


class VectorStream(ClassifierStream):
    is_light = True
    max_clips = 20_000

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
        train, whole, executor = request.train, request.whole or request.train, request.executor
        described = executor.transform(request.title, _Describer(self, train.stored), train.stored)
        fit = partial(_fit_kernel, described, train, request.classes, self.settings.seed)
        if len(whole) <= _KERNEL_ALONE:
            return fit()
        everything = described
        if request.whole:
            describer = _Describer(self, whole.stored, with_copies=False)
            everything = executor.transform(request.title, describer, whole.stored)
        linear = partial(_fit_linear, everything, whole, train, request.classes, self.settings.seed)
        return executor.call(partial(_better_of, fit, linear, train.labels))

    def inputs(self, clip: ClipFeatures) -> Arrays:
        return _vectors(self, [clip])

    def inputs_kept_by(self, clips: StoredClips) -> ClipTransform:
        return _Describer(self, clips.take([], self.reads))

    def scorer(self, state: Arrays, classes: int, device: str) -> Scorer:
        def novelty(name: str, vectors: np.ndarray) -> np.ndarray:
            prefix = f"{name}/"
            own = {key.removeprefix(prefix): state[key] for key in state if key.startswith(prefix)}
            return novelty_of(own, vectors)

        def score(clips: Sequence[ClipFeatures]) -> Scores:
            prepared = map(self.prepared, clips)  # perhaps with augmented copies
            described = _stacked(
                [{name: rows[:1] for name, rows in one.items()} for one in prepared]
            )
            inputs = inputs_of(state, described.pop(_VECTOR))
            logits = (linear_logits if "linear" in state else kernel_ridge_logits)(state, inputs)
            novelties = [novelty(name, vectors) for name, vectors in described.items()]
            return Scores(
                logits, np.max(novelties, axis=0) if novelties else np.nan, sketch(inputs)
            )

        return score


def _fit_kernel(described: StoredClips, train: Examples, classes: int, seed: int) -> Arrays:
    results = list(filter(None, described.load_all(RESULT)))
    widths, copies = results[0][_WIDTHS], len(results[0][_VECTOR])
    labels, groups = train.labels.repeat(copies), train.groups.repeat(copies)
    folds = [Fold(*np.repeat(fold, copies, axis=1)) for fold in train.folds(_FOLDS, seed)]
    state: Arrays = {}
    for name, vectors in _stacked(results).items():
        if name == _VECTOR:
            state |= fit_scaling(vectors)
            if len(widths) > 1:
                state["weights"] = weigh_aspects(state, vectors, widths, labels, groups)
            state |= fit_kernel_ridge(
                inputs_of(state, vectors), labels, folds, classes, seed, copies
            )
        else:
            own = fit_novelty(vectors, stratified_sample(labels, LANDMARKS, seed), folds, copies)
            state |= {f"{name}/{key}": array for key, array in own.items()}
    return state


def _fit_linear(
    described: StoredClips,
    whole: Examples,
    sample: Examples,
    classes: int,
    seed: int,
    scaling: Arrays,
    device: str,
) -> Arrays:
    """On all the clips. Those of the `sample` get their held-out logits from fits on halves."""

    def inputs(positions: np.ndarray) -> np.ndarray:
        clips = filter(None, (clip[RESULT] for clip in described.load_many(positions)))
        return inputs_of(scaling, np.stack([clip[_VECTOR][0] for clip in clips]))

    halves, order = whole.folds(2, seed), described.stored_order()
    learns = [np.ones(len(whole), bool), *(half.learn for half in halves)]
    state, *of_halves = fit_linear(
        inputs, order, whole.labels, learns, classes, seed=seed, device=device
    )
    positions = whole.stored.positions(sample.stored.keys)
    held_out = np.empty((len(sample), classes), "f4")
    for (_, held), own in zip(halves, of_halves, strict=True):
        for rows in np.array_split(np.flatnonzero(held[positions]), len(sample) // 4000 + 1):
            held_out[rows] = linear_logits(own, inputs(positions[rows]))
    return state | {HELD_OUT: held_out}


def _better_of(
    fit_kernel: Callable[[], Arrays],
    fit_linear: Callable[[Arrays, str], Arrays],
    labels: np.ndarray,
    device: str,
) -> Arrays:
    """The kernel classifier knows only a sample, and few landmarks of each of many classes."""
    kernel = fit_kernel()
    shared = {name: array for name, array in kernel.items() if name not in KERNEL_ARRAYS}
    linear = shared | fit_linear(shared, device)
    return max(linear, kernel, key=lambda state: np.sum(state[HELD_OUT].argmax(axis=1) == labels))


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
    is_light, few_clips = True, 40

    def __init__(
        self, stream: VectorStream, clips: StoredClips, *, with_copies: bool = True
    ) -> None:
        self._stream, self._with_copies = stream, with_copies
        kind = "with copies" if with_copies else "alone"
        self.identity = fingerprint(kind, stream.name, stream.recipe, clips.recipes)

    def __call__(self, clips: Sequence[ClipFeatures]) -> list[Arrays | None]:
        copies = self._stream.augment if self._with_copies else lambda clip: ()
        return [_vectors(self._stream, [clip, *copies(clip)]) for clip in clips]
