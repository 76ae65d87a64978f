"""Motion capture, and the output of pose estimators: .npz, BVH and OpenPose's folders."""

import numpy as np

from dancerec import storage
from dancerec.errors import ClipError
from dancerec.media.joints import length, spine
from dancerec.media.reader import MediaReader
from dancerec.media.skeletons import bvh, npz, openpose
from dancerec.media.source import (
    MAX_PEOPLE,
    MAX_SKELETON_BYTES,
    Contents,
    Joints,
    JointsRequest,
    Source,
    check_limits,
)
from dancerec.utils.hashing import content_hash

_PARSERS = {".npz": npz.parse, ".bvh": bvh.parse}
SUFFIXES = tuple(_PARSERS)
_Y_UP = np.array([1, -1, -1], np.float32)  # half a turn about x brings it to our axes


def is_skeleton(file: storage.File | None) -> bool:
    return bool(file and (file.location.lower().endswith(SUFFIXES) or openpose.is_folder(file)))


class Skeletons(MediaReader):
    def __init__(self, source: Source) -> None:
        file = source.file
        assert file
        if file.size > MAX_SKELETON_BYTES:
            raise ClipError(f"is over the limit of {MAX_SKELETON_BYTES >> 30} GB: cut it up")
        if openpose.is_folder(file):
            points, self._rate = openpose.read(file.location), source.frame_rate or openpose.RATE
        else:
            points, self._rate = _PARSERS[file.location[-4:].lower()](
                storage.read_bytes(file.location)
            )
        if not 1 <= self._rate <= 2000:
            raise ClipError(f"has {self._rate:g} frames per second, and not between 1 and 2,000")
        if points.shape[1] > MAX_PEOPLE:
            raise ClipError(f"has {points.shape[1]} people, over the limit of {MAX_PEOPLE}")
        check_limits(seconds=len(points) / self._rate)
        points[~np.isfinite(points).all(axis=-1)] = np.nan
        if not (length(spine(points)) > 0).any():
            raise ClipError("has no frame with both shoulders and both hips of anyone")
        self._points = points * _Y_UP if points.shape[-1] == 3 else points
        self.contents = Contents(
            seconds=len(points) / self._rate,
            has_audio=False,
            digest=content_hash(points.tobytes()),
            frame_seconds=np.arange(len(points)) / self._rate,
            has_joints=True,
        )

    def joints(self, request: JointsRequest) -> Joints:
        first, last = (round(seconds * self._rate) for seconds in request)
        first = min(first, len(self._points) - 1)
        return Joints(self._points[first : max(last, first + 1)], self._rate, first / self._rate)
