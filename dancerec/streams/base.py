"""What every stream is, and what it may ask of the cluster."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import numpy as np

from dancerec.config import Settings
from dancerec.features.base import Arrays, ClipFeatures
from dancerec.hashing import fingerprint
from dancerec.store import Stored

Scorer = Callable[[Sequence[ClipFeatures]], np.ndarray]  # -> (clips, classes) logits
RESULT = "result"  # what a `Reader` gives is stored like a feature of this name


@dataclass(frozen=True)
class Examples:
    """Labelled clips whose features are in the store."""

    stored: Stored
    labels: np.ndarray  # (clips,) class numbers
    groups: np.ndarray  # (clips,) group numbers

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def identity(self) -> str:
        return fingerprint(self.stored.keys, self.stored.recipes, self.labels.tolist())

    def where(self, mask: np.ndarray, features: Sequence[str] | None = None) -> "Examples":
        stored = self.stored.take(np.flatnonzero(mask), features)
        return Examples(stored, self.labels[mask], self.groups[mask])

    def usable_by(self, stream: "Stream") -> "Examples":
        return self.where(self.stored.has_input(stream.reads), stream.reads)


@dataclass(frozen=True)
class Team:
    """One worker's place among those that train a network together."""

    rank: int = 0
    size: int = 1
    device: str = "cpu"
    report: Callable[[int, str], None] = lambda step, remark: None


class Reader(Protocol):
    """Turns clips' features into a small result each. Cheap to pickle until it is first called."""

    identity: str  # changes whenever the results would

    def use(self, device: str) -> None: ...

    def __call__(self, clips: Sequence[ClipFeatures]) -> list[Arrays | None]: ...


class Runners(Protocol):
    """The cluster, as streams and the fusion see it."""

    def train(self, title: str, loop: Callable[[Team], object], *, steps: int, batch: int) -> None:
        """Runs `loop` on each worker of a team, again from its top if a worker dies."""

    def search(
        self, identity: str, judge: Callable[[Any], float], candidates: Sequence[Any]
    ) -> list[float]:
        """`judge` of each candidate. Results are kept under `identity`."""

    def read(self, title: str, reader: Reader, stored: Stored) -> list[Arrays | None]:
        """`reader`'s result for each clip. Results are kept under its identity."""


@dataclass(frozen=True)
class Fitting:
    """One call for a fitted stream."""

    title: str
    train: Examples
    val: Examples  # may be empty
    classes: int
    scratch: str  # a location that is this fitting's alone, and outlives a killed job
    runners: Runners


class Stream(ABC):
    """A recipe, without state: `fit` returns plain arrays, which `scorer` puts to work."""

    reads: ClassVar[tuple[str, ...]]
    weights: ClassVar[tuple[str, ...]] = ()  # what fitting starts from
    version: ClassVar[int] = 1  # raised when the same settings come to give another fit

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    @property
    @abstractmethod
    def recipe(self) -> object:
        """The settings that a fit depends on, as JSON values."""

    @abstractmethod
    def fit(self, fitting: Fitting) -> Arrays: ...

    @abstractmethod
    def scorer(self, state: Arrays, classes: int, device: str) -> Scorer: ...
