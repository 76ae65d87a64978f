"""Chunks of pictures, stored as JPEG."""

from collections.abc import Iterable

import cv2
import numpy as np

from dancerec.features.base import Arrays, ChunkFeature
from dancerec.media.source import Frames

DRAWING_QUALITY = 85


class StoredFrames(ChunkFeature):
    """The pictures themselves: a video's frames, or a data set's published flow or skeletons."""

    def compute(self, media: Frames) -> Arrays:
        quality = self.settings.quality if self.layer == "rgb" else DRAWING_QUALITY
        return compress(map(media.chunk, range(len(media.seconds))), media.seconds, quality)


def compress(chunks: Iterable[np.ndarray], seconds: np.ndarray, quality: int) -> Arrays:
    """Packs chunks of (frames, height, width, 3) uint8 RGB."""
    options = [cv2.IMWRITE_JPEG_QUALITY, quality, cv2.IMWRITE_JPEG_OPTIMIZE, 1]
    files = [
        cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), options)[1]
        for chunk in chunks
        for image in chunk
    ]
    return {
        "jpeg": np.concatenate(files),
        "offsets": np.cumsum([0, *map(len, files)]),
        "seconds": seconds.astype(np.float32),
    }


def decompress(arrays: Arrays, chunk: int) -> list[np.ndarray]:
    """One chunk's pictures, each (height, width, 3) uint8 RGB."""
    frames = arrays["seconds"].shape[1]
    offsets = arrays["offsets"][chunk * frames : (chunk + 1) * frames + 1]
    files = np.split(arrays["jpeg"], offsets)[1:-1]
    return [np.asarray(cv2.imdecode(file, cv2.IMREAD_COLOR_RGB)) for file in files]
