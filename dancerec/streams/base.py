"""What every stream is, and what it may ask of the cluster."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from dancerec import partition
from dancerec.config import Settings
from dancerec.errors import DancerecError
from dancerec.features.base import Arrays, ClipFeatures
from dancerec.hashing import fingerprint
from dancerec.store import Stored

RESULT = "result"  # what a `Reader` gives is stored like a feature of this name
HELD_OUT = "held_out"


class Scores(NamedTuple):
    logits: np.ndarray  # (clips, classes)
    # (clips,) how much further from the training clips than is usual, in standard deviations.
    novelty: np.ndarray | float = np.nan


Scorer = Callable[[Sequence[ClipFeatures]], Scores]


@dataclass(frozen=True)
class Examples:
    """Labelled clips whose features are in the store."""

    stored: Stored
    labels: np.ndarray  # (clips,) class numbers
    groups: np.ndarray  # (clips,) group numbers
    places: np.ndarray | None = None  # (clips,) if they are windows; see `partition.folds`

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def identity(self) -> str:
        # Numbered anew, so that the same clips are the same whatever they were taken from.
        numbers: dict[int, int] = {}
        groups = [numbers.setdefault(group, len(numbers)) for group in self.groups.tolist()]
        return fingerprint(self.stored.keys, self.stored.recipes, self.labels.tolist(), groups)

    @property
    def can_be_folded(self) -> bool:
        return len(set(self.labels)) > 1 and (len(set(self.groups)) > 1 or self.places is not None)

    def folds(self, count: int, seed: int) -> list[partition.Fold]:
        folds = partition.folds(self.labels, self.groups, count, seed=seed, places=self.places)
        if not all(fold.learn.any() for fold in folds):
            raise DancerecError(
                "With one training recording a class, stretches of it are held out, and these are "
                "too short for that. Add recordings, or lower windows.length."
            )
        return folds

    def where(self, mask: np.ndarray, features: Sequence[str] | None = None) -> "Examples":
        stored = self.stored.take(np.flatnonzero(mask), features)
        places = None if self.places is None else self.places[mask]
        return Examples(stored, self.labels[mask], self.groups[mask], places)

    def none(self) -> "Examples":
        return self.where(np.zeros(len(self), bool))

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
        self, identity: str, title: str, judge: Callable[[Any], Any], trials: Sequence[Any]
    ) -> list[Any]:
        """What `judge` makes of each trial, as JSON values. They are kept under `identity`."""

    def read(
        self, title: str, reader: Reader, stored: Stored, *, light: bool = False
    ) -> list[Arrays | None]:
        """`reader`'s result for each clip. Results are kept under its identity.

        A `light` reader takes milliseconds a clip, and needs no GPU.
        """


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
    # Set by a stream that is cheap enough to cross-validate itself, to the most clips that it
    # takes. Its `fit` then also returns `HELD_OUT`: (clips, classes) logits from the folds.
    max_clips: ClassVar[int | None] = None
    is_light: ClassVar[bool] = False  # scoring a clip takes milliseconds

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    @property
    @abstractmethod
    def recipe(self) -> object:
        """The settings that a fit depends on, as JSON values."""

    @abstractmethod
    def fit(self, fitting: Fitting) -> Arrays: ...

    def fit_all(self, fittings: Sequence[Fitting]) -> Iterator[Arrays]:
        return map(self.fit, fittings)

    @abstractmethod
    def scorer(self, state: Arrays, classes: int, device: str) -> Scorer: ...
