"""What DETR and X-CLIP have in common."""

from typing import Any

import numpy as np
import torch


def quiet_transformers() -> Any:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


def imagenet_batch(images: np.ndarray) -> torch.Tensor:
    """(images, height, width, 3) uint8 -> (images, 3, height, width), normalised."""
    batch = torch.from_numpy(images) / 255
    batch = (batch - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225])
    return batch.permute(0, 3, 1, 2)
