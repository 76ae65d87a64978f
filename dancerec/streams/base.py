"""What every stream is, and what it may ask of the cluster."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from dancerec.config.settings import Section, Settings
from dancerec.corpus.folds import Fold, make_folds
from dancerec.errors import DancerecError
from dancerec.features import make_features
from dancerec.features.base import Arrays, ClipFeatures, Feature
from dancerec.features.store import StoredClips, Table
from dancerec.features.weights import Weights
from dancerec.media.source import Contents
from dancerec.utils.hashing import fingerprint

RESULT = "result"  # what a `ClipTransform` gives is stored like a feature of this name


class Scores(NamedTuple):
    logits: np.ndarray  # (clips, classes)
    # (clips,) how much further from the training clips than is usual: see `novelty_of`.
    novelty: np.ndarray | float = np.nan
    sketches: np.ndarray | None = None  # (clips, 128) alike for clips that it finds alike


Scorer = Callable[[Sequence[ClipFeatures]], Scores]


@dataclass(frozen=True)
class Examples:
    """Labelled clips whose features are in the store."""

    stored: StoredClips
    labels: np.ndarray  # (clips,) class numbers
    groups: np.ndarray  # (clips,) group numbers
    places: np.ndarray | None = None  # (clips,) if they are windows; see `make_folds`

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

    def folds(self, count: int, seed: int) -> list[Fold]:
        folds = make_folds(self.labels, self.groups, count, seed=seed, places=self.places)
        if not all(fold.learn.any() for fold in folds):
            raise DancerecError(
                "With one training recording per class, stretches of it are held out, and these "
                "are too short for that. Add recordings, or lower windows.length."
            )
        return folds

    def where(self, mask: np.ndarray, features: Sequence[str] | None = None) -> "Examples":
        stored = self.stored.take(np.flatnonzero(mask), features)
        places = None if self.places is None else self.places[mask]
        return Examples(stored, self.labels[mask], self.groups[mask], places)

    def none(self) -> "Examples":
        return self.where(np.zeros(len(self), bool))

    def usable_by(self, stream: "Stream") -> "Examples":
        return self.where(self.stored.has_input(stream.reads), [*stream.reads, *stream.also_reads])


class ClipTransform(ABC):
    """Turns clips' features into a small result each. Cheap to pickle until it is first called."""

    identity: str  # changes whenever the results would, since they are kept under it
    is_light = False  # it needs no GPU
    few_clips = 0  # so few that the driver does them in less time than it takes to share them out
    clips_per_batch = 8  # on a GPU

    def needs(self, contents: Contents, features: Collection[str]) -> Collection[str]:
        """Those of the features that make a difference for such a clip."""
        return features

    def prepare(self, clip: ClipFeatures) -> ClipFeatures:
        """With whatever a CPU can do ahead, so that a GPU need not wait for it."""
        return clip

    def use(self, device: str) -> None:  # noqa: B027 (most need none)
        """Called before any clip."""

    @abstractmethod
    def __call__(self, clips: Sequence[ClipFeatures]) -> list[Arrays | None]: ...


class Executor(Protocol):
    """The cluster, as streams and the fusion see it."""

    def search(
        self, identity: str, title: str, evaluate: Callable[[Any], Any], trials: Sequence[Any]
    ) -> list[Any]:
        """`evaluate` of each trial, as JSON values. They are kept under `identity`."""

    def transform(self, title: str, transform: ClipTransform, clips: StoredClips) -> StoredClips:
        """Where `transform`'s result for each clip is, as the feature `RESULT`."""

    def results(self, transform: ClipTransform) -> dict[str, Table]:
        """The table in which that keeps them."""

    def call(self, work: Callable[[str], Any]) -> Any:
        """`work(device)` on a worker, for what would be too much for the driver."""


@dataclass(frozen=True)
class FitRequest:
    title: str
    train: Examples
    classes: int
    executor: Executor
    whole: Examples | None = None  # if `train` is only a sample of it

    def results(self, transform: ClipTransform, clips: StoredClips) -> list[Arrays]:
        stored = self.executor.transform(self.title, transform, clips)
        return list(filter(None, stored.load_all(RESULT)))


class Stream(ABC):
    """A recipe, without state. Fitting it gives plain arrays, which `scorer` puts to work.

    A new stream subclasses `VectorStream`, `ClassifierStream` or `NetworkStream`.
    """

    reads: tuple[str, ...]  # the names of its `features`
    also_reads: tuple[str, ...] = ()  # features that a clip may lack
    weights: tuple[Weights, ...] = ()  # what fitting starts from
    version = 1  # raised when the same settings come to give another fit
    is_light = False  # scoring a clip takes milliseconds
    scoring_cost = 1.0  # core-seconds for a new clip, with its features, roughly
    Options: ClassVar[type[Section]] = Section  # what `stream_options` may hold for it

    def __init__(self, settings: Settings, name: str = "") -> None:
        self.settings, self.name = settings, name
        self.options: Any = self.Options.of(settings.stream_options.get(name, {}), name)

    def parts(self) -> dict[str, "Stream"]:
        """What is fitted, by name. Several parts answer as the fusion would weigh them alone."""
        return {self.name: self}

    def features(self) -> dict[str, Feature]:
        return make_features([*self.reads, *self.also_reads], self.settings)

    @property
    def hears(self) -> bool:
        return all(feature.hears for feature in self.features().values())

    @property
    def recipe(self) -> list[object]:
        """The settings that a fit depends on, as JSON values."""
        return [self.version, self.settings.seed, *filter(None, [self.options.recipe()])]

    def inputs(self, clip: ClipFeatures) -> Arrays:
        """What its scorers start from. All its ensemble members share them."""
        return {}

    def inputs_kept_by(self, clips: StoredClips) -> ClipTransform | None:
        """A transform that fitting runs, and whose results can stand for `inputs`."""
        return None

    def prepared(self, clip: ClipFeatures) -> Arrays:
        return clip.get(self.inputs_name) or self.inputs(clip)

    @property
    def inputs_name(self) -> str:
        return f"{self.name}/inputs"

    @abstractmethod
    def scorer(self, state: Arrays, classes: int, device: str) -> Scorer: ...


class ClassifierStream(Stream):
    """One that is cheap enough to cross-validate itself."""

    max_clips = 50_000  # it gets a sample of a larger training set, beside the whole

    @abstractmethod
    def fit(self, request: FitRequest) -> Arrays:
        """Its state, and under `HELD_OUT` each training clip's logits from cross-validation."""
