"""Pictures and sound -> an MP4 that any player opens."""

import io
from collections.abc import Iterable

import av
import numpy as np

from dancerec.media.source import SAMPLE_RATE


def encode_mp4(images: Iterable[np.ndarray], rate: int, samples: np.ndarray | None = None) -> bytes:
    """`images` are (height, width, 3) uint8 RGB with even sides."""
    file = io.BytesIO()
    with av.open(file, "w", format="mp4") as container:
        video = container.add_stream("libx264", rate, {"preset": "veryfast"})
        if samples is not None:
            audio = container.add_stream("aac", SAMPLE_RATE, layout="mono")
        for number, image in enumerate(images):
            if number == 0:
                video.height, video.width = image.shape[:2]
            container.mux(video.encode(av.VideoFrame.from_ndarray(image)))
        container.mux(video.encode())
        if samples is not None:
            sound = av.AudioFrame.from_ndarray(samples[None], format="flt", layout="mono")
            sound.sample_rate, sound.pts = SAMPLE_RATE, 0
            container.mux([*audio.encode(sound), *audio.encode()])
    return file.getvalue()
