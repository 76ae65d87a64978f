"""What every feature is: a request for frames or sound, and a function of the answer."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from dancerec.config.settings import ChunkSettings, Section
from dancerec.errors import ClipError
from dancerec.features.weights import Weights
from dancerec.media.source import Contents, FrameRequest, Request

Arrays = dict[str, np.ndarray]
ClipFeatures = dict[str, Arrays | None]  # None: the clip lacks that picture or sound
Compute = Callable[[Any], Arrays | None]


class Feature(ABC):
    """Cheap to make and to pickle: its models load on first use, on `device`."""

    version = 1  # raised when the same settings come to give other arrays
    weights: tuple[Weights, ...] = ()
    hears = False  # it reads sound, and not frames
    wants_gpu = False  # `compute` runs a network, and so belongs to a step's network half
    needs_gpu = False  # it reads hundreds of frames, and takes minutes without
    device = "cpu"
    models: Any = None  # what `load_models` gave

    def __init__(self, *sections: Section) -> None:
        self.recipe = [self.version, *(section.recipe() for section in sections)]

    def load_models(self) -> Any:
        return None

    @abstractmethod
    def request(self, contents: Contents, start: float, end: float) -> Request | None:
        """What to decode of the stretch from `start` to `end`; None if there is nothing."""

    @abstractmethod
    def compute(self, media: Any) -> Arrays | None:
        """The arrays for the `Frames` or `Sound` that answered the request."""

    def prepare(self, media: Any) -> Any:
        """What a CPU does for `compute_batch`, such as cropping."""
        return media

    def compute_batch(self, clips: Sequence[Any]) -> list[Arrays | None]:
        """`compute` for several prepared clips. A network takes them as one batch."""
        return list(map(self.compute, clips))

    def request_piece(self, contents: Contents, start: float, end: float) -> Request | None:
        """`request` for a piece of a long recording, which windows will be sliced from."""
        return self.request(contents, start, end)

    def piece_by_piece(self) -> Compute:
        """`compute` for the consecutive pieces of one long recording."""
        return self.compute

    def window(self, pieces: Sequence[Arrays], start: float, end: float) -> Arrays:
        """The arrays of a window, sliced from those of the pieces that it touches."""
        whole = join(pieces)
        kept = centred_in(whole["seconds"], start, end)
        return {name: rows[kept] for name, rows in whole.items()}


class NetworkFeature(Feature):
    """One that writes `compute_batch`, and perhaps `prepare`, in the place of `compute`."""

    wants_gpu = True

    def compute(self, media: Any) -> Arrays | None:
        return self.compute_batch([self.prepare(media)])[0]

    @abstractmethod
    def compute_batch(self, clips: Sequence[Any]) -> list[Arrays | None]: ...


class ChunkFeature(Feature):
    """A feature of the chunks that `choose_chunks` picks."""

    extra_frames: ClassVar[int] = 0
    via_side: ClassVar[int] = 0

    def __init__(self, chunks: ChunkSettings, settings: Any, layer: str = "rgb") -> None:
        super().__init__(chunks, settings)
        self.chunks = chunks
        self.settings = settings
        self.layer = layer

    def request(self, contents: Contents, start: float, end: float) -> FrameRequest | None:
        if not contents.layers:
            return None
        if self.layer not in contents.layers:
            raise ClipError(
                f"has no published {self.layer} images, which {self.layer}.method needs"
            )
        indices = choose_chunks(contents.frame_seconds, start, end, self.chunks)
        frames = self.chunks.frames + self.extra_frames
        return FrameRequest(indices[:, :frames], self.settings.size, self.layer, self.via_side)


def choose_chunks(
    frame_seconds: np.ndarray, start: float, end: float, settings: ChunkSettings
) -> np.ndarray:
    """Chunks spread over a stretch, without overlap: (chunks, frames + 1) frame indices.

    The extra frame ends a chunk's last flow pair. A clip shorter than a chunk holds its last frame.
    """
    first = on_screen(frame_seconds, start)
    last = max(first, on_screen(frame_seconds, end - 0.01))
    if settings.rate is None:
        steps = last - first + 1
    else:
        steps = int(
            (min(end, frame_seconds[last] + 1 / settings.rate) - start) * settings.rate + 0.2
        )
    count = int(np.clip(steps // settings.frames, 1, settings.count))
    # Each chunk sits in the middle of an equal share of the stretch.
    spare = max(steps - count * settings.frames, 0)
    numbers = np.arange(count)
    starts = numbers * settings.frames + spare * (2 * numbers + 1) // (2 * count)
    positions = starts[:, None] + np.arange(settings.frames + 1)
    if settings.rate is None:
        return np.minimum(first + positions, last)
    return np.minimum(on_screen(frame_seconds, start + positions / settings.rate), last)


def on_screen(frame_seconds: np.ndarray, seconds: Any) -> Any:
    """The frames that show at these times. The slack absorbs containers' rounding."""
    return np.maximum(frame_seconds.searchsorted(seconds + 0.005, "right") - 1, 0)


def middle_of(start: float, end: float, seconds: float) -> tuple[float, float]:
    trim = max(end - start - seconds, 0) / 2
    return start + trim, end - trim


def time_span(clip: ClipFeatures) -> np.ndarray:
    """The first and the last moment that its features show."""
    times = [one["seconds"].ravel() for one in clip.values() if one and "seconds" in one]
    known = np.concatenate([*times, np.empty(0)])
    return np.array([known.min(), known.max()] if len(known) else [0.0, 0.0])


def join(pieces: Sequence[Arrays]) -> Arrays:
    return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}


def centred_in(seconds: np.ndarray, start: float, end: float) -> np.ndarray:
    """Which of (chunks, frames) have their middle in the window or, if none has, the nearest."""
    middles = seconds.mean(axis=1)
    inside = np.flatnonzero((start <= middles) & (middles < end))
    return inside if len(inside) else np.abs(middles - (start + end) / 2).argmin(keepdims=True)
