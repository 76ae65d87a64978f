"""A view is a few seconds of a clip, as a pretrained network takes them."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from dancerec.features.base import Arrays, on_screen
from dancerec.media.source import SHARED_SIDE, Contents, FrameRequest


class Views(NamedTuple):
    """One clip's, ready for a network."""

    inputs: np.ndarray  # (views, ...)
    seconds: np.ndarray  # (views, moments)


def per_clip(
    network: Callable[[np.ndarray], Mapping[str, np.ndarray]], clips: Sequence[Views | None]
) -> list[Arrays | None]:
    """Runs all the clips' views as one batch, and gives each clip its own rows, as float16."""
    inputs = [clip.inputs for clip in clips if clip]
    outputs = network(np.concatenate(inputs)) if inputs else {}
    ends = np.cumsum([len(clip.inputs) if clip else 0 for clip in clips])
    return [
        {
            name: rows[end - len(clip.inputs) : end].astype("f2", "C")
            for name, rows in outputs.items()
        }
        | {"seconds": clip.seconds.astype(np.float32)}
        if clip
        else None
        for clip, end in zip(clips, ends, strict=True)
    ]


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
