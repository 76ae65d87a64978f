"""A trained model, and its folder of JSON and safetensors. Opening one runs no code."""

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import safetensors.numpy
from scipy.special import softmax

from dancerec import storage
from dancerec.config import Settings
from dancerec.errors import DancerecError, UsageError
from dancerec.features.base import Arrays, ClipFeatures, Feature
from dancerec.fusion import Fusion
from dancerec.fusion.weighing import Weighing, present
from dancerec.hashing import content_hash, fingerprint
from dancerec.streams import features_for, make_streams
from dancerec.streams.panel import Panel, read_arrays
from dancerec.svm import Candidate, Svm

FORMAT = 2
_NOT_RECIPE = {"corpus", "resources", "published", "families", "cross_validate"}


class Predictor(ABC):
    """What answers: a trained model, or zero-shot. Cheap to pickle until it is first used."""

    settings: Settings
    classes: list[str]
    clip_seconds: float  # about the shortest that it has learnt to judge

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
        """For each clip, (classes,) by each method, `model` among them; None if it has no input."""

    def is_unsure(self, confidence: float) -> bool:
        return confidence < self.settings.fusion.unsure_below


@dataclass
class Model(Predictor):
    settings: Settings  # its `streams` are those that were fitted
    classes: list[str]
    panel: Panel
    fusion: Fusion
    clip_seconds: float

    @property
    def identity(self) -> str:
        description = self._description()
        del description["settings"]["fusion"]["unsure_below"]
        return fingerprint(description)

    @property
    def features(self) -> dict[str, Feature]:
        return features_for(self.settings)

    def use(self, device: str) -> None:
        self.panel.use(device)

    def probabilities(self, clips: Sequence[ClipFeatures]) -> list[Arrays | None]:
        return self.fuse(self.panel(clips))

    def fuse(self, results: Sequence[Arrays | None]) -> list[Arrays | None]:
        """A panel's results -> probabilities by each stream, by each fusion, and `without`."""
        scores, novelty = self.panel.combine(results)
        has = present(scores)
        answers: list[Arrays] = [{} for _ in results]

        def give(method: str, clips: Any, rows: np.ndarray) -> None:
            for clip, row in zip(np.flatnonzero(clips), rows, strict=True):
                answers[clip][method] = row

        for number, name in enumerate(self.panel.streams):
            give(name, has[:, number], softmax(scores[has[:, number], number], axis=1))
            others = scores.copy()
            others[:, number] = np.nan
            clips = present(others).any(axis=1)
            give(without(name), clips, self.fusion.weighing.probabilities(others[clips]))
        if (clips := has.any(axis=1)).any():
            for method, rows in self.fusion.probabilities(scores[clips], novelty[clips]).items():
                give(method, clips, rows)
        return [answer or None for answer in answers]

    def save(self, folder: str) -> None:
        """Replaces any model in `folder`. One of the two is whole at every moment."""
        description = self._description()
        replaced = _files_of_model_in(folder)
        for stream, members in self.panel.members.items():
            for name, member in zip(self.panel.names[stream], members, strict=True):
                if _size(storage.join(folder, name)) != _size(member):
                    storage.write_bytes(storage.join(folder, name), storage.read_bytes(member))
        storage.write_bytes(storage.join(folder, description["fusion"]["file"]), self._svm_bytes())
        text = json.dumps(description, indent=2)
        storage.write_bytes(storage.join(folder, "model.json"), text.encode())
        for name in replaced - _files(description):
            storage.remove(storage.join(folder, name))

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
            return cls._from(folder, _description_in(folder))
        except (ValueError, KeyError, TypeError, UsageError) as error:
            raise DancerecError(f"The model in {folder} is damaged: {error}") from None

    @classmethod
    def _from(cls, folder: str, description: dict[str, Any]) -> "Model":
        if description["format"] != FORMAT:
            raise DancerecError(
                f"The model in {folder} has format {description['format']}, and this release "
                f"reads {FORMAT}. Use the release that saved it, or train it again."
            )
        for name in _files(description):
            if storage.stat(storage.join(folder, name)) is None:
                raise ValueError(f"{name} is missing. Copy the whole folder.")
        settings = Settings().changed(description["settings"])
        classes, fusion = description["classes"], description["fusion"]
        members = {
            stream: [storage.join(folder, name) for name in names]
            for stream, names in description["members"].items()
        }
        arrays = read_arrays(storage.join(folder, fusion["file"]))
        svm = Svm.from_arrays(Candidate(**fusion["svm"]), arrays, len(classes), fusion["sharpness"])
        weighing = Weighing(np.array(fusion["weights"]), np.array(fusion["log_prior"]))
        return cls(
            settings,
            classes,
            Panel(make_streams(settings), members, len(classes)),
            Fusion(fusion["method"], weighing, svm, np.array(fusion["skills"])),
            description["clip_seconds"],
        )

    def _svm_bytes(self) -> bytes:
        return safetensors.numpy.save(self.fusion.svm.arrays)

    def _description(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "classes": self.classes,
            "clip_seconds": self.clip_seconds,
            "members": self.panel.names,
            "fusion": {
                "method": self.fusion.method,
                "weights": self.fusion.weighing.weights.tolist(),
                "log_prior": self.fusion.weighing.log_prior.tolist(),
                "skills": self.fusion.skills.tolist(),
                "svm": self.fusion.svm.candidate._asdict(),
                "sharpness": self.fusion.svm.sharpness,
                "file": f"svm-{content_hash(self._svm_bytes())}.safetensors",
            },
            "settings": self.settings.model_dump(mode="json", exclude=_NOT_RECIPE),
        }


def without(stream: str) -> str:
    """The name of the weighted fusion of all the other streams."""
    return f"without {stream}"


def no_input(settings: Settings) -> str:
    return f"lacks the picture or sound that {' or '.join(settings.streams)} needs"


def _size(location: str) -> int | None:
    file = storage.stat(location)
    return file.size if file else None


def _description_in(folder: str) -> dict[str, Any]:
    return json.loads(storage.read_bytes(storage.join(folder, "model.json")))


def _files(description: dict[str, Any]) -> set[str]:
    names = {name for names in description["members"].values() for name in names}
    names.add(description["fusion"]["file"])
    if any("/" in name or not name.endswith(".safetensors") for name in names):
        raise ValueError("it names a file that is not its own.")
    return names


def _files_of_model_in(folder: str) -> set[str]:
    try:
        return _files(_description_in(folder))
    except (DancerecError, ValueError, KeyError, TypeError):
        return set()
