"""Naming dances with no training: X-CLIP compares the video with each label's text."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import logsumexp, softmax

from dancerec.classifiers.distances import sketch
from dancerec.config.settings import EmbeddingSettings, Settings
from dancerec.corpus.clip import tidy
from dancerec.corpus.published import KINETICS_400_DANCES
from dancerec.errors import UsageError
from dancerec.features.activity import ACTIVITY, Activity, is_still
from dancerec.features.base import Arrays, ClipFeatures, Feature
from dancerec.features.embedding import Embedding, encode_texts
from dancerec.inference.answers import DOUBT, SKETCH, Doubt
from dancerec.inference.model import Predictor
from dancerec.utils.hashing import fingerprint

NAME = "zero-shot"
MAX_LABELS = 1000
# What a video may show instead. Their share of the probability makes the answer unsure.
_NOT_DANCES = (
    "a person talking", "an interview", "presenting the news", "applauding", "an audience",
    "playing music", "singing", "playing sport", "exercising", "walking", "sitting", "cooking",
    "doing make-up", "a baby", "an animal", "a landscape", "an empty stage", "a title card",
    "a black screen",
)  # fmt: skip
_ELSEWHERE_ODDS = 2 / 3
_OTHER_DANCES = sorted(KINETICS_400_DANCES)  # they tell a dance that has no label from no dance
_TRAINED_ADVANTAGE = 4  # logits, at most


@dataclass
class ZeroShot(Predictor):
    settings: Settings
    classes: list[str]
    clip_seconds: float = 4

    @classmethod
    def of(cls, labels: Sequence[str] | None = None) -> "ZeroShot":
        """For these labels or, without any, for the dances of Kinetics-400."""
        given = sorted(KINETICS_400_DANCES) if labels is None else map(tidy, labels)
        classes = list({label.casefold(): label for label in given if label}.values())
        if not 2 <= len(classes) <= MAX_LABELS:
            raise UsageError(
                f"zero-shot chooses among 2 to {MAX_LABELS:,} labels, such as salsa,kathak, "
                f"but got {len(classes):,}."
            )
        return cls(Settings().changed({"streams": "xclip", "embedding.max_views": 2}), classes)

    @property
    def identity(self) -> str:
        return fingerprint(self.classes, self.features["matches"].recipe)

    @property
    def features(self) -> dict[str, Feature]:
        own = {label.casefold() for label in self.classes}
        others = [text for text in _NOT_DANCES if text not in own]
        matches = _Matches(self.settings.embedding, [*self.classes, *others, *_OTHER_DANCES])
        return {"matches": matches, ACTIVITY: Activity()}

    def use(self, device: str) -> None:
        pass

    def probabilities(self, clips: Sequence[ClipFeatures]) -> list[Arrays | None]:
        return [clip["matches"] and self._answer(clip["matches"], is_still(clip)) for clip in clips]

    def _answer(self, matches: Arrays, still: bool) -> Arrays:
        logits, count = matches["logits"].astype(float).mean(axis=0), len(self.classes)
        own, not_dances, dances = np.split(logits, [count, len(logits) - len(_OTHER_DANCES)])
        doubt = Doubt.NO_DANCE if still else Doubt.NONE
        if not still and logsumexp(not_dances) > logsumexp(own) + np.log(_ELSEWHERE_ODDS):
            is_dance = logsumexp([*own, *dances]) > logsumexp(not_dances) + 1
            doubt = Doubt.UNFAMILIAR if is_dance else Doubt.NO_DANCE
        # X-CLIP favours the dances that it was trained on, so their lead over others counts less.
        is_trained = np.array([_stem(label) in map(_stem, _OTHER_DANCES) for label in self.classes])
        lead = own.max() - own[~is_trained].max(initial=-np.inf)
        own = own - is_trained * np.clip(lead - 0.01, 0, _TRAINED_ADVANTAGE)
        return {
            "model": softmax(own),
            DOUBT: np.array([doubt]),
            SKETCH: sketch(logits[None] - logits.mean())[0],
        }


def _stem(label: str) -> str:
    return re.sub(r"danc(e|ing)|[\W_]", "", label.casefold())


class _Matches(Embedding):
    """Keeps a logit for each view and text."""

    def __init__(self, settings: EmbeddingSettings, texts: list[str]) -> None:
        super().__init__(settings)
        self.recipe.append(texts)
        self._texts = texts

    def load_models(self) -> Any:
        self._reader, self._meanings = encode_texts(self._texts, self.device)
        return super().load_models()

    def embed(self, views: np.ndarray) -> Arrays:
        def logits(batch: Any) -> Any:
            videos, _, patches = self.models(batch)
            return self._reader.logits(self._meanings, videos, patches)

        return {"logits": self.run(logits, views)[0]}
