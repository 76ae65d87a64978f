"""One small picture of a clip, for the report."""

import cv2
import numpy as np

from dancerec.config import SoundSettings
from dancerec.features.base import Arrays, Feature, on_screen
from dancerec.features.mel import Mel, paint
from dancerec.media.source import Contents, FrameRequest, Frames, Request, Sound

_WIDTH, _HEIGHT = 128, 96


class Thumbnail(Feature):
    """Its middle frame or, if it has only sound, its spectrogram."""

    is_light = True
    _mel = Mel(SoundSettings(max_seconds=5))

    def request(self, contents: Contents, start: float, end: float) -> Request | None:
        if not contents.layers:
            return self._mel.request(contents, start, end)
        middle = on_screen(contents.frame_seconds, (start + end) / 2)
        return FrameRequest(np.array([[middle]]), _HEIGHT)

    def compute(self, media: Frames | Sound) -> Arrays | None:
        if not isinstance(media, Sound):
            scale = min(_WIDTH / media.pool.shape[2], _HEIGHT / media.pool.shape[1])
            image = cv2.resize(
                media.pool[0], None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA
            )
        elif mel := self._mel.compute(media):
            image = paint(mel["levels"], _WIDTH, _HEIGHT)
        else:
            return None
        quality = [cv2.IMWRITE_WEBP_QUALITY, 55]
        return {"webp": cv2.imencode(".webp", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), quality)[1]}
