"""What can be read, what it holds, and what can be asked of it."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from dancerec.errors import ClipError, UsageError
from dancerec.storage import File
from dancerec.utils.hashing import fingerprint

MAX_SIDE_PIXELS = 8192
MAX_HOURS = 24
MAX_PEOPLE = 100  # in a skeleton file
MAX_SKELETON_BYTES = 2 << 30
SAMPLE_RATE = 22_050
SILENCE = 1e-4  # -80 dB of full scale
REVISION = 2  # of the reading of files; see `Source.revision`
NOMINAL_FRAME_RATE = 30  # of what has none: numbered pictures, and sound
# The size of pose's frames. Shrinking those is quicker than scaling the full picture again.
SHARED_SIDE = 360


class Images(NamedTuple):
    """A video that was published as numbered pictures."""

    pattern: str  # a location with `%04d` where the number goes
    numbers: tuple[int, ...]
    version: str

    def location(self, index: int) -> str:
        return f"{self.numbers[index]:04d}".join(self.pattern.rsplit("%04d", 1))


@dataclass(frozen=True, eq=False, kw_only=True)
class InMemoryClip:
    """Frames, samples or both, which `Recognizer` takes in place of a file."""

    frames: np.ndarray | None = None  # (frames, height, width, 3) uint8 RGB
    frame_rate: float | None = None  # per second
    samples: np.ndarray | None = None  # (samples,) or (2, samples), floats in -1..1
    sample_rate: int | None = None  # per second

    def __post_init__(self) -> None:
        frames, samples = self.frames, self.samples
        if frames is None and samples is None:
            raise UsageError("Give frames, samples or both.")
        if frames is not None:
            frames = np.asarray(frames)
            if frames.shape[3:] != (3,) or frames.dtype != np.uint8 or not frames.size:
                raise UsageError(
                    f"frames must be (frames, height, width, 3) uint8, not {frames.shape} "
                    f"{frames.dtype}."
                )
            if (self.frame_rate or 0) <= 0:
                raise UsageError("frames need their frame_rate, such as 30.")
        if samples is not None:
            samples = np.atleast_2d(samples)
            if (
                samples.ndim > 2
                or len(samples) > 2
                or samples.dtype.kind != "f"
                or not samples.size
            ):
                raise UsageError(
                    f"samples must be floats, as (samples,) or (2, samples), not {samples.shape} "
                    f"{samples.dtype}."
                )
            if (self.sample_rate or 0) <= 0:
                raise UsageError("samples need their sample_rate, such as 44100.")


@dataclass(frozen=True, slots=True)
class Source:
    """A stretch of a media or skeleton file, or of numbered pictures with sound in `file`."""

    file: File | None
    start_seconds: float | None = None
    end_seconds: float | None = None
    layers: dict[str, Images] | None = None  # "rgb", and "flow" and "pose" if published
    cut_from: str | None = None  # for a window, stands for its recording and the way it was cut
    sound: File | None = None  # heard if `file` is mute
    prefers_sound: bool = False  # and then even if it is not
    frame_rate: float | None = None  # of a folder of OpenPose's files, which do not say
    arrays: "InMemoryClip | None" = None  # in place of any file
    # Raised for a file that an earlier release misread, so that nothing made from that is reused.
    revision: int = 1
    end_cell: str | None = None  # where in a table `end_seconds` was typed
    known_as: tuple[File | None, File | None] | None = None  # `file` and `sound` before a move

    @property
    def location(self) -> str:
        """The file, or the first picture."""
        if self.layers:
            return self.layers["rgb"].location(0)
        return self.file.location if self.file else "The clip"

    @property
    def whole(self) -> "Source":
        """The recording that it is a stretch of."""
        return self.between(None, None)

    def between(self, start: float | None, end: float | None) -> "Source":
        return replace(self, start_seconds=start, end_seconds=end, end_cell=None)

    @property
    def key(self) -> str:
        """Changes with the files, the stretch and the revision, and with nothing else."""
        file, sound = self.known_as or (self.file, self.sound)
        key = fingerprint(file, self.start_seconds, self.end_seconds, self.layers)
        if sound or self.revision > 1:
            key = fingerprint(key, sound, self.revision)
        if self.prefers_sound or self.frame_rate:
            key = fingerprint(key, self.prefers_sound, self.frame_rate)
        return fingerprint(key, self.cut_from) if self.cut_from else key


@dataclass(frozen=True)
class Contents:
    """What a source holds. Time 0 is its first picture or, if it has none, its first sound."""

    seconds: float
    has_audio: bool
    digest: str  # the same for byte-identical files
    width: int = 0  # as displayed
    height: int = 0
    frame_seconds: np.ndarray = field(default_factory=lambda: np.empty(0))
    layers: tuple[str, ...] = ()  # of pictures
    has_joints: bool = False

    def stretch(self, source: Source) -> tuple[float, float]:
        """The start and end of the part that `source` asks for."""
        start = source.start_seconds or 0.0
        if start < 0 or (source.end_seconds is not None and source.end_seconds <= start):
            raise ClipError(f"has nothing from {start:g} s to {source.end_seconds} s")
        # Rounding puts an end a little late. Milliseconds or frame numbers put it far later.
        if source.end_cell and (source.end_seconds or 0) > self.seconds + max(5, self.seconds / 10):
            raise ClipError(
                f"lasts {self.seconds:.1f} s, but should end at {source.end_seconds:g} s "
                f"({source.end_cell}): write times as seconds, or as minutes:seconds"
            )
        if start >= self.seconds:
            raise ClipError(f"starts at {start:g} s, but the file lasts {self.seconds:.1f} s")
        return start, min(source.end_seconds or self.seconds, self.seconds)

    def fit(self, short_side: int) -> tuple[int, int]:
        """The (width, height) with that shorter side. Panoramas come out smaller."""
        short, long = sorted((self.width, self.height))
        scale = min(short_side / short, 2.5 * short_side / long)
        return max(round(self.width * scale), 16), max(round(self.height * scale), 16)


class FrameRequest(NamedTuple):
    indices: np.ndarray  # (chunks, frames) positions in `Contents.frame_seconds`
    short_side: int
    layer: str = "rgb"
    via_side: int = 0  # frames are scaled to this first, if it is larger


class SoundRequest(NamedTuple):
    start_seconds: float
    end_seconds: float
    sample_rate: int = SAMPLE_RATE


class JointsRequest(NamedTuple):
    start_seconds: float
    end_seconds: float


class Frames(NamedTuple):
    """The answer to a `FrameRequest`. Requests of one size share one `pool`."""

    pool: np.ndarray  # (distinct frames, height, width, 3) uint8 RGB
    positions: np.ndarray  # (chunks, frames) in `pool`
    seconds: np.ndarray  # (chunks, frames)

    def chunk(self, number: int) -> np.ndarray:
        return self.pool[self.positions[number]]


class Sound(NamedTuple):
    samples: np.ndarray  # (samples,) float32 mono, at the rate that was asked for
    start_seconds: float


class Joints(NamedTuple):
    points: np.ndarray  # (frames, people, 17, 2 or 3), as `media.joints` describes
    rate: float  # frames per second
    start_seconds: float


Request = FrameRequest | SoundRequest | JointsRequest
Media = Frames | Sound | Joints


def check_limits(*, width: int = 0, height: int = 0, seconds: float = 0) -> None:
    if max(width, height) > MAX_SIDE_PIXELS:
        raise ClipError(
            f"is {width}x{height}, over the limit of {MAX_SIDE_PIXELS} pixels per side: "
            "scale it down"
        )
    if seconds > MAX_HOURS * 3600:
        raise ClipError(
            f"lasts {seconds / 3600:.0f} hours, over the limit of {MAX_HOURS}: cut it into parts"
        )
