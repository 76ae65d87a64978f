"""A window's features -> the vectors by which an archive is searched."""

from collections.abc import Sequence

import numpy as np

from dancerec.classifiers.distances import unit_rows
from dancerec.classifiers.scaling import fit_scaling, inputs_of
from dancerec.config.settings import Settings
from dancerec.features.activity import is_still
from dancerec.features.base import Arrays, ClipFeatures
from dancerec.streams import features_for
from dancerec.streams.base import ClipTransform
from dancerec.streams.movement import Movement
from dancerec.streams.rhythm import Rhythm
from dancerec.utils.hashing import content_hash, fingerprint

LOOK, MOVEMENT, MUSIC = "look", "movement", "music"
READS = {LOOK: ("embedding",), MOVEMENT: Movement.reads, MUSIC: Rhythm.reads}
STILL = "still"

_WIDTH = 128
_WHITENING = 0.25  # from 0 to 1. A little keeps the loudest few directions from deciding alone


class Embed(ClipTransform):
    """Gives a vector of length 1 for each kind that a clip has, or else the whole descriptions.

    The look is X-CLIP's own vector, which text can be compared with. The others are the streams'
    descriptions, on the principal components of a sample of the archive.
    """

    is_light = True

    def __init__(self, settings: Settings, projections: Arrays | None = None) -> None:
        features = features_for(settings)
        self.kinds = [kind for kind, reads in READS.items() if features.keys() >= set(reads)]
        self._streams = {MOVEMENT: Movement(settings), MUSIC: Rhythm(settings)}
        self._projections = projections
        fitted = content_hash(b"".join(one.tobytes() for one in (projections or {}).values()))
        recipes = (
            [one.recipe for one in features.values()],
            [one.recipe for one in self._streams.values()],
        )
        self.identity = fingerprint("embeddings", recipes, projections is None, fitted)

    def __call__(self, clips: Sequence[ClipFeatures]) -> list[Arrays | None]:
        return [self._embed(clip) or None for clip in clips]

    def _embed(self, clip: ClipFeatures) -> Arrays:
        vectors = {STILL: np.ones(1)} if is_still(clip) else {}
        for kind in (kind for kind in self.kinds if all(map(clip.get, READS[kind]))):
            if kind == LOOK:
                assert clip["embedding"]
                vectors[kind] = unit_rows(
                    unit_rows(clip["embedding"]["videos"].astype("f4")).mean(axis=0)
                )
                continue
            aspects = self._streams[kind].describe(clip)
            description = np.concatenate(aspects).astype(np.float32)
            if self._projections is None:
                vectors |= {kind: description, f"{kind}/widths": np.array(list(map(len, aspects)))}
            elif own := {
                n.partition("/")[2]: a for n, a in self._projections.items() if n.startswith(kind)
            }:
                vectors[kind] = unit_rows(inputs_of(own, description[None])[0] @ own["components"])
        return (
            vectors
            if self._projections is None
            else {n: v.astype("f2") for n, v in vectors.items()}
        )


def fit_projections(described: Sequence[Arrays]) -> Arrays:
    projections: Arrays = {}
    for kind in (MOVEMENT, MUSIC):
        if not (own := [one for one in described if kind in one]):
            continue
        vectors, widths = np.stack([one[kind] for one in own]), own[0][f"{kind}/widths"]
        scaling = fit_scaling(vectors) | {"weights": (widths**-0.5).repeat(widths).astype("f4")}
        inputs = inputs_of(scaling, vectors)
        values, directions = (one[..., -_WIDTH:] for one in np.linalg.eigh(inputs @ inputs.T))
        scales = np.maximum(values, 1e-4 * values[-1] + 1e-9) ** (-(1 + _WHITENING) / 2)
        scaling["components"] = np.pad(
            inputs.T @ directions * scales, [(0, 0), (0, _WIDTH - len(values))]
        )
        projections |= {
            f"{kind}/{name}": np.ascontiguousarray(one, "f4") for name, one in scaling.items()
        }
    return projections
