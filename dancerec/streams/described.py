"""Streams that describe a clip by one fixed vector, and learn only a light head on it."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from dancerec.features.base import Arrays, ClipFeatures
from dancerec.hashing import fingerprint
from dancerec.streams.base import Fitting, Scorer, Scores, Stream
from dancerec.streams.head import fit_head, score_head

_FOLDS = 10
_OUTLIER = 4  # standard deviations; one wild value must not decide a distance


class DescribedStream(Stream):
    max_clips = 50_000
    is_light = True

    @abstractmethod
    def describe(self, clip: ClipFeatures) -> np.ndarray:
        """(width,), with NaN for what this clip does not show."""

    @property
    def recipe(self) -> object:
        return [self.version, self.settings.seed]

    def fit(self, fitting: Fitting) -> Arrays:
        train, seed = fitting.train, self.settings.seed
        describer = _Describer(self, train.stored.recipes)
        results = fitting.runners.read(fitting.title, describer, train.stored, light=True)
        vectors = np.ma.masked_invalid([result["vector"] for result in results if result])
        spread = vectors.std(axis=0).filled(0)
        scaling = {"mean": vectors.mean(axis=0).filled(0), "spread": np.maximum(spread, 1e-3)}
        scaled = _scaled(scaling, vectors.filled(np.nan))
        folds = train.folds(_FOLDS, seed)
        return scaling | fit_head(scaled, train.labels, folds, fitting.classes, seed)

    def scorer(self, state: Arrays, classes: int, device: str) -> Scorer:
        def score(clips: Sequence[ClipFeatures]) -> Scores:
            return score_head(state, _scaled(state, np.stack([self.describe(c) for c in clips])))

        return score


def _scaled(scaling: Arrays, vectors: np.ndarray) -> np.ndarray:
    return np.nan_to_num((vectors - scaling["mean"]) / scaling["spread"]).clip(-_OUTLIER, _OUTLIER)


class _Describer:
    def __init__(self, stream: DescribedStream, recipes: Sequence[str]) -> None:
        self._stream = stream
        self.identity = fingerprint(type(stream).__name__, stream.version, recipes)

    def use(self, device: str) -> None:
        pass

    def __call__(self, clips: Sequence[ClipFeatures]) -> list[Arrays | None]:
        return [{"vector": self._stream.describe(clip).astype(np.float32)} for clip in clips]
