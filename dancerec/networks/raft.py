"""torchvision's RAFT, without the work that only its training needs."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from dancerec.networks import speedups

_UPDATES = 12
_MOST_CELLS = 65_535  # of 8 by 8 pixels in a batch: cuDNN's grid_sample fails beyond


class Raft:
    def __init__(self, weights: Path, device: str) -> None:
        from torchvision.models.optical_flow import raft_large

        network = raft_large()
        network.load_state_dict(torch.load(weights, weights_only=True))
        self._network: Any = speedups.ready_for_inference(network, device)
        self._device = device

    @torch.inference_mode()
    def __call__(self, images: np.ndarray, later: np.ndarray) -> np.ndarray:
        """(frames - 1, height, width, 2) shifts from each image to its `later` one."""
        height, width = images.shape[1:3]
        # RAFT takes sides that are multiples of 8, and at least 128.
        padding = (0, max(-width % 8, 128 - width), 0, max(-height % 8, 128 - height))
        batch = torch.from_numpy(images).to(self._device).permute(0, 3, 1, 2) / 127.5 - 1
        batch = torch.nn.functional.pad(batch, padding, "replicate")
        pairs = max(_MOST_CELLS * 64 // batch[0, 0].numel(), 1)
        with torch.device(self._device):  # or each update waits for a grid made on the CPU
            # Each frame is encoded once, for both its pairs.
            maps = self._network.feature_encoder(batch).contiguous()
            parts = (one.split(pairs) for one in (batch[:-1], maps[:-1], maps[later]))
            flow = torch.cat(list(map(self._estimate, *parts)))
        return flow[:, :, :height, :width].permute(0, 2, 3, 1).contiguous().cpu().numpy()

    def _estimate(
        self, images: torch.Tensor, maps: torch.Tensor, later_maps: torch.Tensor
    ) -> torch.Tensor:
        """Only the last update is enlarged."""
        from torchvision.models.optical_flow.raft import make_coords_grid, upsample_flow

        # In fp32: half precision cannot hold a fraction of a pixel at these coordinates.
        network = self._network
        hidden, context = network.context_encoder(images).chunk(2, dim=1)
        hidden, context = hidden.tanh(), context.relu()
        network.corr_block.build_pyramid(maps, later_maps)
        grid = make_coords_grid(len(maps), *maps.shape[2:], self._device)
        flow = torch.zeros_like(grid)
        for _ in range(_UPDATES):
            matches = network.corr_block.index_pyramid(grid + flow)
            hidden, change = network.update_block(hidden, context, matches, flow)
            flow += change
        return upsample_flow(flow, network.mask_predictor(hidden).contiguous())
