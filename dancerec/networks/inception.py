"""Inception v3: as ImageNet left it, and as the three towers of Wysoczańska and Trzciński."""

import torch
from torch import nn
from torchvision.models import Inception3

TOWER_WIDTH = 1000
JOINT_WIDTH = 2048
TOWERS = ("frames", "flow", "pose")
_POOLED = ("Mixed_6e", "Mixed_7b")  # the last one knows more of ImageNet's things than of postures


class Tower(nn.Module):
    """Inception v3 on a chunk whose frames are stacked as channels."""

    def __init__(self, frames: int, tune_from: str, freeze_batch_norm: bool) -> None:
        super().__init__()
        self.inception = Inception3(TOWER_WIDTH, aux_logits=False, init_weights=False)
        self.inception.Conv2d_1a_3x3.conv = nn.Conv2d(3 * frames, 32, 3, stride=2, bias=False)
        layers = dict(self.inception.named_children())
        self._frozen = list(layers.values())[: list(layers).index(tune_from)]
        for layer in self._frozen:
            layer.requires_grad_(False)
        self._freeze_batch_norm = freeze_batch_norm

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
    def __init__(
        self,
        classes: int,
        frames: int,
        tune_from: str,
        freeze_batch_norm: bool,
        tower_dropout: float,
    ) -> None:
        super().__init__()
        self.towers = nn.ModuleDict(
            {name: Tower(frames, tune_from, freeze_batch_norm) for name in TOWERS}
        )
        # Silences whole towers at random, so that the head cannot lean on one that memorises.
        self.tower_dropout = nn.Dropout1d(tower_dropout)
        self.joint = nn.Sequential(
            nn.Linear(len(self.towers) * TOWER_WIDTH, JOINT_WIDTH),
            nn.ReLU(),
            nn.Linear(JOINT_WIDTH, classes),
        )

    def forward(self, *chunks: torch.Tensor) -> torch.Tensor:
        outputs = [tower(chunk) for tower, chunk in zip(self.towers.values(), chunks, strict=True)]
        return self.joint(self.tower_dropout(torch.stack(outputs, dim=1)).flatten(1))


class UntunedInception(nn.Sequential):
    def __init__(self) -> None:
        super().__init__()
        for name, layer in Inception3(aux_logits=False, init_weights=False).named_children():
            self.add_module(name, layer)
            if name == _POOLED[-1]:
                break

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        """(images, 299, 299, 3) uint8 -> (images, 2816)."""
        maps, pooled = (input / 127.5 - 1).permute(0, 3, 1, 2), []
        for name, layer in self.named_children():
            maps = layer(maps)
            pooled += [maps.float().mean(dim=(2, 3))] if name in _POOLED else []
        return torch.cat(pooled, dim=1)
