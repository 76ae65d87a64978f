"""Fitted streams, each with one or more ensemble members, scoring clips together."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import PurePosixPath

import numpy as np

from dancerec.features.activity import is_still
from dancerec.features.base import Arrays, ClipFeatures, time_span
from dancerec.storage.hashed import read_arrays
from dancerec.streams.base import ClipTransform, Scorer, Stream
from dancerec.utils.hashing import fingerprint

STILL = "still"  # is in the result of a clip in which nothing moves
SECONDS = "seconds"  # (1,) how long it is, as far as its features show


class Ensemble(ClipTransform):
    """Its result for a clip has each member's logits and novelty, under the member's file name."""

    def __init__(
        self, streams: Mapping[str, Stream], members: Mapping[str, Sequence[str]], classes: int
    ) -> None:
        """`members` are locations of safetensors files, each named after what it holds."""
        self.streams = streams
        self.members = members
        self.classes = classes
        self.names = {name: [PurePosixPath(m).name for m in members[name]] for name in streams}
        features = [list(one.features().values()) for one in streams.values()]
        inputs = [feature.recipe for own in features for feature in own]
        recipes = [one.recipe for one in streams.values()]
        self.identity = fingerprint("logits, novelty and stillness", self.names, recipes, inputs)
        self.is_light = all(stream.is_light for stream in streams.values())
        self.hears = np.array([all(feature.hears for feature in own) for own in features])
        self._device = "cpu"

    def use(self, device: str) -> None:
        self._device = device

    def __call__(self, clips: Sequence[ClipFeatures]) -> list[Arrays | None]:
        results: list[Arrays] = [{STILL: np.ones(1)} if is_still(clip) else {} for clip in clips]
        for name, stream in self.streams.items():
            usable = [n for n, clip in enumerate(clips) if all(map(clip.get, stream.reads))]
            for member in self.names[name] if usable else ():
                logits, novelty = self._scorers[member]([clips[n] for n in usable])
                novelty = np.broadcast_to(novelty, len(usable)).astype(np.float32)
                for row, n in enumerate(usable):
                    results[n][member] = logits[row].astype(np.float32)
                    results[n][f"{member}/novelty"] = novelty[row : row + 1]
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

    @cached_property
    def _scorers(self) -> dict[str, Scorer]:
        return {
            file: stream.scorer(read_arrays(member), self.classes, self._device)
            for name, stream in self.streams.items()
            for file, member in zip(self.names[name], self.members[name], strict=True)
        }


def _gather(results: Sequence[Arrays | None], names: Sequence[str], width: int) -> np.ndarray:
    absent = np.full(width, np.nan, np.float32)
    return np.array([[(result or {}).get(name, absent) for name in names] for result in results])
