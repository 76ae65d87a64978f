"""A stretch of an audio stream as mono samples."""

from typing import Any

import av
import numpy as np

from dancerec.errors import ClipError
from dancerec.media import damage
from dancerec.media.packets import decode_from
from dancerec.media.source import SAMPLE_RATE

_WARM_UP_SECONDS = 0.25  # codecs need earlier packets to decode the first wanted one
_GAP_SAMPLES = SAMPLE_RATE // 20


def read(stream: Any, start_seconds: float, seconds: float) -> np.ndarray:
    """(samples,) float32 from `start_seconds` on the container's clock. Gaps are silent."""
    samples = np.zeros(max(round(seconds * SAMPLE_RATE), 1), np.float32)
    position: int | None = None
    resamplers: dict[tuple[str, str, int], av.AudioResampler] = {}
    for frame in decode_from(stream, start_seconds - _WARM_UP_SECONDS):
        stamped = round((frame.time - start_seconds) * SAMPLE_RATE)
        # Timestamps are rounded, so they count only at the start and after a real gap.
        if position is None or abs(stamped - position) > _GAP_SAMPLES:
            position = stamped
        if position >= len(samples):
            break
        kind = (frame.format.name, frame.layout.name, frame.rate)  # broadcasts change it midway
        if kind not in resamplers:
            resamplers[kind] = av.AudioResampler("flt", "mono", SAMPLE_RATE)
        frame.pts = None
        for part in resamplers[kind].resample(frame):
            piece = part.to_ndarray()[0, max(-position, 0) : max(len(samples) - position, 0)]
            samples[max(position, 0) :][: len(piece)] = piece
            position += part.samples
    track_end = ((stream.start_time or 0) + (stream.duration or 0)) * stream.time_base
    if position is None and start_seconds < track_end:
        raise ClipError(f"has a sound track that cannot be decoded: {damage.AGAIN}")
    return np.nan_to_num(samples, posinf=0, neginf=0)
