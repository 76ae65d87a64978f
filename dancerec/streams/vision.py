"""Three-stream Inception v3 (Wysoczańska and Trzciński): frames, flow and skeletons."""

from typing import Any

import cv2
import numpy as np
import safetensors.torch
import torch
from torch import nn

from dancerec.config.settings import VisionSettings
from dancerec.features.base import Arrays, ClipFeatures
from dancerec.features.frames import decompress
from dancerec.features.pose.drawing import draw_skeletons
from dancerec.features.stills import INCEPTION_WEIGHTS
from dancerec.streams.base import Stream
from dancerec.streams.network import Inputs, NetworkStream
from dancerec.streams.vector import VectorStream

TOWER_WIDTH = 1000
JOINT_WIDTH = 2048
FRAME_FOCUS = 0.75


class Tower(nn.Module):
    """Inception v3 on a chunk whose frames are stacked as channels."""

    def __init__(self, frames: int, settings: VisionSettings) -> None:
        from torchvision.models import Inception3

        super().__init__()
        self.inception = Inception3(TOWER_WIDTH, aux_logits=False, init_weights=False)
        self.inception.Conv2d_1a_3x3.conv = nn.Conv2d(3 * frames, 32, 3, stride=2, bias=False)
        layers = dict(self.inception.named_children())
        self._frozen = list(layers.values())[: list(layers).index(settings.tune_from)]
        for layer in self._frozen:
            layer.requires_grad_(False)
        self._freeze_batch_norm = settings.freeze_batch_norm

    def forward(self, chunks: torch.Tensor) -> torch.Tensor:
        """(batch, height, width, 3 * frames) uint8 -> (batch, 1000)."""
        return self.inception(chunks.float().mul_(2 / 255).sub_(1).permute(0, 3, 1, 2))

    def train(self, mode: bool = True) -> "Tower":
        super().train(mode)
        for layer in self._frozen:
            layer.eval()
        for module in self.modules():
            if self._freeze_batch_norm and isinstance(module, nn.BatchNorm2d):
                module.eval()
        return self

    def load_imagenet(self, imagenet: dict[str, torch.Tensor], *, focus: float) -> None:
        """Red starts from a chunk's first third, green from its second and blue from its last.

        A still scene then looks as it did to ImageNet, and motion as coloured fringes whose order
        is the frames' order. Tiling the kernel, as the paper does, would see only the mean frame.
        A share `focus` of the kernel goes to the middle frame instead, which keeps detail sharp.
        """
        first, own = "Conv2d_1a_3x3.conv.weight", self.inception.state_dict()
        frames = own[first].shape[1] // 3
        share = nn.functional.one_hot(torch.arange(frames) * 3 // frames).float()  # (frames, 3)
        share *= (1 - focus) / share.sum(0)
        share[frames // 2] += focus
        kernel = imagenet[first][:, None] * share[..., None, None]
        pretrained = {name: imagenet[name] for name in own if not name.startswith("fc.")}
        self.inception.load_state_dict(own | pretrained | {first: kernel.flatten(1, 2)})


class ThreeStreamInception(nn.Module):
    def __init__(self, classes: int, frames: int, settings: VisionSettings) -> None:
        super().__init__()
        self.towers = nn.ModuleDict({name: Tower(frames, settings) for name in Vision.reads})
        # Silences whole towers at random, so that the head cannot lean on one that memorises.
        self.tower_dropout = nn.Dropout1d(settings.tower_dropout)
        self.joint = nn.Sequential(
            nn.Linear(len(self.towers) * TOWER_WIDTH, JOINT_WIDTH),
            nn.ReLU(),
            nn.Linear(JOINT_WIDTH, classes),
        )

    def forward(self, *chunks: torch.Tensor) -> torch.Tensor:
        outputs = [tower(chunk) for tower, chunk in zip(self.towers.values(), chunks, strict=True)]
        return self.joint(self.tower_dropout(torch.stack(outputs, dim=1)).flatten(1))


class FrozenInception(VectorStream):
    """What ImageNet alone can tell. With few clips it beats any tuning, so `vision` has both."""

    reads = ("stills",)

    def describe(self, clip: ClipFeatures) -> np.ndarray:
        assert clip["stills"]
        return np.sqrt(clip["stills"]["vectors"].astype(np.float32).mean(axis=(0, 1)))


class Vision(NetworkStream):
    reads = ("frames", "flow", "pose")
    weights = (INCEPTION_WEIGHTS,)

    def parts(self) -> dict[str, Stream]:
        frozen = FrozenInception(self.settings, f"{self.name}-frozen")
        return {self.name: self} | ({frozen.name: frozen} if self.training.with_frozen else {})

    @property
    def recipe(self) -> list[object]:
        own = self.training.model_copy(update={"with_frozen": False})  # that is a fit of its own
        return [*super().recipe[:-1], own.recipe()]

    @property
    def training(self) -> VisionSettings:
        return self.settings.vision

    def build(self, classes: int) -> ThreeStreamInception:
        return ThreeStreamInception(classes, self.settings.chunks.frames, self.training)

    def prepare(self, network: Any) -> list[dict[str, Any]]:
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
        frames = _stack(clip["frames"], view, corner, extent, self.training.size)
        flow = _stack(clip["flow"], view, corner, extent, self.training.motion_size)
        pose = _stack(clip["pose"], view, corner, extent, self.training.motion_size)
        if rng:
            levels = (np.arange(256) - 128) * rng.uniform(0.75, 1.25) + 128 + rng.uniform(-25, 25)
            frames = cv2.LUT(frames, levels.clip(0, 255).astype(np.uint8))
        return frames, flow, pose


def _stack(
    arrays: Arrays | None, chunk: int, corner: np.ndarray, extent: np.ndarray, size: int
) -> np.ndarray:
    """The part of a chunk at `corner` with `extent` (x and y, in 0..1), squeezed to a square."""
    assert arrays
    if "keypoints" in arrays:
        keypoints = (arrays["keypoints"][chunk] - (*corner, 0)) / (*extent, 1)
        images = [draw_skeletons(people, size, size) for people in keypoints]
    else:
        images = decompress(arrays, chunk)
        edges = np.array([corner, corner + extent]) * images[0].shape[1::-1]
        (left, top), (right, bottom) = edges.round().astype(int)
        images = [cv2.resize(image[top:bottom, left:right], (size, size)) for image in images]
    return cv2.merge(images)
