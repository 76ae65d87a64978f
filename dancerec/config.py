"""Typed settings and presets. docs/settings.md explains each one."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from dancerec.errors import UsageError, suggest


def _split_commas(value: Any) -> Any:
    if isinstance(value, str):
        return [name.strip() for name in value.split(",") if name.strip()]
    return value


Names = Annotated[tuple[str, ...], BeforeValidator(_split_commas)]
Pixels = Annotated[int, Field(ge=75, le=1080)]  # 75 is the least that Inception v3 takes
Seconds = Annotated[float, Field(ge=1, le=600)]
Share = Annotated[float, Field(ge=0, le=1)]
Layer = Literal[
    "Conv2d_1a_3x3", "Mixed_5b", "Mixed_5c", "Mixed_5d", "Mixed_6a", "Mixed_6b", "Mixed_6c",
    "Mixed_6d", "Mixed_6e", "Mixed_7a", "Mixed_7b", "Mixed_7c", "fc",
]  # fmt: skip


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class CorpusSettings(Section):
    videos: str | None = None
    classes: Names = ()
    rename: dict[str, str] = {}
    published_images: bool = False


class WindowSettings(Section):
    length: Annotated[float, Field(ge=0.5, le=20_000)] | None = None
    overlap: NonNegativeFloat = 0
    unit: Literal["seconds", "frames"] = "seconds"

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.length is None:
            return self
        if self.unit == "frames" and (self.length % 1 or self.overlap % 1):
            raise ValueError("frames are counted in whole numbers")
        if self.overlap > 0.99 * self.length:
            raise ValueError("the overlap can be at most 99% of the length")
        return self


class ChunkSettings(Section):
    count: Annotated[int, Field(ge=1, le=256)] = 3
    frames: Annotated[int, Field(ge=3, le=64)] = 15
    rate: PositiveFloat | None = 15.0


class FrameSettings(Section):
    size: Pixels = 160
    quality: Annotated[int, Field(ge=1, le=100)] = 80


class FlowSettings(Section):
    method: Literal["dis", "raft", "published"] = "dis"
    size: Pixels = 160
    full_speed: PositiveFloat = 0.6


class PoseSettings(Section):
    method: Literal["blazepose", "keypoint_rcnn", "published"] = "blazepose"
    size: Pixels = 360
    detector_size: Pixels = 320
    people: Annotated[int, Field(ge=1, le=32)] = 3


class SoundSettings(Section):
    max_seconds: Seconds


class TrackSettings(Section):
    seconds: Annotated[float, Field(ge=1, le=30)] = 4.0
    max_seconds: Annotated[float, Field(ge=1, le=120)] = 16.0
    rate: Annotated[float, Field(ge=5, le=30)] = 10.0
    people: Annotated[int, Field(ge=1, le=32)] = 2


class EmbeddingSettings(Section):
    rate: Annotated[float, Field(gt=0, le=30)] = 4.0
    max_views: Annotated[int, Field(ge=1, le=32)] = 3


class TrajectorySettings(Section):
    size: Annotated[int, Field(ge=32, le=480)] = 120
    rate: PositiveFloat | None = 30.0
    max_seconds: Seconds = 30.0
    max_tracks: PositiveInt | None = 2000


class TrainingSettings(Section):
    """What the two networks have in common."""

    epochs: PositiveInt
    min_steps: NonNegativeInt
    batch_size: Annotated[int, Field(ge=2)]
    optimizer: Literal["adam", "sgd"] = "adam"
    learning_rate: PositiveFloat
    weight_decay: NonNegativeFloat = 0.0
    label_smoothing: Share = 0.1
    balance: Share = 0.5


class VisionSettings(TrainingSettings):
    epochs: PositiveInt = 8
    min_steps: NonNegativeInt = 40
    batch_size: Annotated[int, Field(ge=2)] = 16
    learning_rate: PositiveFloat = 3e-4
    pretrained_rate_factor: PositiveFloat = 0.1
    size: Pixels = 224
    motion_size: Pixels = 96
    tower_dropout: Annotated[float, Field(ge=0, lt=1)] = 0.2
    tune_from: Layer = "Mixed_5d"
    freeze_batch_norm: bool = True


class AudioSettings(TrainingSettings):
    epochs: PositiveInt = 30
    min_steps: NonNegativeInt = 120
    batch_size: Annotated[int, Field(ge=2)] = 8
    learning_rate: PositiveFloat = 0.005
    bands: Annotated[int, Field(ge=8, le=128)] = 84
    seconds: Annotated[float, Field(ge=0.5, le=600)] = 8.0
    crop_seconds: Annotated[float, Field(ge=0.5, le=600)] = 3.0


class WordsSettings(Section):
    small: Annotated[int, Field(ge=2, le=4000)] = 100
    large: Annotated[int, Field(ge=2, le=4000)] = 1000
    sample: Annotated[int, Field(ge=1000, le=1_000_000)] = 100_000
    encoding: Literal["auto", "bag-small", "bag-large", "graph-small", "graph-large", "through"] = (
        "auto"
    )
    power: Annotated[int, Field(ge=1, le=1000)] | None = None
    gamma: PositiveFloat = 5.0
    folds: Annotated[int, Field(ge=2)] = 5
    exact_clips: Annotated[int, Field(ge=10, le=20_000)] = 2000

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.encoding == "through" and self.power == 1:
            raise ValueError("a walk through the large codebook takes a power of at least 2")
        if self.small >= self.large:
            raise ValueError("the small codebook must have fewer words than the large one")
        return self


class FusionSettings(Section):
    method: Literal["auto", "average", "weighted", "svm"] = "auto"
    members: Annotated[int, Field(ge=1, le=10)] = 2
    unsure_below: Share = 0.6


class SearchSettings(Section):
    candidates: PositiveInt = 500
    folds: Annotated[int, Field(ge=2)] = 10
    max_clips: Annotated[int, Field(ge=100)] = 5000
    race: bool = True


class ResourceSettings(Section):
    """These change speed, never the recipe."""

    gpus: bool | None = None
    cuda: bool = True
    extract_workers: PositiveInt | None = None
    gpu_workers: PositiveInt | None = None
    train_workers: PositiveInt | None = None
    decode_timeout_seconds: PositiveFloat = 60.0


class Settings(Section):
    preset: str = "default"
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    streams: Annotated[Names, Field(min_length=1)] = (
        "vision",
        "audio",
        "rhythm",
        "kinematics",
        "xclip",
    )
    cross_validate: Annotated[int, Field(ge=2, le=100)] | None = None
    corpus: CorpusSettings = CorpusSettings()
    windows: WindowSettings = WindowSettings()
    chunks: ChunkSettings = ChunkSettings()
    frames: FrameSettings = FrameSettings()
    flow: FlowSettings = FlowSettings()
    pose: PoseSettings = PoseSettings()
    mel: SoundSettings = SoundSettings(max_seconds=30)
    onsets: SoundSettings = SoundSettings(max_seconds=600)
    tracks: TrackSettings = TrackSettings()
    embedding: EmbeddingSettings = EmbeddingSettings()
    trajectories: TrajectorySettings = TrajectorySettings()
    vision: VisionSettings = VisionSettings()
    audio: AudioSettings = AudioSettings()
    words: WordsSettings = WordsSettings()
    fusion: FusionSettings = FusionSettings()
    search: SearchSettings = SearchSettings()
    resources: ResourceSettings = ResourceSettings()
    published: dict[str, Share] = {}
    families: dict[str, Names] = {}

    def changed(self, changes: Mapping[str, Any]) -> "Settings":
        """A copy with `changes`, given as nested mappings or dotted keys."""
        values = self.model_dump()
        for key, value in flatten(changes):
            section, _, name = key.rpartition(".")
            (values[section] if section else values)[name] = value
        try:
            return Settings.model_validate(values)
        except ValidationError as error:
            faults = (
                f"{'.'.join(map(str, fault['loc']))} cannot be {fault['input']!r}: {fault['msg']}"
                for fault in error.errors()
            )
            raise UsageError("; ".join(faults) + ".") from None

    def to_yaml(self) -> str:
        return yaml.safe_dump(self.model_dump(mode="json"), sort_keys=False, allow_unicode=True)


PRESETS: dict[str, dict[str, Any]] = {
    "default": {},
    "small": {
        "streams": ["vision", "audio", "rhythm"],
        "chunks": {"count": 1},
        "frames": {"size": 96},
        "flow": {"size": 96},
        "pose": {"size": 240, "detector_size": 224, "people": 2},
        "vision": {"size": 75, "motion_size": 75, "epochs": 2, "min_steps": 30, "batch_size": 8},
        "audio": {"seconds": 3.0, "crop_seconds": 1.5, "epochs": 10, "min_steps": 50},
    },
    "paper": {
        "streams": ["vision", "audio"],
        "trajectories": {"rate": None, "max_seconds": 300, "max_tracks": None},
        "chunks": {"count": 64, "rate": None},
        "frames": {"size": 299, "quality": 90},
        "flow": {"method": "raft", "size": 299},
        "pose": {"method": "keypoint_rcnn", "detector_size": 640, "people": 8},
        "vision": {
            "size": 299,
            "motion_size": 299,
            "epochs": 100,
            "batch_size": 32,
            "optimizer": "sgd",
            "learning_rate": 0.01,
            "pretrained_rate_factor": 1.0,
            "weight_decay": 5e-4,
            "label_smoothing": 0.0,
            "balance": 0.0,
            "tower_dropout": 0.0,
            "freeze_batch_norm": False,
        },
        "mel": {"max_seconds": 8.0},
        "audio": {
            "epochs": 100,
            "batch_size": 32,
            "bands": 128,
            "crop_seconds": 8.0,
            "label_smoothing": 0.0,
            "balance": 0.0,
        },
        "fusion": {"method": "svm", "members": 1},
        "search": {"race": False},
    },
}

SECTIONS = {
    name: type(field.default)
    for name, field in Settings.model_fields.items()
    if isinstance(field.default, Section)
}
KEYS = [name for name in Settings.model_fields if name not in SECTIONS] + [
    f"{name}.{key}" for name, section in SECTIONS.items() for key in section.model_fields
]


def flatten(changes: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in changes.items():
        key = f"{prefix}{name}"
        if key in KEYS:
            yield key, value
        elif key not in SECTIONS:
            raise UsageError(f"There is no setting {key!r}. {suggest(key, [*KEYS, *SECTIONS])}")
        elif isinstance(value, Mapping):
            yield from flatten(value, f"{key}.")
        elif value is not None:
            example = next(iter(SECTIONS[key].model_fields))
            raise UsageError(f"{key} is a group of settings, such as {key}.{example}.")
