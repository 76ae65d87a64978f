"""Typed settings. docs/settings.md explains each one."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import (
    AfterValidator,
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

from dancerec.config.presets import PRESETS
from dancerec.errors import UsageError, suggest


def _split_commas(value: Any) -> Any:
    if isinstance(value, str):
        return [name.strip() for name in value.split(",") if name.strip()]
    return value


def _not_one(folds: int) -> int:
    if folds == 1:
        raise ValueError("it takes at least 2 folds, or 0 for none")
    return folds


Names = Annotated[tuple[str, ...], BeforeValidator(_split_commas)]
Pixels = Annotated[int, Field(ge=75, le=1080)]  # 75 is the least that Inception v3 takes
Seconds = Annotated[float, Field(ge=1, le=600)]
Share = Annotated[float, Field(ge=0, le=1)]
StreamName = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]*$")]
Layer = Literal[
    "Conv2d_1a_3x3", "Mixed_5b", "Mixed_5c", "Mixed_5d", "Mixed_6a", "Mixed_6b", "Mixed_6c",
    "Mixed_6d", "Mixed_6e", "Mixed_7a", "Mixed_7b", "Mixed_7c", "fc",
]  # fmt: skip


@dataclass(frozen=True)
class Added:
    """Marks a setting that came after a release, with the value that behaves as that release did.

    At that value the setting is left out of recipes, so stored features and fits keep their
    names. A saved model that lacks the setting gets that value, whatever the default has become.
    """

    was: Any


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @classmethod
    def of(cls, values: Mapping[str, Any], prefix: str = "") -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            faults = (
                f"{'.'.join(map(str, [prefix, *fault['loc']])).lstrip('.')} cannot be "
                f"{fault['input']!r}: {fault['msg']}"
                for fault in error.errors()
            )
            raise UsageError("; ".join(faults) + ".") from None

    def recipe(self) -> dict[str, Any]:
        """Its values as JSON, for naming what they produce."""
        values = self.model_dump(mode="json")
        for name, value in self:
            if isinstance(value, Section):
                values[name] = value.recipe()
            elif Added(values[name]) in type(self).model_fields[name].metadata:
                del values[name]
        return values

    @classmethod
    def from_recipe(cls, recipe: Mapping[str, Any]) -> Self:
        values = dict(recipe)
        for name, declared in cls.model_fields.items():
            if isinstance(declared.default, Section) and name in values:
                values[name] = declared.default.from_recipe(values[name])
            for mark in declared.metadata:
                if isinstance(mark, Added):
                    values.setdefault(name, mark.was)
        return cls.of(values)


class CorpusSettings(Section):
    videos: str | None = None
    classes: Names = ()
    rename: dict[str, str] = {}
    published_images: bool = False
    find_related: bool = True
    openpose_rate: Annotated[float, Field(ge=1, le=2000)] | None = None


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
    keep_apart: Annotated[bool, Added(was=False)] = True


class SoundSettings(Section):
    max_seconds: Seconds


class TrackSettings(Section):
    seconds: Annotated[float, Field(ge=1, le=30)] = 4.0
    max_seconds: Annotated[float, Field(ge=1, le=120)] = 16.0
    rate: Annotated[float, Field(ge=5, le=30)] = 10.0
    people: Annotated[int, Field(ge=1, le=32)] = 2
    method: Annotated[Literal["blazepose", "keypoint_rcnn"], Added(was="blazepose")] = "blazepose"


class EmbeddingSettings(Section):
    rate: Annotated[float, Field(gt=0, le=30)] = 4.0
    max_views: Annotated[int, Field(ge=1, le=32)] = 3
    framing: Annotated[Literal["dancers", "centre"], Added(was="centre")] = "dancers"


class BackboneSettings(Section):
    """A pretrained Hugging Face model. What is left as None comes from the model's own files."""

    kind: Literal["picture", "video", "sound"]
    model: str
    revision: Annotated[str, Field(pattern=r"^[\w.-]+$")] = "main"
    layer: int = -1
    size: Annotated[int, Field(ge=16, le=1080)] | None = None
    frames: Annotated[int, Field(ge=1, le=64)] | None = None
    max_views: Annotated[int, Field(ge=1, le=32)] = 3
    highest_hz: Annotated[int, Field(ge=1000)] | None = None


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
    with_frozen: Annotated[bool, Added(was=False)] = True
    from_tracks: Annotated[bool | None, Added(was=False)] = None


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
    skip_spare: Annotated[bool, Added(was=False)] = True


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
        "whisper",
        "kinematics",
        "movement",
        "xclip",
    )
    cross_validate: Annotated[int, Field(ge=0, le=100), AfterValidator(_not_one)] | None = None
    large_batches: Annotated[bool, Added(was=False)] = True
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
    backbones: Annotated[dict[StreamName, BackboneSettings], Added(was={})] = {}
    stream_options: Annotated[dict[str, dict[str, Any]], Added(was={})] = {}
    fusion: FusionSettings = FusionSettings()
    search: SearchSettings = SearchSettings()
    resources: ResourceSettings = ResourceSettings()
    published: dict[str, Share] = {}
    families: dict[str, Names] = {}

    @model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, given: dict[str, Any]) -> dict[str, Any]:
        name = str(given.get("preset") or "default").lower()
        if name not in PRESETS:
            raise UsageError(f"There is no preset {name!r}. {suggest(name, PRESETS)}")
        values: dict[str, Any] = PRESETS[name] | given | {"preset": name}
        for section, own in PRESETS[name].items():
            if isinstance(own, dict) and isinstance(values[section], dict):
                values[section] = own | values[section]
        return values

    @property
    def vision_uses_tracks(self) -> bool:
        """By default it does if other streams follow the dancers anyway, and in the same way."""
        if self.vision.from_tracks is not None:
            return self.vision.from_tracks
        are_followed = bool({"kinematics", "movement"} & set(self.streams))
        return are_followed and self.pose.method == self.tracks.method

    def changed(self, changes: Mapping[str, Any]) -> "Settings":
        """A copy with `changes`, given as nested mappings or dotted keys."""
        values = self.model_dump()
        for key, value in flatten(changes):
            section, _, name = key.rpartition(".")
            (values[section] if section else values)[name] = value
        if values["preset"] != self.preset:
            raise UsageError("A preset comes before any changes: start from Settings(preset=...).")
        return Settings.of(values)

    def to_yaml(self) -> str:
        return yaml.safe_dump(self.model_dump(mode="json"), sort_keys=False, allow_unicode=True)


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
