"""Any frozen backbone under a kernel ridge classifier."""

import numpy as np

from dancerec.classifiers.distances import unit_rows
from dancerec.config.settings import Settings
from dancerec.features.backbones import BACKBONES, backbone
from dancerec.features.base import Arrays, ClipFeatures, Feature
from dancerec.streams.vector import VectorStream


class BackboneStream(VectorStream):
    def __init__(self, settings: Settings, name: str) -> None:
        super().__init__(settings, name)
        self.reads, self.scoring_cost = (name,), 0.1 if self.hears else 2.0

    def features(self) -> dict[str, Feature]:
        return {self.name: backbone((BACKBONES | self.settings.backbones)[self.name])}

    def describe(self, clip: ClipFeatures) -> np.ndarray:
        """The vectors' mean, and their spread over time."""
        arrays = clip[self.name]
        assert arrays
        vectors = unit_rows(np.vstack(list(arrays["vectors"])).astype(float))
        return np.concatenate([vectors.mean(axis=0), vectors.std(axis=0)])

    def signatures(self, clip: ClipFeatures, description: np.ndarray) -> Arrays:
        return {"content": np.split(description, 2)[0]}
