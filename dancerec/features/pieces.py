"""A long recording is extracted once, in pieces, and any window of it is sliced from those."""

from collections.abc import Mapping, Sequence

import numpy as np

from dancerec.features.base import Arrays, ClipFeatures, Feature
from dancerec.media.source import Joints

_POINTS = "points"


def keep_joints(media: Joints) -> Arrays:
    """A piece of a skeleton file is its joints as they are, since each window scales its own."""
    frames = round(media.start_seconds * media.rate) + np.arange(len(media.points))
    points = np.ascontiguousarray(media.points)
    return {_POINTS: points, "frames": frames, "rate": np.array([media.rate], float)}


def slice_window(
    features: Mapping[str, Feature], pieces: Sequence[ClipFeatures], start: float, end: float
) -> ClipFeatures:
    """From the pieces that it touches."""
    window: ClipFeatures = dict.fromkeys(features)
    for name, feature in features.items():
        if own := [arrays for piece in pieces if (arrays := piece[name])]:
            if _POINTS in own[0]:
                window[name] = feature.compute(_joints(own, start, end))
            else:
                window[name] = feature.window(own, start, end)
    return window


def _joints(pieces: Sequence[Arrays], start: float, end: float) -> Joints:
    frames, places = np.unique(np.concatenate([one["frames"] for one in pieces]), return_index=True)
    points = np.concatenate([one[_POINTS] for one in pieces])[places]
    rate = pieces[0]["rate"].item()
    first, last = frames.searchsorted(np.round(np.array([start, end]) * rate))
    first = min(first, len(frames) - 1)
    return Joints(points[first : max(last, first + 1)], rate, frames[first] / rate)
