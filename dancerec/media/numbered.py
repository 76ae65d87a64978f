"""A clip that was published as numbered pictures, with its sound in a file of its own."""

import cv2
import numpy as np

from dancerec import storage
from dancerec.errors import ClipError
from dancerec.hashing import content_hash
from dancerec.media import damage
from dancerec.media.recording import Recording
from dancerec.media.source import NOMINAL_FRAME_RATE, Contents, Images, check_limits


class NumberedPictures:
    def __init__(self, layers: dict[str, Images], sound_file: storage.File | None) -> None:
        self._layers = layers
        self._sound = Recording(sound_file) if sound_file else None
        count = len(layers["rgb"].numbers)
        samples = [self._read("rgb", index) for index in (0, count // 2, count - 1)]
        height, width = samples[0].shape[:2]
        check_limits(width=width, height=height)
        heard = self._sound.contents if self._sound else None
        self.contents = Contents(
            seconds=max(count / NOMINAL_FRAME_RATE, heard.seconds if heard else 0),
            has_audio=bool(heard and heard.has_audio),
            digest=content_hash(b"".join(sample.tobytes() for sample in samples)),
            width=width,
            height=height,
            frame_seconds=np.arange(count) / NOMINAL_FRAME_RATE,
            layers=tuple(layers),
        )

    def frames(
        self, layer: str, indices: np.ndarray, size: tuple[int, int], *, cautious: bool
    ) -> np.ndarray:
        images = (self._read(layer, index) for index in indices)
        return np.stack([cv2.resize(image, size, interpolation=cv2.INTER_AREA) for image in images])

    def samples(self, start_seconds: float, end_seconds: float) -> np.ndarray:
        assert self._sound
        return self._sound.samples(start_seconds, end_seconds)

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
