"""Any frozen backbone under a kernel ridge classifier."""

import numpy as np
from sklearn.preprocessing import normalize

from dancerec.config.settings import Settings
from dancerec.features.backbones import BACKBONES, Backbone
from dancerec.features.base import Arrays, ClipFeatures, Feature
from dancerec.streams.vector import VectorStream


class BackboneStream(VectorStream):
    def __init__(self, settings: Settings, name: str) -> None:
        super().__init__(settings, name)
        self.reads = (name,)

    def features(self) -> dict[str, Feature]:
        return {self.name: Backbone((BACKBONES | self.settings.backbones)[self.name])}

    def describe(self, clip: ClipFeatures) -> np.ndarray:
        """The vectors' mean, and their spread over time."""
        arrays = clip[self.name]
        assert arrays
        vectors = normalize(np.vstack(list(arrays["vectors"])).astype(float))
        return np.concatenate([vectors.mean(axis=0), vectors.std(axis=0)])

    def signatures(self, clip: ClipFeatures, description: np.ndarray) -> Arrays:
        return {"content": np.split(description, 2)[0]}
