"""What the pretrained Hugging Face models have in common."""

import math
from typing import Any

import numpy as np
import torch

from dancerec.features.base import on_screen
from dancerec.features.weights import Weights
from dancerec.media.source import SHARED_SIDE, Contents, FrameRequest


def load_pretrained(class_name: str, weights: Weights) -> Any:
    """`transformers.<class_name>.from_pretrained`, from disk and without its chatter."""
    import transformers
    from transformers.utils import logging as chatter

    verbosity, has_bars = chatter.get_verbosity(), chatter.is_progress_bar_enabled()
    chatter.set_verbosity_error()
    chatter.disable_progress_bar()
    safe = (
        {"use_safetensors": True}
        if "Processor" not in class_name and "Extractor" not in class_name
        else {}
    )
    try:
        return getattr(transformers, class_name).from_pretrained(
            weights.fetch(), local_files_only=True, trust_remote_code=False, **safe
        )
    finally:
        chatter.set_verbosity(verbosity)
        if has_bars:
            chatter.enable_progress_bar()


def views_for(seconds: float, most: int = 3) -> int:
    """One for every two seconds."""
    return min(max(round(seconds / 2 + 0.01), 1), most)


def spread_views(
    contents: Contents, start: float, end: float, shape: tuple[int, int], pixels: int
) -> FrameRequest | None:
    """(views, frames) frames, evenly spread over the stretch."""
    if not contents.layers:
        return None
    count = math.prod(shape)
    times = start + (np.arange(count) + 0.5) / count * (end - start)
    indices = on_screen(contents.frame_seconds, times).reshape(shape)
    return FrameRequest(indices, pixels, via_side=SHARED_SIDE)


def central_square(images: np.ndarray, pixels: int) -> np.ndarray:
    """A panorama is decoded smaller than `pixels`, and gets bars."""
    spare = np.array(images.shape[1:3]) - pixels
    top, left = np.maximum(spare // 2, 0)
    bars = [(lack // 2, lack - lack // 2) for lack in np.maximum(-spare, 0)]
    return np.pad(images[:, top : top + pixels, left : left + pixels], [(0, 0), *bars, (0, 0)])


def imagenet_batch(images: np.ndarray) -> torch.Tensor:
    """(images, height, width, 3) uint8 -> (images, 3, height, width), normalised."""
    batch = torch.from_numpy(images) / 255
    batch = (batch - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225])
    return batch.permute(0, 3, 1, 2)
