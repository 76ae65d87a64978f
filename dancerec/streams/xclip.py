"""Frozen X-CLIP embeddings under a kernel ridge classifier."""

import numpy as np

from dancerec.classifiers.distances import unit_rows
from dancerec.features.base import Arrays, ClipFeatures
from dancerec.streams.vector import VectorStream


class XClip(VectorStream):
    reads = ("embedding",)

    def describe(self, clip: ClipFeatures) -> np.ndarray:
        """How the frames differ from each other says what is done, whatever is worn."""
        assert clip["embedding"]
        videos, frames = (
            unit_rows(np.vstack(list(clip["embedding"][name])).astype(float))
            for name in ("videos", "frames")
        )
        return np.concatenate([videos.mean(axis=0), frames.mean(axis=0), frames.std(axis=0)])

    def signatures(self, clip: ClipFeatures, description: np.ndarray) -> Arrays:
        # The frames' mean alone, so that a cut from one known scene to another is not unfamiliar.
        return {"scene": np.split(description, 3)[1]}
