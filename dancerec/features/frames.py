"""Chunks of pictures, stored as JPEG."""

from collections.abc import Sequence

import cv2
import numpy as np

from dancerec.features.base import Arrays, ChunkFeature, centred_in
from dancerec.media.source import SHARED_SIDE, Frames

DRAWING_QUALITY = 85


class Pictures(ChunkFeature):
    """A feature whose arrays come from `pack`."""

    version = 2
    via_side = SHARED_SIDE

    def window(self, pieces: Sequence[Arrays], start: float, end: float) -> Arrays:
        seconds = np.concatenate([piece["seconds"] for piece in pieces])
        chunks = [_files(piece, n) for piece in pieces for n in range(len(piece["seconds"]))]
        kept = centred_in(seconds, start, end)
        count = min(len(kept), self.chunks.count)
        kept = kept[(2 * np.arange(count) + 1) * len(kept) // (2 * count)]
        return pack([file for chunk in kept for file in chunks[chunk]], seconds[kept])


class StoredFrames(Pictures):
    """The pictures themselves: a video's frames, or a data set's published flow or skeletons."""

    def compute(self, media: Frames) -> Arrays:
        quality = self.settings.quality if self.layer == "rgb" else DRAWING_QUALITY
        files = [compress(media.pool[position], quality) for position in media.positions.flat]
        return pack(files, media.seconds)


def compress(image: np.ndarray, quality: int) -> np.ndarray:
    """(height, width, 3) uint8 RGB -> the bytes of a JPEG file."""
    options = [cv2.IMWRITE_JPEG_QUALITY, quality, cv2.IMWRITE_JPEG_OPTIMIZE, 1]
    return cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), options)[1]


def decompress(arrays: Arrays, chunk: int) -> list[np.ndarray]:
    """One chunk's pictures, each (height, width, 3) uint8 RGB."""
    return [np.asarray(cv2.imdecode(file, cv2.IMREAD_COLOR_RGB)) for file in _files(arrays, chunk)]


def pack(files: Sequence[np.ndarray], seconds: np.ndarray) -> Arrays:
    return {
        "jpeg": np.concatenate(files),
        "offsets": np.cumsum([0, *map(len, files)]),
        "seconds": seconds.astype(np.float32),
    }


def _files(arrays: Arrays, chunk: int) -> list[np.ndarray]:
    frames = arrays["seconds"].shape[1]
    return np.split(arrays["jpeg"], arrays["offsets"][chunk * frames :][: frames + 1])[1:-1]
