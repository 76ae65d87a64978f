"""Three-stream Inception v3 (Wysoczańska and Trzciński): frames, flow and skeletons."""

from typing import Any

import cv2
import numpy as np

from dancerec.config.settings import Settings, VisionSettings
from dancerec.features.base import ClipFeatures
from dancerec.features.frames import decompress
from dancerec.features.pose.drawing import draw_skeletons
from dancerec.features.pose.series import keypoints_at
from dancerec.features.stills import INCEPTION_WEIGHTS
from dancerec.streams.base import Stream
from dancerec.streams.network import Inputs, NetworkStream
from dancerec.streams.vector import VectorStream

FRAME_FOCUS = 0.75


class FrozenInception(VectorStream):
    """What ImageNet alone can tell. With few clips it beats any tuning, so `vision` has both."""

    reads = ("stills",)
    scoring_cost = 0.5

    def describe(self, clip: ClipFeatures) -> np.ndarray:
        assert clip["stills"]
        return np.sqrt(clip["stills"]["vectors"].astype(np.float32).mean(axis=(0, 1)))


class Vision(NetworkStream):
    reads: tuple[str, ...] = ("frames", "flow", "pose")
    weights = (INCEPTION_WEIGHTS,)
    core_seconds, scoring_cost = 0.1, 2.0

    def __init__(self, settings: Settings, name: str = "") -> None:
        super().__init__(settings, name)
        if settings.vision_uses_tracks:
            self.reads, self.also_reads = ("frames", "flow"), ("tracks",)

    def parts(self) -> dict[str, Stream]:
        frozen = FrozenInception(self.settings, f"{self.name}-frozen")
        return {self.name: self} | ({frozen.name: frozen} if self.training.with_frozen else {})

    @property
    def recipe(self) -> list[object]:
        # Those show elsewhere: as a fit of its own, and in the features that this one reads.
        own = self.training.model_copy(update={"with_frozen": False, "from_tracks": False})
        return [*super().recipe[:-1], own.recipe()]

    @property
    def training(self) -> VisionSettings:
        return self.settings.vision

    def build(self, classes: int) -> Any:
        from dancerec.networks.inception import ThreeStreamInception

        own = self.training.tune_from, self.training.freeze_batch_norm, self.training.tower_dropout
        return ThreeStreamInception(classes, self.settings.chunks.frames, *own)

    def prepare(self, network: Any) -> list[dict[str, Any]]:
        import safetensors.torch

        imagenet = safetensors.torch.load_file(self.weights[0].fetch() / "model.safetensors")
        for name, tower in network.towers.items():
            tower.load_imagenet(imagenet, focus=FRAME_FOCUS if name == "frames" else 0)
        new, pretrained = [], []
        for name, parameter in network.named_parameters():
            if name.startswith("joint.") or ".fc." in name:
                new.append(parameter)
            elif parameter.requires_grad:
                pretrained.append(parameter)
        gentle_rate = self.training.learning_rate * self.training.pretrained_rate_factor
        return [{"params": new}, {"params": pretrained, "lr": gentle_rate}]

    def views(self, clip: ClipFeatures) -> int:
        assert clip["frames"]
        return len(clip["frames"]["seconds"])

    def example(self, clip: ClipFeatures, view: int, rng: np.random.Generator | None) -> Inputs:
        """Three (size, size, 3 * frames) uint8. Never mirrored: dances have a left and a right."""
        corner, extent = np.zeros(2), np.ones(2)
        if rng:
            extent = rng.uniform(0.7, 1, 2)
            corner = rng.uniform(0, 1 - extent)
        assert clip["frames"] and clip["flow"]
        images, size = decompress(clip["frames"], view), self.training.motion_size
        frames = _stack(images, corner, extent, self.training.size)
        flow = _stack(decompress(clip["flow"], view), corner, extent, size)
        skeletons = None if self.also_reads else clip["pose"]
        if skeletons and "jpeg" in skeletons:
            pose = _stack(decompress(skeletons, view), corner, extent, size)
        else:
            if skeletons:
                keypoints = skeletons["keypoints"][view]
            else:
                keypoints = keypoints_at(clip["tracks"], clip["frames"]["seconds"][view])
                keypoints[..., 0] *= images[0].shape[0] / images[0].shape[1]
            keypoints = (keypoints - (*corner, 0)) / (*extent, 1)
            pose = cv2.merge([draw_skeletons(people, size, size) for people in keypoints])
        if rng:
            levels = (np.arange(256) - 128) * rng.uniform(0.75, 1.25) + 128 + rng.uniform(-25, 25)
            frames = cv2.LUT(frames, levels.clip(0, 255).astype(np.uint8))
        return frames, flow, pose


def _stack(
    images: list[np.ndarray], corner: np.ndarray, extent: np.ndarray, size: int
) -> np.ndarray:
    """The part of a chunk at `corner` with `extent` (x and y, in 0..1), squeezed to a square."""
    edges = np.array([corner, corner + extent]) * images[0].shape[1::-1]
    (left, top), (right, bottom) = edges.round().astype(int)
    return cv2.merge([cv2.resize(image[top:bottom, left:right], (size, size)) for image in images])
