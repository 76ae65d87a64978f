"""Fitted streams, each with one or more members, scoring clips together."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import PurePosixPath

import numpy as np
import safetensors.numpy

from dancerec import storage
from dancerec.errors import DancerecError
from dancerec.features.base import Arrays, ClipFeatures
from dancerec.hashing import fingerprint
from dancerec.streams.base import Scorer, Stream


class Panel:
    def __init__(
        self, streams: Mapping[str, Stream], members: Mapping[str, Sequence[str]], classes: int
    ) -> None:
        """`members` are locations of safetensors files, each named after what it holds."""
        self.streams = streams
        self.members = members
        self.classes = classes
        self.identity = fingerprint([PurePosixPath(m).name for ms in members.values() for m in ms])
        self._device = "cpu"

    def use(self, device: str) -> None:
        self._device = device

    def __call__(self, clips: Sequence[ClipFeatures]) -> list[Arrays | None]:
        """For each clip, (members, classes) logits from each stream that it has input for."""
        results: list[Arrays] = [{} for _ in clips]
        for name, stream in self.streams.items():
            usable = [n for n, clip in enumerate(clips) if all(map(clip.get, stream.reads))]
            if usable:
                inputs = [clips[n] for n in usable]
                logits = np.stack([score(inputs) for score in self._scorers[name]], axis=1)
                for n, row in zip(usable, logits, strict=True):
                    results[n][name] = row
        return [result or None for result in results]

    def stack(self, logits: Sequence[Arrays]) -> np.ndarray:
        """Each clip's logits by stream -> (clips, streams, classes), NaN where it has none."""
        absent = np.full(self.classes, np.nan)
        return np.array([[clip.get(name, absent) for name in self.streams] for clip in logits])

    @cached_property
    def _scorers(self) -> dict[str, list[Scorer]]:
        return {
            name: [
                stream.scorer(read_arrays(member), self.classes, self._device)
                for member in self.members[name]
            ]
            for name, stream in self.streams.items()
        }


def read_arrays(location: str) -> Arrays:
    try:
        return safetensors.numpy.load(storage.read_bytes(location))
    except safetensors.SafetensorError:
        raise DancerecError(f"{location} is damaged. Copy it or train it again.") from None
