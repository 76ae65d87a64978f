"""A clip that was published as numbered pictures."""

import cv2
import numpy as np

from dancerec import storage
from dancerec.errors import ClipError
from dancerec.media import damage
from dancerec.media.reader import BySize, MediaReader, Size
from dancerec.media.source import NOMINAL_FRAME_RATE, Contents, Images, check_limits
from dancerec.utils.hashing import content_hash


class NumberedPictures(MediaReader):
    def __init__(self, layers: dict[str, Images]) -> None:
        self._layers = layers
        count = len(layers["rgb"].numbers)
        samples = [self._read("rgb", index) for index in (0, count // 2, count - 1)]
        height, width = samples[0].shape[:2]
        check_limits(width=width, height=height)
        self.contents = Contents(
            seconds=count / NOMINAL_FRAME_RATE,
            has_audio=False,
            digest=content_hash(b"".join(sample.tobytes() for sample in samples)),
            width=width,
            height=height,
            frame_seconds=np.arange(count) / NOMINAL_FRAME_RATE,
            layers=tuple(layers),
        )

    def frames(self, layer: str, wanted: BySize, *, cautious: bool) -> BySize:
        def scaled(index: int, size: Size) -> np.ndarray:
            return cv2.resize(self._read(layer, index), size, interpolation=cv2.INTER_AREA)

        return {size: np.stack([scaled(n, size) for n in own]) for size, own in wanted.items()}

    def _read(self, layer: str, index: int) -> np.ndarray:
        # Flow has one picture fewer, and skeletons are absent where nobody was found.
        images = self._layers[layer]
        nearest = np.abs(np.array(images.numbers) - self._layers["rgb"].numbers[index]).argmin()
        location = images.location(int(nearest))
        data = np.frombuffer(storage.read_bytes(location), np.uint8)
        image = cv2.imdecode(data, cv2.IMREAD_COLOR_RGB) if data.size else None
        if image is None:
            raise ClipError(f"has a picture that cannot be decoded, {location}: {damage.AGAIN}")
        return image
