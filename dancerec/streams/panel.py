"""Fitted streams, each with one or more members, scoring clips together."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import PurePosixPath

import numpy as np
import safetensors.numpy

from dancerec import storage
from dancerec.errors import DancerecError
from dancerec.features import make_features
from dancerec.features.base import Arrays, ClipFeatures
from dancerec.hashing import fingerprint
from dancerec.streams.base import Scorer, Stream


class Panel:
    """Its result for a clip is a row from each member: the logits, and then the novelty."""

    def __init__(
        self, streams: Mapping[str, Stream], members: Mapping[str, Sequence[str]], classes: int
    ) -> None:
        """`members` are locations of safetensors files, each named after what it holds."""
        self.streams = streams
        self.members = members
        self.classes = classes
        self.names = {name: [PurePosixPath(m).name for m in ms] for name, ms in members.items()}
        read = (make_features(one.reads, one.settings).values() for one in streams.values())
        inputs = [feature.recipe for features in read for feature in features]
        self.identity = fingerprint(self.names, [one.recipe for one in streams.values()], inputs)
        self.is_light = all(stream.is_light for stream in streams.values())
        self._device = "cpu"

    def use(self, device: str) -> None:
        self._device = device

    def __call__(self, clips: Sequence[ClipFeatures]) -> list[Arrays | None]:
        results: list[Arrays] = [{} for _ in clips]
        for name, stream in self.streams.items():
            usable = [n for n, clip in enumerate(clips) if all(map(clip.get, stream.reads))]
            for member in self.names[name] if usable else ():
                logits, novelty = self._scorers[member]([clips[n] for n in usable])
                rows = np.column_stack([logits, np.broadcast_to(novelty, len(usable))])
                for n, row in zip(usable, rows.astype(np.float32), strict=True):
                    results[n][member] = row
        return [result or None for result in results]

    def rows(self, results: Sequence[Arrays | None], name: str) -> np.ndarray:
        """(clips, members, classes + 1) of one stream, NaN for clips without its input."""
        absent = np.full(self.classes + 1, np.nan, np.float32)
        rows = [[(r or {}).get(member, absent) for member in self.names[name]] for r in results]
        return np.array(rows)

    def combine(self, results: Sequence[Arrays | None]) -> tuple[np.ndarray, np.ndarray]:
        """The members' means: (clips, streams, classes) logits and (clips, streams) novelty."""
        means = np.stack([self.rows(results, name).mean(axis=1) for name in self.streams], axis=1)
        return means[..., :-1], means[..., -1]

    @cached_property
    def _scorers(self) -> dict[str, Scorer]:
        return {
            file: stream.scorer(read_arrays(member), self.classes, self._device)
            for name, stream in self.streams.items()
            for file, member in zip(self.names[name], self.members[name], strict=True)
        }


def read_arrays(location: str) -> Arrays:
    try:
        return safetensors.numpy.load(storage.read_bytes(location))
    except safetensors.SafetensorError:
        raise DancerecError(f"{location} is damaged. Copy it or train it again.") from None
