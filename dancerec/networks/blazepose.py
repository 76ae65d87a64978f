"""BlazePose's landmark network (Bazarevsky et al., 2020) in torch, for batches on a GPU."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

PIXELS = 256
# Its stages, as in EfficientNet-Lite: width, kernel, the first block's stride, and blocks.
_STAGES = ((24, 3, 2, 2), (32, 5, 2, 2), (64, 3, 2, 3), (88, 5, 1, 3), (144, 5, 2, 4))
_HEAD_WIDTH = 288


def _conv(
    inputs: int, outputs: int, kernel: int = 1, stride: int = 1, groups: int = 1
) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups), nn.ReLU6(True)
    )


class _Block(nn.Sequential):
    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int) -> None:
        wide = (4 if inputs == 16 else 6) * inputs
        depthwise = _conv(wide, wide, kernel, stride, groups=wide)
        super().__init__(_conv(inputs, wide), depthwise, nn.Conv2d(wide, outputs, 1))
        self._adds = inputs == outputs

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input) + input if self._adds else super().forward(input)


class _HeadBlock(nn.Module):
    def __init__(self, *, halves: bool) -> None:
        super().__init__()
        width, self._halves = _HEAD_WIDTH, halves
        self.depthwise = nn.Conv2d(width, width, 3, 1 + halves, 1 - halves, groups=width)
        self.pointwise = nn.Conv2d(width, width, 1)

    def forward(self, maps: Tensor) -> Tensor:
        padded = nn.functional.pad(maps, (0, 1, 0, 1)) if self._halves else maps
        change = self.pointwise(nn.functional.relu6(self.depthwise(padded)))
        passed = nn.functional.max_pool2d(maps, 2) if self._halves else maps
        return nn.functional.relu6(change + passed)


class BlazePoseNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        layers, width = [_conv(3, 24, 3, 2), _conv(24, 24, 3, groups=24), nn.Conv2d(24, 16, 1)], 16
        for outputs, kernel, stride, blocks in _STAGES:
            for number in range(blocks):
                layers.append(_Block(width, outputs, kernel, 1 if number else stride))
                width = outputs
        wide = 6 * width
        layers += [_conv(width, wide), *(_conv(wide, wide, 3, groups=wide) for _ in range(2))]
        layers += [_conv(wide, _HEAD_WIDTH), *(_HeadBlock(halves=n in (0, 5)) for n in range(11))]
        self.layers = nn.Sequential(*layers)
        self.outputs = nn.ModuleList(nn.Conv2d(_HEAD_WIDTH, size, 2) for size in (195, 117, 1))

    def load_convolutions(self, weights: Sequence[tuple[np.ndarray, np.ndarray]]) -> None:
        """Each one's kernel, in torch's layout, and its bias, in the order in which they run."""
        own = [module for module in self.modules() if isinstance(module, nn.Conv2d)]
        for conv, (kernel, bias) in zip(own, weights, strict=True):
            conv.load_state_dict({"weight": torch.tensor(kernel), "bias": torch.tensor(bias)})

    def forward(self, patches: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """(batch, 3, 256, 256) in 0..1 -> landmarks, presence, and the body in metres."""
        maps = self.layers(patches)
        landmarks, body, presence = (output(maps).flatten(1) for output in self.outputs)
        return landmarks, presence.sigmoid(), body


def patches_of(grey: int, images: Tensor, warps: Tensor, strips: Tensor) -> Tensor:
    """(batch, height, width, 3) uint8 -> the network's input.

    `warps` are (batch, 2, 3), from a patch's pixel to its image's. Of each image only the columns
    in its (batch, 2) `strips` are kept, and the rest is `grey`.
    """
    height, width = images.shape[1:3]
    columns, side = (torch.arange(n, device=images.device) for n in (width, PIXELS))
    is_kept = (columns >= strips[:, :1]) & (columns < strips[:, 1:])
    images = torch.where(is_kept[:, None, :, None], images, grey).permute(0, 3, 1, 2) / 255
    x, y, warps = side[:, None], side[:, None, None], warps[:, None, None]
    places = warps[..., 0] * x + warps[..., 1] * y + warps[..., 2]
    grid = (2 * places + 1) / places.new_tensor([width, height]) - 1
    return nn.functional.grid_sample(images, grid, align_corners=False)
