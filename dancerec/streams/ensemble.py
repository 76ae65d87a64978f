"""Fitted streams, each with one or more ensemble members, scoring clips together."""

from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath

import numpy as np

from dancerec.classifiers.distances import SKETCH_WIDTH
from dancerec.features.activity import is_still
from dancerec.features.base import Arrays, ClipFeatures, time_span
from dancerec.features.extractor import clips_per_batch
from dancerec.storage.hashed import read_arrays
from dancerec.streams.base import ClipTransform, Scorer, Stream
from dancerec.utils.hashing import fingerprint

STILL = "still"  # is in the result of a clip in which nothing moves
SECONDS = "seconds"  # (1,) how long it is, as far as its features show

# For a clip that has the input of one of these streams, the first that fits: the others to skip.
Spare = Mapping[str, Sequence[str]]


class Ensemble(ClipTransform):
    """Its result for a clip has each member's logits and novelty, under the member's file name."""

    skips_spare = True

    def __init__(
        self,
        streams: Mapping[str, Stream],
        members: Mapping[str, Sequence[str]],
        classes: int,
        spare: Spare | None = None,
    ) -> None:
        """`members` are locations of safetensors files, each named after what it holds."""
        self.streams = streams
        self.members = members
        self.classes, self.spare = classes, spare or {}
        self.names = {name: [PurePosixPath(m).name for m in members[name]] for name in streams}
        features = [list(one.features().values()) for one in streams.values()]
        inputs = [feature.recipe for own in features for feature in own]
        recipes = [one.recipe for one in streams.values()]
        self.identity = fingerprint(
            "logits, novelty, sketches and stillness", self.names, recipes, inputs
        )
        self.is_light = all(one.is_light for name, one in streams.items() if members[name])
        self.hears = np.array([stream.hears for stream in streams.values()])
        self.clips_per_batch = clips_per_batch((one for own in features for one in own), "cuda")
        self.few_clips = 20 * self.is_light
        self._device = "cpu"
        self._loaded: dict[str, list[Scorer]] = {}

    def use(self, device: str) -> None:
        self._device = device

    def prepare(self, clip: ClipFeatures) -> ClipFeatures:
        streams = (self.streams[name] for name in self._answering(clip))
        return clip | {stream.inputs_name: stream.prepared(clip) for stream in streams}

    def __call__(self, clips: Sequence[ClipFeatures]) -> list[Arrays | None]:
        results: list[Arrays] = [{STILL: np.ones(1)} if is_still(clip) else {} for clip in clips]
        clips, answering = list(map(self.prepare, clips)), list(map(self._answering, clips))
        for name in self.streams:
            usable = [n for n, names in enumerate(answering) if name in names]
            for member, scorer in (
                zip(self.names[name], self._scorers(name), strict=True) if usable else ()
            ):
                logits, novelty, sketches = scorer([clips[n] for n in usable])
                novelty = np.broadcast_to(novelty, len(usable)).astype(np.float32)
                for row, n in enumerate(usable):
                    results[n][member] = logits[row].astype(np.float32)
                    results[n][f"{member}/novelty"] = novelty[row : row + 1]
                    if sketches is not None:
                        results[n][f"{member}/sketch"] = sketches[row].astype(np.float16)
        return [
            result | {SECONDS: np.ptp(time_span(clip), keepdims=True)} if result else None
            for clip, result in zip(clips, results, strict=True)
        ]

    def logits(self, results: Sequence[Arrays | None], name: str) -> np.ndarray:
        """(clips, members, classes) of one stream, NaN for clips without its input."""
        return _gather(results, self.names[name], self.classes)

    def combine(self, results: Sequence[Arrays | None]) -> tuple[np.ndarray, np.ndarray]:
        """The members' means: (clips, streams, classes) logits and (clips, streams) novelty."""
        logits, novelty = [], []
        for name, members in self.names.items():
            logits.append(self.logits(results, name).mean(axis=1))
            novelty.append(_gather(results, [f"{m}/novelty" for m in members], 1).mean(axis=(1, 2)))
        return np.stack(logits, axis=1), np.stack(novelty, axis=1)

    def sketches(self, results: Sequence[Arrays | None], weights: np.ndarray) -> np.ndarray:
        """(clips, 128): the streams' sketches, added up by their (clips, streams) `weights`."""
        names = [f"{members[0]}/sketch" if members else "" for members in self.names.values()]
        return np.einsum(
            "ns,nsw->nw", weights, np.nan_to_num(_gather(results, names, SKETCH_WIDTH))
        )

    def _answering(self, clip: ClipFeatures) -> list[str]:
        has = [
            n for n, one in self.streams.items() if self.names[n] and all(map(clip.get, one.reads))
        ]
        return needed(has, self.spare) if self.skips_spare else has

    def _scorers(self, name: str) -> list[Scorer]:
        if name not in self._loaded:
            states, stream = map(read_arrays, self.members[name]), self.streams[name]
            self._loaded[name] = [stream.scorer(one, self.classes, self._device) for one in states]
        return self._loaded[name]


def needed(streams: Sequence[str], spare: Spare) -> list[str]:
    """Of the streams that a clip has input for, those that are run."""
    skipped = next((others for first, others in spare.items() if first in streams), ())
    return [name for name in streams if name not in skipped]


def _gather(results: Sequence[Arrays | None], names: Sequence[str], width: int) -> np.ndarray:
    absent = np.full(width, np.nan, np.float32)
    return np.array(
        [[(result or {}).get(name, absent) for name in names or [""]] for result in results]
    )
