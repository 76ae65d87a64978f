"""A clip -> its features. Training and prediction both come through here."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, TypeVar

import numpy as np
from safetensors import SafetensorError

from dancerec.errors import ClipError, DancerecError, first_few
from dancerec.features import weights
from dancerec.features.base import ClipFeatures, Compute, Feature
from dancerec.features.pieces import keep_joints, slice_window
from dancerec.media.decoder import Decoder
from dancerec.media.source import Contents, Joints, Request, Source
from dancerec.media.windows import touched
from dancerec.utils import hardware
from dancerec.utils.prefetch import prefetched

_DECODER_THREADS = 4  # at most; a worker of a cluster has one
_GPU_LIBRARIES = re.compile("cuda|cudnn|cublas|out of memory|allocate memory", re.IGNORECASE)
T = TypeVar("T")


@dataclass
class Extraction:
    """A clip's finished features, and the prepared input of those that wait for a GPU."""

    digest: str
    features: ClipFeatures
    waiting: dict[str, Any]


def clips_per_batch(features: Iterable[Feature], device: str) -> int:
    """For the network half. The frames that RAFT waits for are hundreds of MB per clip."""
    if device == "cpu":  # which gains nothing by more
        return 1
    return 2 if any(feature.needs_gpu for feature in features) else 8


class Extractor:
    def __init__(
        self, features: Mapping[str, Feature], *, device: str, timeout_seconds: float
    ) -> None:
        self._features = features
        self._decoder = Decoder(timeout_seconds, min(hardware.threads(), _DECODER_THREADS))
        self._decoder.start()
        self.use(device)

    def use(self, device: str) -> None:
        """For the networks that have not been loaded yet."""
        self._device = device
        for feature in self._features.values():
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
        contents, names = self.contents(source), self._features if names is None else names
        stretch = contents.stretch(source)
        asked = {name: self._features[name].request(contents, *stretch) for name in names}
        return self._prepare(source, contents, asked, {})

    def prepare_pieces(
        self, source: Source, spans: Iterable[Sequence[float]], names: Sequence[str]
    ) -> Iterator[Extraction | ClipError]:
        """`prepare` for pieces of a recording, in order. A damaged one gives its error."""
        contents, reached = self.contents(source), None
        for start, end in spans:
            if start != reached:
                computes = {name: self._features[name].piece_by_piece() for name in names}
            asked = {n: self._features[n].request_piece(contents, start, end) for n in names}
            try:
                piece, reached = self._prepare(source, contents, asked, computes), end
                yield piece
            except ClipError as error:
                yield error

    def finish(self, clips: Sequence[Extraction]) -> list[Extraction | ClipError]:
        """The network half: each feature that waits takes all these clips as one batch."""
        try:
            for name, feature in self._features.items():
                if due := [clip for clip in clips if name in clip.waiting]:
                    self._load(feature)
                    batch = self._run(name, feature.compute_batch, [c.waiting[name] for c in due])
                    for clip, arrays in zip(due, batch, strict=True):
                        clip.features[name] = arrays
                        del clip.waiting[name]
        except ClipError as error:  # find out whose it is
            return [error] if len(clips) == 1 else [self.finish([clip])[0] for clip in clips]
        return list(clips)

    def sweep(
        self,
        source: Source,
        spans: np.ndarray,
        edges: np.ndarray,
        names: Iterable[str] | None = None,
    ) -> Iterator[ClipFeatures | ClipError]:
        """The features of each of the (windows, 2) `spans`, sliced from the pieces at `edges`."""
        features = {name: self._features[name] for name in names or self._features}
        needs = [touched(edges, *span) for span in spans.tolist()]
        due = sorted({number for numbers in needs for number in numbers})
        prepared = self.prepare_pieces(
            source, (edges[n : n + 2].tolist() for n in due), list(features)
        )
        pieces: dict[int, Extraction | ClipError] = {}
        upcoming = zip(due, chain.from_iterable(self.finish_in_batches(prepared)), strict=True)
        for numbers, (start, end) in zip(needs, spans.tolist(), strict=True):
            pieces = {n: piece for n, piece in pieces.items() if n >= numbers[0]}
            while numbers[-1] not in pieces:
                pieces.update([next(upcoming)])
            whole = [piece.features for n in numbers if isinstance(piece := pieces[n], Extraction)]
            if len(whole) == len(numbers):
                yield slice_window(features, whole, start, end)
            else:  # the damage may lie outside this window
                yield self.window(source, (start, end), features)

    def window(
        self, source: Source, span: Sequence[float], names: Iterable[str]
    ) -> ClipFeatures | ClipError:
        try:
            return self.extract(source.between(*span), names).features
        except ClipError as error:
            return error

    def finish_in_batches(
        self, clips: Iterable[Extraction | T]
    ) -> Iterator[list[Extraction | ClipError | T]]:
        """In order, as the next batch is decoded. Whatever else is among `clips` is passed on."""
        clips, size = iter(clips), clips_per_batch(self._features.values(), self._device)
        for batch in prefetched(iter(lambda: list(islice(clips, size)), [])):
            done = iter(self.finish([one for one in batch if isinstance(one, Extraction)]))
            yield [next(done) if isinstance(one, Extraction) else one for one in batch]

    def _prepare(
        self,
        source: Source,
        contents: Contents,
        asked: Mapping[str, Request | None],
        of_piece: Mapping[str, Compute],
    ) -> Extraction:
        requests = {name: one for name, one in asked.items() if one is not None}
        clip = Extraction(contents.digest, dict.fromkeys(asked), {})
        for name, media in (
            self._decoder.read(source, contents, requests) if requests else {}
        ).items():
            feature = self._features[name]
            if isinstance(media, Joints):
                clip.features[name] = self._run(
                    name, keep_joints if of_piece else feature.compute, media
                )
            elif feature.wants_gpu:
                clip.waiting[name] = self._run(name, feature.prepare, media)
            else:
                self._load(feature)
                clip.features[name] = self._run(name, of_piece.get(name, feature.compute), media)
        return clip

    def _load(self, feature: Feature) -> None:
        try:
            if feature.weights and feature.models is None:
                feature.models = feature.load_models()
        except (OSError, RuntimeError, ValueError, SafetensorError) as error:
            raise DancerecError(
                f"Cannot load {first_few(one.name for one in feature.weights)} from "
                f"{weights.folder()} onto {feature.device}: {error}\n"
                "If a file is damaged, delete it to fetch it again."
            ) from error

    def _run(self, name: str, compute: Callable[[Any], Any], media: Any) -> Any:
        try:
            return compute(media)
        except DancerecError:
            raise
        except Exception as error:
            # A machine's fault would go on to fail every clip. GPU libraries raise plain errors.
            is_runtime = isinstance(error, RuntimeError)
            is_gpus = is_runtime and (self._device != "cpu" or _GPU_LIBRARIES.search(str(error)))
            if is_gpus or isinstance(error, MemoryError | OSError | ImportError):
                raise DancerecError(f"Cannot compute {name} on {self._device}: {error}") from error
            raise ClipError(f"gave no {name} ({type(error).__name__}: {error})") from error
