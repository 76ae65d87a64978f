"""A trained model, and its folder of JSON and safetensors. Opening one runs no code."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import safetensors.numpy
from scipy.special import softmax

from dancerec import storage
from dancerec.config import Settings
from dancerec.errors import DancerecError, UsageError
from dancerec.features.base import Arrays, ClipFeatures
from dancerec.fusion import Fusion
from dancerec.fusion.svm import Candidate, Svm
from dancerec.hashing import content_hash, fingerprint
from dancerec.streams import make_streams
from dancerec.streams.panel import Panel, read_arrays

FORMAT = 1
FUSIONS = ("average", "weighted", "svm", "model")
_NOT_RECIPE = {"corpus", "resources", "published"}
_SVM_ARRAYS = ("support", "support_classes", "coefficients", "intercepts")


@dataclass(frozen=True)
class Model:
    settings: Settings  # its `streams` are those that were fitted
    classes: list[str]
    panel: Panel
    fusion: Fusion

    def probabilities(self, clips: Sequence[ClipFeatures]) -> list[Arrays | None]:
        """For each clip, (classes,) by each stream that it has input for and by each fusion."""
        results: list[Arrays | None] = []
        for members in self.panel(clips):
            if members is None:
                results.append(None)
                continue
            logits = {name: rows.mean(axis=0) for name, rows in members.items()}
            fused = self.fusion.probabilities(self.panel.stack([logits]))
            results.append(
                {name: softmax(row) for name, row in logits.items()}
                | {name: rows[0] for name, rows in fused.items()}
            )
        return results

    def is_unsure(self, confidence: float) -> bool:
        return confidence < self.settings.fusion.unsure_below

    @property
    def identity(self) -> str:
        return fingerprint(self._description())

    def save(self, folder: str) -> None:
        """Replaces any model in `folder`. One of the two is whole at every moment."""
        description = self._description()
        replaced = _files_of_model_in(folder)
        for member in (member for members in self.panel.members.values() for member in members):
            target = storage.join(folder, PurePosixPath(member).name)
            if _size(target) != _size(member):
                storage.write_bytes(target, storage.read_bytes(member))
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
            raise DancerecError(f"There is no model in {given}. `run` writes one to OUT/model.")
        try:
            return cls._from(folder, _description_in(folder))
        except (ValueError, KeyError, TypeError, UsageError) as error:
            raise DancerecError(f"The model in {folder} is damaged: {error}") from None

    @classmethod
    def _from(cls, folder: str, description: dict[str, Any]) -> "Model":
        if description["format"] != FORMAT:
            raise DancerecError(
                f"The model in {folder} has format {description['format']}, and this release "
                f"reads {FORMAT}. Upgrade dancerec."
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
        svm = Svm(
            Candidate(**fusion["svm"]),
            classes=len(classes),
            sharpness=fusion["sharpness"],
            **read_arrays(storage.join(folder, fusion["file"])),
        )
        return cls(
            settings,
            classes,
            Panel(make_streams(settings), members, len(classes)),
            Fusion(fusion["method"], np.array(fusion["stream_weights"]), svm),
        )

    def _svm_bytes(self) -> bytes:
        arrays = {name: getattr(self.fusion.svm, name) for name in _SVM_ARRAYS}
        return safetensors.numpy.save({name: a.copy(order="C") for name, a in arrays.items()})

    def _description(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "classes": self.classes,
            "members": {
                stream: [PurePosixPath(member).name for member in members]
                for stream, members in self.panel.members.items()
            },
            "fusion": {
                "method": self.fusion.method,
                "stream_weights": self.fusion.stream_weights.tolist(),
                "svm": self.fusion.svm.candidate._asdict(),
                "sharpness": self.fusion.svm.sharpness,
                "file": f"svm-{content_hash(self._svm_bytes())}.safetensors",
            },
            "settings": self.settings.model_dump(mode="json", exclude=_NOT_RECIPE),
        }


class Judge:
    """Reads from each clip only its best class and that one's probability, by each method."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self.identity = model.identity

    def use(self, device: str) -> None:
        self._model.panel.use(device)

    def __call__(self, clips: Sequence[ClipFeatures]) -> list[Arrays | None]:
        return [
            result and {name: np.array([p.argmax(), p.max()]) for name, p in result.items()}
            for result in self._model.probabilities(clips)
        ]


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
