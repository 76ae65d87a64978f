"""A clip -> its features. Training and prediction both come through here."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError

from dancerec.errors import ClipError, DancerecError, first_few
from dancerec.features import weights
from dancerec.features.base import ClipFeatures, Compute, Feature
from dancerec.media.decoder import Decoder
from dancerec.media.source import Contents, Joints, Media, Request, Source

_DECODER_THREADS = 4  # at most; a worker of a cluster has one


@dataclass
class Extraction:
    """A clip's finished features, and the decoded input of those that wait for a GPU."""

    digest: str
    features: ClipFeatures
    waiting: dict[str, Media]


def clips_per_batch(features: Iterable[Feature]) -> int:
    """For the network half. The frames that RAFT waits for are hundreds of MB per clip."""
    return 2 if any(feature.needs_gpu for feature in features) else 8


class Extractor:
    def __init__(
        self, features: Mapping[str, Feature], *, device: str, timeout_seconds: float
    ) -> None:
        self._features = features
        self._decoder = Decoder(timeout_seconds, min(torch.get_num_threads(), _DECODER_THREADS))
        for feature in features.values():
            feature.device = device

    def contents(self, source: Source) -> Contents:
        return self._decoder.contents(source)

    def extract(self, source: Source, names: Iterable[str] | None = None) -> Extraction:
        [extraction] = self.finish([self.prepare(source, names)])
        if isinstance(extraction, ClipError):
            raise extraction
        return extraction

    def prepare(self, source: Source, names: Iterable[str] | None = None) -> Extraction:
        """The CPU half: decodes once for all of `names`, and computes those that want no GPU."""
        contents = self.contents(source)
        features: ClipFeatures = dict.fromkeys(self._features if names is None else names)
        stretch = contents.stretch(source)
        asked = {name: self._features[name].request(contents, *stretch) for name in features}
        media = self._read(source, contents, asked)
        for name in [name for name in media if not self._features[name].wants_gpu]:
            features[name] = self._compute(name, media.pop(name))
        return Extraction(contents.digest, features, media)

    def finish(self, clips: Sequence[Extraction]) -> list[Extraction | ClipError]:
        """The network half: each feature that waits takes all these clips as one batch."""
        try:
            for name, feature in self._features.items():
                if due := [clip for clip in clips if name in clip.waiting]:
                    media = [clip.waiting[name] for clip in due]
                    batch = self._compute(name, media, feature.compute_batch)
                    for clip, arrays in zip(due, batch, strict=True):
                        clip.features[name] = arrays
                        del clip.waiting[name]
        except ClipError as error:  # find out whose it is
            return [error] if len(clips) == 1 else [self.finish([clip])[0] for clip in clips]
        return list(clips)

    def sweep(
        self, source: Source, spans: np.ndarray, names: Iterable[str] | None = None
    ) -> Iterator[Extraction | ClipError]:
        """The features of each window in `spans`, which is (windows, 2) seconds in order.

        The picture is extracted once, in pieces about a window long, and each window is a slice of
        the pieces that it touches. Sound and skeletons cost little, so each window's are its own. A
        window that is damaged gives its error, and the rest go on.
        """
        contents, names = self.contents(source), list(self._features if names is None else names)
        heard = [name for name in names if self._features[name].hears or contents.has_joints]
        seen = [name for name in names if name not in heard]
        start, end = contents.stretch(source)
        count = round((end - start) / max(np.median(np.diff(spans)), 0.1))
        edges = np.linspace(start, end, max(count, 1) + 1)
        pieces: dict[int, ClipFeatures | None] = {}  # None if damaged
        computes: dict[str, Compute] = {}

        def piece(begins: float, ends: float, *, continues: bool) -> ClipFeatures:
            if not continues:
                computes.update({name: self._features[name].piece_by_piece() for name in seen})
            asked = {n: self._features[n].request_piece(contents, begins, ends) for n in seen}
            media = self._read(source, contents, asked)
            return {name: self._compute(name, one, computes[name]) for name, one in media.items()}

        def window(parts: list[ClipFeatures | None], begins: float, ends: float) -> Extraction:
            if None in parts:  # the damage may lie outside this window
                parts = [piece(begins, ends, continues=False)]
            features: ClipFeatures = dict.fromkeys(names)
            for name in seen:
                if own := [arrays for part in parts if part and (arrays := part.get(name))]:
                    features[name] = self._features[name].window(own, begins, ends)
            asked = {name: self._features[name].request(contents, begins, ends) for name in heard}
            for name, sound in self._read(source, contents, asked).items():
                features[name] = self._compute(name, sound)
            return Extraction(contents.digest, features, {})

        for begins, ends in spans.tolist():
            inner = edges[1:-1]
            touched = range(inner.searchsorted(begins, "right"), inner.searchsorted(ends) + 1)
            for n in (n for n in touched if n not in pieces):
                continues = n - 1 in pieces and None not in pieces.values()
                pieces[n] = None
                with suppress(ClipError):
                    pieces[n] = piece(edges[n], edges[n + 1], continues=continues)
            pieces = {n: arrays for n, arrays in pieces.items() if n >= touched[0]}
            try:
                yield window([pieces[n] for n in touched], begins, ends)
            except ClipError as error:
                yield error

    def _read(
        self, source: Source, contents: Contents, asked: dict[str, Request | None]
    ) -> dict[str, Media]:
        requests = {name: one for name, one in asked.items() if one is not None}
        return self._decoder.read(source, contents, requests) if requests else {}

    def _compute(self, name: str, media: Any, compute: Callable[[Any], Any] | None = None) -> Any:
        feature = self._features[name]
        if feature.weights and feature.models is None and not isinstance(media, Joints):
            try:
                feature.models = feature.load_models()
            except (OSError, RuntimeError, ValueError, SafetensorError) as error:
                raise DancerecError(
                    f"Cannot load {first_few(one.name for one in feature.weights)} from "
                    f"{weights.folder()} onto {feature.device}: {error}\n"
                    "If a file is damaged, delete it to fetch it again."
                ) from error
        try:
            return (compute or feature.compute)(media)
        except (MemoryError, torch.OutOfMemoryError, torch.AcceleratorError) as error:
            # The machine's fault, which would go on to fail every clip that came to it.
            raise DancerecError(f"Cannot compute {name} on {feature.device}: {error}") from error
        except DancerecError:
            raise
        except Exception as error:  # whatever a clip provokes stays that clip's failure
            raise ClipError(f"gave no {name} ({type(error).__name__}: {error})") from error
