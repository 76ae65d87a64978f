"""A saved model, usable without Ray."""

import os
from dataclasses import dataclass

from dancerec import hardware, storage
from dancerec.corpus.clip import MISSING
from dancerec.errors import ClipError, DancerecError
from dancerec.features.extractor import Extractor
from dancerec.media.source import Source
from dancerec.model import Model, no_input
from dancerec.streams import features_for


@dataclass(frozen=True)
class Prediction:
    label: str
    probabilities: dict[str, float]  # the most likely first
    unsure: bool

    @property
    def confidence(self) -> float:
        return self.probabilities[self.label]


class Recognizer:
    """Names the dance in a file: `Recognizer.load("out/model").predict("clip.mp4").label`."""

    def __init__(self, model: Model, *, device: str | None = None) -> None:
        device = device or hardware.default_device()
        self._model = model
        self._model.panel.use(device)
        self._extractor = Extractor(
            features_for(model.settings),
            device=device,
            timeout_seconds=model.settings.resources.decode_timeout_seconds,
        )

    @classmethod
    def load(cls, location: str | os.PathLike[str], *, device: str | None = None) -> "Recognizer":
        """Opens a local or `s3://` model. It runs on a GPU if there is one, or on `device`."""
        return cls(Model.load(os.fspath(location)), device=device)

    @property
    def classes(self) -> list[str]:
        return list(self._model.classes)

    def predict(
        self,
        path: str | os.PathLike[str],
        *,
        start_seconds: float | None = None,
        end_seconds: float | None = None,
    ) -> Prediction:
        """Raises `ClipError` if the file cannot be read or has nothing that the model reads."""
        try:
            location = storage.absolute(os.fspath(path))
            file = storage.stat(location)
        except DancerecError as error:
            raise ClipError(str(error)) from None
        if file is None:
            is_folder = storage.is_folder(location)
            raise ClipError("is a folder: use `dancerec label`" if is_folder else MISSING)
        features = self._extractor.extract(Source(file, start_seconds, end_seconds)).features
        [result] = self._model.probabilities([features])
        if result is None:
            raise ClipError(no_input(self._model.settings))
        probabilities = zip(self._model.classes, result["model"].tolist(), strict=True)
        ranked = dict(sorted(probabilities, key=lambda pair: -pair[1]))
        label = next(iter(ranked))
        return Prediction(label, ranked, self._model.is_unsure(ranked[label]))
