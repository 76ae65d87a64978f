"""A trained model, and its folder of JSON and safetensors. Opening one runs no code."""

import json
import logging
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import safetensors.numpy
from scipy.special import softmax

from dancerec import storage
from dancerec.classifiers.svm import Candidate, Svm
from dancerec.config.settings import Settings
from dancerec.errors import DamagedFile, DancerecError, UsageError
from dancerec.features.base import Arrays, ClipFeatures, Feature
from dancerec.fusion import Fusion
from dancerec.fusion.spare import PICTURE
from dancerec.fusion.weighted import WeightedFusion, present
from dancerec.inference.answers import DOUBT, SKETCH, Doubt, reason_for
from dancerec.media.source import Contents
from dancerec.storage.hashed import hashed_name, read_arrays, read_verified
from dancerec.streams import features_of, make_streams, stream_of
from dancerec.streams.ensemble import SECONDS, STILL, Ensemble, needed
from dancerec.utils.hashing import fingerprint

log = logging.getLogger(__name__)

FORMAT = 2
_ENOUGH_SECONDS = 5  # to answer for, however long the training clips were
_NOT_RECIPE = {"corpus", "resources", "published", "families", "cross_validate"}
# The features' versions in a model that records none. Its streams all have version 1.
_FIRST_VERSIONS = dict.fromkeys(
    ["frames", "flow", "pose", "tracks", "embedding", "trajectories"], 2
)


class Predictor(ABC):
    """What answers: a trained model, or zero-shot. Cheap to pickle until it is first used."""

    settings: Settings
    classes: list[str]
    clip_seconds: float  # about the shortest that it has learnt to answer for

    @property
    @abstractmethod
    def identity(self) -> str:
        """Changes whenever the probabilities would."""

    @property
    @abstractmethod
    def features(self) -> dict[str, Feature]: ...

    @abstractmethod
    def use(self, device: str) -> None: ...

    @abstractmethod
    def probabilities(self, clips: Sequence[ClipFeatures]) -> list[Arrays | None]:
        """For each clip, (classes,) by each method, `model` among them, with `DOUBT` and `SKETCH`.

        None if it has no input.
        """

    def needs(self, contents: Contents) -> Collection[str]:
        """The features that make a difference for such a clip."""
        return self.features.keys()

    def reason(self, confidence: float, doubt: int) -> str | None:
        return reason_for(confidence, doubt, self.settings.fusion.unsure_below)


@dataclass
class Model(Predictor):
    settings: Settings  # its `streams` are those that were fitted
    classes: list[str]
    ensemble: Ensemble
    fusion: Fusion
    clip_seconds: float
    knows_stills: bool = False  # it has learnt from clips in which nothing moves
    trained_on: np.ndarray | None = None  # (files,) uint64, as `digest_numbers` gives them

    @property
    def identity(self) -> str:
        description = self._description()
        del description["settings"]["fusion"]["unsure_below"]
        raised = {
            kind: later
            for kind, versions in self._versions().items()
            if (later := {n: v for n, v in versions.items() if v != _first_version(kind, n)})
        }
        return fingerprint(description | raised)

    @property
    def features(self) -> dict[str, Feature]:
        return features_of(
            one for name, one in self.ensemble.streams.items() if self._members[name]
        )

    def needs(self, contents: Contents) -> Collection[str]:
        if not (contents.layers and PICTURE in self.ensemble.spare):
            return self.features.keys()
        names = needed(list(self.ensemble.streams), self.ensemble.spare)
        return features_of(self.ensemble.streams[name] for name in names).keys()

    def use(self, device: str) -> None:
        self.ensemble.use(device)

    def probabilities(self, clips: Sequence[ClipFeatures]) -> list[Arrays | None]:
        return self.fuse(self.ensemble(clips))

    def fuse(self, results: Sequence[Arrays | None]) -> list[Arrays | None]:
        """An ensemble's results -> probabilities by each stream, by each fusion, and `without`."""
        scores, novelty = self.ensemble.combine(results)
        has = present(scores)
        answers: list[Arrays] = [{} for _ in results]

        def give(method: str, clips: Any, rows: np.ndarray) -> None:
            for clip, row in zip(np.flatnonzero(clips), rows, strict=True):
                answers[clip][method] = row

        def give_weighted(method: str, parts: np.ndarray) -> None:
            clips, only = has[:, parts].any(axis=1), np.where(parts[:, None], scores, np.nan)
            give(method, clips, self.fusion.weighted.probabilities(only[clips]))

        owners = np.array(list(map(stream_of, self.ensemble.streams)))
        for name in self.settings.streams:
            if (own := owners == name).sum() > 1:
                give_weighted(name, own)
            else:
                clips = has[:, own.argmax()]
                give(name, clips, softmax(scores[clips, own.argmax()], axis=1))
            give_weighted(without(name), ~own)
        if (usable := has.any(axis=1)).any():
            for method, rows in self.fusion.probabilities(scores[usable]).items():
                give(method, usable, rows)
            if spare := self.ensemble.spare:  # a run has scored those too, for its report
                names = np.array(list(self.ensemble.streams))
                has = np.array([np.isin(names, needed(names[own].tolist(), spare)) for own in has])
                scores = np.where(has[:, :, None], scores, np.nan)
                give("model", usable, self.fusion.weighted.probabilities(scores[usable]))
        sketches = self.ensemble.sketches(results, has * self.fusion.skills**2)
        unfamiliar = self.fusion.is_unfamiliar(scores, novelty, self.ensemble.hears)
        # Features begin a little after the clip does, and end a little before.
        least_seconds = 0.85 * min(self.clip_seconds / 2, _ENOUGH_SECONDS)
        for answer, result, is_unfamiliar in zip(answers, results, unfamiliar, strict=True):
            if result and STILL in result and not self.knows_stills:
                answer.setdefault("model", softmax(self.fusion.weighted.log_prior))
                answer[DOUBT] = np.array([Doubt.NO_DANCE])
            elif result and answer:
                doubt = Doubt.SHORT if result[SECONDS][0] < least_seconds else Doubt.NONE
                answer[DOUBT] = np.array([Doubt.UNFAMILIAR if is_unfamiliar else doubt])
        return [
            one | {SKETCH: own} if one else None for one, own in zip(answers, sketches, strict=True)
        ]

    def files(self) -> Iterator[tuple[str, bytes]]:
        """What its folder holds, with model.json last."""
        for stream, names in self._members.items():
            yield from zip(names, map(read_verified, self.ensemble.members[stream]), strict=False)
        description: dict[str, Any] = self._description() | {"versions": self._versions()}
        yield description["fusion"]["file"], self._svm_bytes()
        if self.trained_on is not None:
            data = safetensors.numpy.save({"digests": self.trained_on})
            description["trained_on"] = hashed_name("clips", data)
            yield description["trained_on"], data
        description["checksum"] = fingerprint(description)
        yield "model.json", json.dumps(description, indent=2).encode()

    @classmethod
    def load(cls, folder: str) -> "Model":
        """Opens a model's folder, or the OUT folder that holds it."""
        given = storage.absolute(folder)
        for folder in (given, storage.join(given, "model")):
            if storage.stat(storage.join(folder, "model.json")):
                break
        else:
            raise DancerecError(
                f"There is no model in {given}. `run` writes one to OUT/model, and `zero-shot` "
                "in its place needs none."
            )
        try:
            return cls._from(
                folder, json.loads(storage.read_bytes(storage.join(folder, "model.json")))
            )
        except (ValueError, KeyError, TypeError) as error:
            raise DamagedFile(
                f"The model in {folder} is damaged: {error}. Copy it again, or run its job again."
            ) from None
        except UsageError as error:
            raise DancerecError(
                f"The model in {folder} needs a later dancerec, or a package that is not "
                f"installed. {error}"
            ) from None

    @classmethod
    def _from(cls, folder: str, description: dict[str, Any]) -> "Model":
        if description["format"] != FORMAT:
            raise DancerecError(
                f"The model in {folder} has format {description['format']}, and this release "
                f"reads {FORMAT}. Use the release that saved it, or train it again."
            )
        if description.pop("checksum", None) not in (None, fingerprint(description)):
            raise ValueError("model.json does not match its checksum")
        for name in _files(description):
            if storage.stat(storage.join(folder, name)) is None:
                raise ValueError(f"{name} is missing")
            read_verified(storage.join(folder, name))
        settings = Settings.from_recipe(description["settings"])
        classes, fusion = description["classes"], description["fusion"]
        members = {
            stream: [storage.join(folder, name) for name in names]
            for stream, names in description["members"].items()
        }
        arrays = read_arrays(storage.join(folder, fusion["file"]))
        svm = Svm.from_arrays(Candidate(**fusion["svm"]), arrays, len(classes), fusion["sharpness"])
        weighted = WeightedFusion(np.array(fusion["weights"]), np.array(fusion["log_prior"]))
        clips = description.get("trained_on")
        model = cls(
            settings,
            classes,
            Ensemble(make_streams(settings), members, len(classes), description.get("spare")),
            Fusion(fusion["method"], weighted, svm, np.array(fusion["skills"])),
            description["clip_seconds"],
            description.get("knows_stills", False),
            read_arrays(storage.join(folder, clips))["digests"] if clips else None,
        )
        model._compare_versions(description.get("versions", {}))
        return model

    def _versions(self) -> dict[str, dict[str, int]]:
        return {
            "features": {name: feature.version for name, feature in self.features.items()},
            "streams": {name: stream.version for name, stream in self.ensemble.streams.items()},
        }

    def _compare_versions(self, saved: dict[str, dict[str, int]]) -> None:
        for kind, versions in self._versions().items():
            for name, today in versions.items():
                then = saved.get(kind, {}).get(name, _first_version(kind, name))
                if then > today:
                    raise UsageError(f"It has version {then} of {name}, and this has {today}.")
                if then < today:
                    log.warning("%s has changed since this model was trained: train it again", name)

    @property
    def _members(self) -> dict[str, list[str]]:
        """Without those of streams that only look, and that no picture needs."""
        spare, streams = self.ensemble.spare.get(PICTURE, ()), self.ensemble.streams
        unused = {n for n in spare if not streams[n].hears and streams[n].reads != ("tracks",)}
        return {name: [] if name in unused else own for name, own in self.ensemble.names.items()}

    def _svm_bytes(self) -> bytes:
        return safetensors.numpy.save(self.fusion.svm.arrays)

    def _description(self) -> dict[str, Any]:
        recipe = {k: v for k, v in self.settings.recipe().items() if k not in _NOT_RECIPE}
        if rate := self.settings.corpus.openpose_rate:  # `predict` has no other way to know it
            recipe["corpus"] = {"openpose_rate": rate}
        return {
            "format": FORMAT,
            "classes": self.classes,
            "clip_seconds": self.clip_seconds,
            "knows_stills": self.knows_stills,
            "members": self._members,
            **({"spare": self.ensemble.spare} if self.ensemble.spare else {}),
            "fusion": {
                "method": self.fusion.method,
                "weights": self.fusion.weighted.weights.tolist(),
                "log_prior": self.fusion.weighted.log_prior.tolist(),
                "skills": self.fusion.skills.tolist(),
                "svm": self.fusion.svm.candidate._asdict(),
                "sharpness": self.fusion.svm.sharpness,
                "file": hashed_name("svm", self._svm_bytes()),
            },
            "settings": recipe,
        }


def without(stream: str) -> str:
    """The name of the weighted fusion of all the other streams."""
    return f"without {stream}"


def digest_numbers(digests: Iterable[str]) -> np.ndarray:
    return np.array([int(digest[:16], 16) for digest in digests], np.uint64)


def no_input(settings: Settings) -> str:
    return f"lacks the picture, sound or skeletons that {' or '.join(settings.streams)} needs"


def _first_version(kind: str, name: str) -> int:
    return _FIRST_VERSIONS.get(name, 1) if kind == "features" else 1


def _files(description: dict[str, Any]) -> set[str]:
    names = {name for names in description["members"].values() for name in names}
    names |= {description["fusion"]["file"], *filter(None, [description.get("trained_on")])}
    if any("/" in name or not name.endswith(".safetensors") for name in names):
        raise ValueError("it names a file that is not its own")
    return names
