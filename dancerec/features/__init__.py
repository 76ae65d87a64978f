"""What is extracted from a clip: arrays in, arrays out."""

from collections.abc import Callable, Iterable

from dancerec.config.settings import Settings
from dancerec.features.base import Feature
from dancerec.features.embedding import Embedding
from dancerec.features.flow import flow_feature
from dancerec.features.frames import StoredFrames
from dancerec.features.mel import Mel
from dancerec.features.onsets import Onsets
from dancerec.features.pose.features import Tracks, pose_feature
from dancerec.features.stills import Stills
from dancerec.features.trajectories import DenseTrajectories

FEATURES: dict[str, Callable[[Settings], Feature]] = {
    "frames": lambda settings: StoredFrames(settings.chunks, settings.frames),
    "flow": flow_feature,
    "pose": pose_feature,
    "mel": lambda settings: Mel(settings.mel),
    "onsets": lambda settings: Onsets(settings.onsets),
    "tracks": lambda settings: Tracks(settings.tracks, settings.pose),
    "stills": lambda settings: Stills(),
    "embedding": lambda settings: Embedding(settings.embedding),
    "trajectories": lambda settings: DenseTrajectories(settings.trajectories),
}


def make_features(names: Iterable[str], settings: Settings) -> dict[str, Feature]:
    return {name: FEATURES[name](settings) for name in names}
