"""Features -> a score for each class. docs/extending.md shows how to add a stream."""

from collections.abc import Iterable
from importlib.metadata import entry_points

from dancerec.config.settings import Settings
from dancerec.corpus.folders import is_sound
from dancerec.corpus.manifest import Manifest
from dancerec.errors import UsageError, suggest
from dancerec.features import FEATURES
from dancerec.features.activity import ACTIVITY, Activity
from dancerec.features.backbones import BACKBONES
from dancerec.features.base import Feature
from dancerec.features.weights import Weights
from dancerec.media.skeletons import is_skeleton
from dancerec.streams.audio import Audio
from dancerec.streams.backbone import BackboneStream
from dancerec.streams.base import Stream
from dancerec.streams.kinematics import Kinematics
from dancerec.streams.movement import Movement
from dancerec.streams.rhythm import Rhythm
from dancerec.streams.vision import Vision
from dancerec.streams.words import Words
from dancerec.streams.xclip import XClip

_RESERVED = ("average", "weighted", "svm", "model", "result", "doubt", "sketch", ACTIVITY)
STREAMS: dict[str, type[Stream]] = {
    "vision": Vision,
    "audio": Audio,
    "words": Words,
    "rhythm": Rhythm,
    "kinematics": Kinematics,
    "movement": Movement,
    "xclip": XClip,
}


def make_streams(settings: Settings) -> dict[str, Stream]:
    """The parts of the chosen streams."""
    backbones = dict.fromkeys([*BACKBONES, *settings.backbones], BackboneStream)
    if taken := settings.backbones.keys() & {*STREAMS, *FEATURES, *_RESERVED}:
        raise UsageError(f"The name {min(taken)!r} is taken. Give the backbone another.")
    streams: dict[str, Stream] = {}
    for name in settings.streams:
        kind = STREAMS.get(name) or backbones.get(name) or _installed(name, [*STREAMS, *backbones])
        streams |= kind(settings, name).parts()
    return streams


def stream_of(part: str) -> str:
    return part.removesuffix("-frozen")


def _installed(name: str, others: Iterable[str]) -> type[Stream]:
    # An entry point, and not an import path, so that a saved model cannot choose what code runs.
    offered = entry_points(group="dancerec.streams")
    if name not in offered.names:
        raise UsageError(f"There is no stream {name!r}. {suggest(name, [*others, *offered.names])}")
    return offered[name].load()


def features_for(settings: Settings) -> dict[str, Feature]:
    return features_of(make_streams(settings).values())


def features_of(streams: Iterable[Stream]) -> dict[str, Feature]:
    """What they read and, if any of them looks, whether anything moves."""
    features = {name: one for stream in streams for name, one in stream.features().items()}
    return features | (
        {} if all(one.hears for one in features.values()) else {ACTIVITY: Activity()}
    )


def weights_for(parts: Iterable[Feature | Stream], clips: Manifest | None = None) -> list[Weights]:
    """Without those that none of the `clips` could need, going by their files' names."""
    seen = heard = clips is None
    for source in clips.sources.values() if clips else ():
        has_joints = is_skeleton(source.file)
        seen |= not (has_joints or is_sound(source.location))
        heard |= bool(source.sound) or not has_joints
    needed = (part for part in parts if (heard if getattr(part, "hears", False) else seen))
    return sorted({weights.name: weights for part in needed for weights in part.weights}.values())


def training_weights(settings: Settings, clips: Manifest | None = None) -> list[Weights]:
    return weights_for([*features_for(settings).values(), *make_streams(settings).values()], clips)
