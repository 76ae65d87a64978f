"""A clip -> its features. Training and prediction both come through here."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import torch
from safetensors import SafetensorError

from dancerec import weights
from dancerec.errors import ClipError, DancerecError
from dancerec.features.base import Arrays, ClipFeatures, Feature
from dancerec.media.decoder import Decoder
from dancerec.media.source import Media, Source


@dataclass
class Extraction:
    """A clip's finished features, and the decoded input of those that wait for a GPU."""

    digest: str
    features: ClipFeatures
    waiting: dict[str, Media]


class Extractor:
    def __init__(
        self, features: Mapping[str, Feature], *, device: str, timeout_seconds: float
    ) -> None:
        self._features = features
        self._decoder = Decoder(timeout_seconds)
        for feature in features.values():
            feature.device = device

    def extract(self, source: Source, names: Iterable[str] | None = None) -> Extraction:
        return self.finish(self.begin(source, names))

    def begin(self, source: Source, names: Iterable[str] | None = None) -> Extraction:
        """Decodes once for all the features in `names`, and computes those that want no GPU."""
        contents = self._decoder.contents(source)
        start, end = contents.stretch(source)
        features: ClipFeatures = dict.fromkeys(self._features if names is None else names)
        requests = {name: self._features[name].request(contents, start, end) for name in features}
        media = self._decoder.read(source, contents, {n: r for n, r in requests.items() if r})
        for name in [name for name in media if not self._features[name].wants_gpu]:
            features[name] = self._compute(name, media.pop(name))
        return Extraction(contents.digest, features, media)

    def finish(self, extraction: Extraction) -> Extraction:
        while extraction.waiting:
            name, media = extraction.waiting.popitem()
            extraction.features[name] = self._compute(name, media)
        return extraction

    def _compute(self, name: str, media: Media) -> Arrays | None:
        feature = self._features[name]
        if feature.weights and feature.models is None:
            try:
                feature.models = feature.load_models()
            except (OSError, RuntimeError, ValueError, SafetensorError) as error:
                raise DancerecError(
                    f"Cannot load {', '.join(feature.weights)} from {weights.folder()} onto "
                    f"{feature.device}: {error}\nIf a file is damaged, delete it to fetch it again."
                ) from error
        try:
            return feature.compute(media)
        except (MemoryError, torch.OutOfMemoryError, torch.AcceleratorError) as error:
            # The machine's fault, which would go on to fail every clip that came to it.
            raise DancerecError(f"Cannot compute {name} on {feature.device}: {error}") from error
        except Exception as error:  # whatever a clip provokes stays that clip's failure
            raise ClipError(f"gave no {name} ({type(error).__name__}: {error})") from error
