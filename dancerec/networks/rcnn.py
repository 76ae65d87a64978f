"""torchvision's Keypoint R-CNN, with all of a chunk's heat maps read at once."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from dancerec.networks import speedups

_HEAT_MAP_PIXELS = 224  # enlarged from 56, for finer joints


def published_network(weights: Path, size: int, people: int) -> Any:
    from torchvision.models.detection import KeypointRCNN
    from torchvision.models.detection.backbone_utils import resnet_fpn_backbone
    from torchvision.ops import FrozenBatchNorm2d

    # Built by hand, since torchvision's builder wants to do the download itself. The published
    # weights were trained with frozen batch norm and no epsilon.
    backbone = resnet_fpn_backbone(
        backbone_name="resnet50",
        weights=None,
        norm_layer=lambda width: FrozenBatchNorm2d(width, eps=0.0),
    )
    network = KeypointRCNN(
        backbone, num_classes=2, min_size=size, box_score_thresh=0.7, box_detections_per_img=people
    )
    network.load_state_dict(torch.load(weights, weights_only=True))
    return network.eval()


class Rcnn:
    def __init__(self, network: Any, device: str) -> None:
        self._network, self._device = network, device
        heads = network.roi_heads
        speedups.ready_for_inference(network, device)
        self._heat_maps = nn.Sequential(heads.keypoint_head, heads.keypoint_predictor)
        heads.keypoint_head = None  # its own reading waits for the GPU twice for each person

    @torch.inference_mode()
    def __call__(self, images: np.ndarray) -> list[np.ndarray]:
        """For each image, (people, 17, 3): x and y in pixels, and a confidence."""
        network, heads = self._network, self._network.roi_heads
        batch, _ = network.transform(
            torch.from_numpy(images).to(self._device).permute(0, 3, 1, 2) / 255
        )
        maps = network.backbone(batch.tensors.contiguous(memory_format=torch.channels_last))
        proposals, _ = network.rpn(batch, maps)
        maps = {name: one.contiguous() for name, one in maps.items()}  # as pooling wants them
        boxes = [found["boxes"] for found in heads(maps, proposals, batch.image_sizes)[0]]
        heat_maps = self._heat_maps(heads.keypoint_roi_pool(maps, boxes, batch.image_sizes))
        joints = _peaks(heat_maps, torch.cat(boxes)).cpu().numpy()
        joints[..., :2] *= np.divide(images.shape[1:3], batch.image_sizes[0])[::-1]
        return np.split(joints, np.cumsum([len(people) for people in boxes])[:-1])


def _peaks(heat_maps: torch.Tensor, boxes: torch.Tensor) -> torch.Tensor:
    """(people, 17, 56, 56) and their (people, 4) boxes -> (people, 17, 3)."""
    fine = nn.functional.interpolate(heat_maps, _HEAT_MAP_PIXELS, mode="bicubic")
    heights, places = fine.flatten(2).max(dim=2, keepdim=True)
    cells = torch.cat([places % _HEAT_MAP_PIXELS, places // _HEAT_MAP_PIXELS], dim=2)
    points = boxes[:, None, :2].lerp(boxes[:, None, 2:], (cells + 0.5) / _HEAT_MAP_PIXELS)
    return torch.cat([points, heights.sigmoid()], dim=2)
