"""Graph-of-Words (Chrysouli, Gavriilidis and Tefas): trajectories, codebooks and a χ² SVM."""

import warnings
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from dancerec.classifiers.kernel_ridge import HELD_OUT, fit_kernel_ridge, kernel_ridge_logits
from dancerec.classifiers.svm import Candidate, Svm, cross_validate
from dancerec.corpus.folds import Fold, stratified_sample
from dancerec.errors import DancerecError
from dancerec.features.base import Arrays, ClipFeatures
from dancerec.features.store import StoredClips
from dancerec.features.trajectories import descriptors
from dancerec.streams.base import (
    ClassifierStream,
    ClipTransform,
    Examples,
    FitRequest,
    Scorer,
    Scores,
)
from dancerec.streams.words.encodings import BAGS, TABLE_2, WALKS, Encoding, Vocabulary
from dancerec.utils.hashing import content_hash, fingerprint

COSTS = [2.0**power for power in range(-10, 21)]
_SAMPLE_EVERY_FRAMES = 10
_KINDS = (*BAGS, *WALKS)


class Choice(NamedTuple):
    encoding: Encoding
    cost: float
    accuracy: float  # cross-validated, on training clips
    gamma: float  # of the χ² kernel

    @property
    def candidate(self) -> Candidate:
        return Candidate("chi2", self.cost, self.gamma)


class Words(ClassifierStream):
    reads = ("trajectories",)

    @property
    def recipe(self) -> list[object]:
        return [*super().recipe, self.settings.words.recipe()]

    def fit(self, request: FitRequest) -> Arrays:
        train, classes = request.train, request.classes
        search = _EncodingSearch(self, request, self._encodings())
        choice = max(search.choices, key=lambda choice: choice.accuracy)
        encoding = choice.encoding
        state = search.codebooks | {
            "encoding": np.array([_KINDS.index(encoding.kind), encoding.power or 0])
        }
        if len(search.clips) < len(train):
            # On square roots, the ridge classifier's Gaussian kernel is close to the χ² one.
            roots = np.sqrt(search.encode(train.stored, [encoding])[encoding])
            folds = train.folds(self.settings.words.folds, self.settings.seed)
            return state | fit_kernel_ridge(roots, train.labels, folds, classes, self.settings.seed)
        histograms = search.histograms[encoding]
        svm, fold_svms = Svm.fit(choice.candidate, histograms, train.labels, search.folds, classes)
        held_out = np.zeros((len(train), classes), np.float32)
        for held, fold_svm in fold_svms:
            held_out[held] = fold_svm.log_probabilities(histograms[held])
        numbers = np.array([choice.cost, choice.gamma, svm.sharpness])
        return state | svm.arrays | {"svm": numbers, HELD_OUT: held_out}

    def scorer(self, state: Arrays, classes: int, device: str) -> Scorer:
        kind, power = state["encoding"].tolist()
        encoding = Encoding(_KINDS[kind], power or None)
        encoder = _Encoder(state, self.settings.words.gamma, [encoding])

        def score(clips: Sequence[ClipFeatures]) -> Scores:
            histograms = np.stack([one[str(encoding)] for one in encoder(clips) if one])
            if "svm" not in state:
                return Scores(kernel_ridge_logits(state, np.sqrt(histograms)))
            cost, gamma, sharpness = state["svm"].tolist()
            svm = Svm.from_arrays(Candidate("chi2", cost, gamma), state, classes, sharpness)
            return Scores(svm.log_probabilities(histograms))

        return score

    def compare(
        self, request: FitRequest, test: StoredClips
    ) -> Iterator[tuple[Choice, np.ndarray]]:
        """For each row of the paper's Table 2, its best C and its classes for the `test` clips."""
        search = _EncodingSearch(self, request, TABLE_2)
        unseen = search.encode(test, TABLE_2)
        for choice in search.choices:
            histograms, labels = search.histograms[choice.encoding], search.clips.labels
            svm, _ = Svm.fit(choice.candidate, histograms, labels, [], request.classes)
            yield choice, svm.classify(unseen[choice.encoding])

    def _encodings(self) -> list[Encoding]:
        kind, power = self.settings.words.encoding, self.settings.words.power
        rows = [row for row in TABLE_2 if kind in ("auto", row.kind)]
        if power:
            rows = [row._replace(power=row.power and power) for row in rows]
        return [row for row in dict.fromkeys(rows) if row != ("through", 1)]


class _EncodingSearch:
    """Codebooks, histograms and the best C for each encoding, on at most `exact_clips` clips."""

    def __init__(self, stream: Words, request: FitRequest, encodings: Sequence[Encoding]) -> None:
        self._settings, self._request, seed = stream.settings.words, request, stream.settings.seed
        chosen = stratified_sample(request.train.labels, self._settings.exact_clips, seed)
        self.clips = request.train.where(chosen)
        self.folds = self.clips.folds(self._settings.folds, seed)
        self.codebooks = self._find_words(self.clips, seed)
        self.histograms = self.encode(self.clips.stored, encodings)
        identity = fingerprint(stream.recipe, self.clips.identity, encodings, _hash(self.codebooks))
        evaluate = partial(_best_cost, self.histograms, self.clips.labels, self.folds)
        results = request.executor.search(
            identity, f"{request.title}: searching", evaluate, encodings
        )
        self.choices = [Choice(e, *result) for e, result in zip(encodings, results, strict=True)]

    def encode(
        self, stored: StoredClips, encodings: Sequence[Encoding]
    ) -> dict[Encoding, np.ndarray]:
        encoder = _Encoder(self.codebooks, self._settings.gamma, encodings)
        encoder.identity = fingerprint(encoder.identity, stored.recipes)
        results = self._request.results(encoder, stored)
        return {e: np.stack([one[str(e)] for one in results]) for e in encodings}

    def _find_words(self, clips: Examples, seed: int) -> Arrays:
        from sklearn.cluster import KMeans
        from sklearn.exceptions import ConvergenceWarning

        sampler = _Sampler(-(-self._settings.sample // len(clips)), clips.stored.recipes)
        results = self._request.results(sampler, clips.stored)
        points = np.vstack([descriptors(one) for one in results])
        if len(points) < 2:
            raise DancerecError("Nothing moves in the training clips, so words cannot be used.")
        codebooks = {}
        for name in ("small", "large"):
            words = min(getattr(self._settings, name), len(points))
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                found = KMeans(words, init="random", n_init=1, max_iter=15, random_state=seed)
                codebooks[name] = found.fit(points).cluster_centers_.astype(np.float16)
        return codebooks


class _Sampler(ClipTransform):
    """Up to `quota` of the trajectories that end in every tenth frame of a clip."""

    is_light, few_clips = True, 1000

    def __init__(self, quota: int, recipes: Sequence[str]) -> None:
        self._quota = quota
        self.identity = fingerprint("trajectory sample", quota, recipes)

    def __call__(self, clips: Sequence[ClipFeatures]) -> list[Arrays | None]:
        return [clip["trajectories"] and self._sample(clip["trajectories"]) for clip in clips]

    def _sample(self, tracks: Arrays) -> Arrays:
        due = np.flatnonzero(tracks["frames"] % _SAMPLE_EVERY_FRAMES == 0)
        chosen = np.random.default_rng(len(due)).permutation(due)[: self._quota]
        return {name: rows[chosen] for name, rows in tracks.items()}


class _Encoder(ClipTransform):
    def __init__(self, codebooks: Arrays, gamma: float, encodings: Sequence[Encoding]) -> None:
        self._codebooks = {name: codebooks[name] for name in ("small", "large")}
        self._gamma, self._encodings = gamma, encodings
        self.identity = fingerprint(_hash(self._codebooks), gamma, encodings)

    def __call__(self, clips: Sequence[ClipFeatures]) -> list[Arrays | None]:
        tracks = (clip["trajectories"] for clip in clips)
        return [
            one and self._vocabulary.histograms(descriptors(one), self._encodings) for one in tracks
        ]

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(**self._codebooks, gamma=self._gamma)


def _best_cost(
    histograms: dict[Encoding, np.ndarray],
    labels: np.ndarray,
    folds: Sequence[Fold],
    encoding: Encoding,
) -> tuple[float, float, float]:
    from sklearn.metrics.pairwise import additive_chi2_kernel

    distances = -additive_chi2_kernel(np.array(histograms[encoding], float))
    gamma = 1 / max(distances.mean(), 1e-9)
    gram = np.exp(-gamma * distances)
    accuracies = [np.mean(cross_validate(cost, gram, labels, folds) == labels) for cost in COSTS]
    return COSTS[int(np.argmax(accuracies))], float(max(accuracies)), float(gamma)


def _hash(arrays: Arrays) -> str:
    return content_hash(b"".join(array.tobytes() for array in arrays.values()))
