"""Features -> one vector a clip. A new stream is one file here and one line in `STREAMS`."""

from collections.abc import Iterable

from dancerec.config import Settings
from dancerec.errors import UsageError, suggest
from dancerec.features import make_features
from dancerec.features.base import Feature
from dancerec.streams.audio import Audio
from dancerec.streams.base import Stream
from dancerec.streams.kinematics import Kinematics
from dancerec.streams.rhythm import Rhythm
from dancerec.streams.vision import Vision
from dancerec.streams.words import Words
from dancerec.streams.xclip import XClip

STREAMS: dict[str, type[Stream]] = {
    "vision": Vision,
    "audio": Audio,
    "words": Words,
    "rhythm": Rhythm,
    "kinematics": Kinematics,
    "xclip": XClip,
}


def make_streams(settings: Settings) -> dict[str, Stream]:
    for name in settings.streams:
        if name not in STREAMS:
            raise UsageError(f"There is no stream {name!r}. {suggest(name, STREAMS)}")
    return {name: STREAMS[name](settings) for name in settings.streams}


def features_for(settings: Settings) -> dict[str, Feature]:
    """What the chosen streams read, and nothing else."""
    streams = make_streams(settings).values()
    return make_features((name for stream in streams for name in stream.reads), settings)


def weights_for(parts: Iterable[Feature | Stream]) -> list[str]:
    return sorted({name for part in parts for name in part.weights})
