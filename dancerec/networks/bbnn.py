"""BBNN, the bottom-up broadcast network of Liu et al. (2019)."""

import torch
from torch import nn

WIDTH = 32


def _unit(channels: int, kernel: int) -> nn.Sequential:
    return nn.Sequential(
        nn.BatchNorm2d(channels),
        nn.ReLU(inplace=True),
        nn.Conv2d(channels, WIDTH, kernel, padding=kernel // 2),
    )


class BroadcastBlock(nn.Module):
    """Passes its input on, beside four branches that look at it on different scales."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.branches = nn.ModuleList(
            [
                _unit(channels, 1),
                nn.Sequential(_unit(channels, 1), _unit(WIDTH, 3)),
                nn.Sequential(_unit(channels, 1), _unit(WIDTH, 5)),
                nn.Sequential(nn.MaxPool2d(3, stride=1, padding=1), _unit(channels, 1)),
            ]
        )

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        return torch.cat([maps, *(branch(maps) for branch in self.branches)], dim=1)


class Bbnn(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(1, WIDTH, 3, padding=1),
            nn.BatchNorm2d(WIDTH),
            nn.ReLU(inplace=True),
            nn.MaxPool2d((1, 4)),
            *(BroadcastBlock(WIDTH + 4 * WIDTH * block) for block in range(3)),
            _unit(13 * WIDTH, 1),
            nn.AvgPool2d(2),
            nn.BatchNorm2d(WIDTH),
            nn.ReLU(inplace=True),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Linear(WIDTH, classes),
        )

    def forward(self, levels: torch.Tensor) -> torch.Tensor:
        """(batch, bands, columns) in 0..255 -> (batch, classes)."""
        return self.layers((levels[..., None] / 64 - 2).permute(0, 3, 1, 2))
