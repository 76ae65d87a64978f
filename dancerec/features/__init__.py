"""Frames, flow, pose and mel: arrays in, arrays out."""

from collections.abc import Callable, Iterable

from dancerec.config import Settings
from dancerec.features.base import Feature
from dancerec.features.flow import flow_feature
from dancerec.features.frames import StoredFrames
from dancerec.features.mel import Mel
from dancerec.features.pose import pose_feature

FEATURES: dict[str, Callable[[Settings], Feature]] = {
    "frames": lambda settings: StoredFrames(settings.chunks, settings.frames),
    "flow": flow_feature,
    "pose": pose_feature,
    "mel": lambda settings: Mel(settings.mel),
}


def make_features(names: Iterable[str], settings: Settings) -> dict[str, Feature]:
    return {name: FEATURES[name](settings) for name in names}
