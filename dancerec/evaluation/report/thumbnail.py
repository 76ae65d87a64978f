"""One small picture of a clip, for the report."""

import cv2
import numpy as np

from dancerec.config.settings import SoundSettings
from dancerec.features.base import Arrays, middle_of, on_screen
from dancerec.features.mel import Mel, paint
from dancerec.features.pose.drawing import draw_skeletons, fit_into
from dancerec.media.decoder import Decoder
from dancerec.media.source import FrameRequest, Frames, Joints, JointsRequest, Request, Source

_WIDTH, _HEIGHT = 128, 96


def thumbnail(decoder: Decoder, source: Source) -> Arrays | None:
    """Its middle frame or skeletons or, if it has only sound, its spectrogram."""
    contents, mel = decoder.contents(source), Mel(SoundSettings(max_seconds=5))
    start, end = contents.stretch(source)
    middle = FrameRequest(on_screen(contents.frame_seconds, np.array([[start + end]]) / 2), _HEIGHT)
    request: Request | None = middle if contents.layers else mel.request(contents, start, end)
    if contents.has_joints:
        request = JointsRequest(*middle_of(start, end, 1))
    media = request and decoder.read(source, contents, {"": request})[""]
    if isinstance(media, Frames):
        scale = min(_WIDTH / media.pool.shape[2], _HEIGHT / media.pool.shape[1])
        image = cv2.resize(media.pool[0], None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    elif isinstance(media, Joints):
        points = media.points[len(media.points) // 2]
        image = draw_skeletons(fit_into(points, _WIDTH / _HEIGHT), _WIDTH, _HEIGHT)
    elif media and (heard := mel.compute(media)):
        image = paint(heard["levels"], _WIDTH, _HEIGHT)
    else:
        return None
    quality = [cv2.IMWRITE_WEBP_QUALITY, 55]
    return {"webp": cv2.imencode(".webp", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), quality)[1]}
