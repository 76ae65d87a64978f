"""A stretch of a sound track as mono samples."""

from collections.abc import Iterator
from contextlib import suppress

import av
import numpy as np

from dancerec.errors import ClipError
from dancerec.media import damage
from dancerec.media.packets import TrackReader
from dancerec.media.source import SAMPLE_RATE

_WARM_UP_SECONDS = 0.25  # codecs need earlier packets to decode the first wanted one
_GAP_SECONDS = 0.05
_BLOCK_SAMPLES = 11_025
_OPPOSED = -0.35  # the channels' correlation at which their difference has twice their sum's power
_EXCERPTS = 8


def read(reader: TrackReader, start_seconds: float, seconds: float, rate: int) -> np.ndarray:
    """(samples,) float32 from `start_seconds` on the file's clock. Gaps are silent."""
    return mix(_read_stereo(reader, start_seconds, seconds, rate))


def mix(stereo: np.ndarray) -> np.ndarray:
    left, right = stereo
    if (opposed := opposed_blocks(stereo)).any():
        # A miswired cable inverts one channel, and their plain sum would then be silence.
        middles = (np.arange(len(opposed)) + 0.5) * _BLOCK_SAMPLES
        signs = np.interp(np.arange(len(right)), middles, np.where(opposed, -1, 1))
        right = right * np.clip(20 * signs, -1, 1, dtype=np.float32)  # a click would be an onset
    return (left + right) * np.float32(0.5**0.5)


def excerpts(reader: TrackReader, start: float, end: float) -> Iterator[np.ndarray]:
    """A few stereo seconds from across the track. Those that cannot be decoded are left out."""
    count = int(np.clip(end - start, 1, _EXCERPTS))
    for middle in start + (np.arange(count) + 0.5) * (end - start) / count:
        with suppress(ClipError):
            yield _read_stereo(reader, middle - 0.5, 1, SAMPLE_RATE)


def opposed_blocks(stereo: np.ndarray) -> np.ndarray:
    """For about each half second, whether one channel is mostly the other's negative."""
    blocks = np.split(stereo, range(_BLOCK_SAMPLES, stereo.shape[1], _BLOCK_SAMPLES), axis=1)
    return np.array([2 * a @ b < _OPPOSED * (a @ a + b @ b) for a, b in blocks])


def _read_stereo(
    reader: TrackReader, start_seconds: float, seconds: float, rate: int
) -> np.ndarray:
    length = max(round(seconds * rate), 1)
    samples = np.zeros((2, length), np.float32)
    position: int | None = None
    resamplers: dict[tuple[str, str, int], av.AudioResampler] = {}
    for frame in reader.decode_from(start_seconds - _WARM_UP_SECONDS):
        stamped = round((frame.time - start_seconds) * rate)
        # Timestamps are rounded, so they count only at the start and after a real gap.
        if position is None or abs(stamped - position) > _GAP_SECONDS * rate:
            position = stamped
        if position >= length:
            break
        kind = (frame.format.name, frame.layout.name, frame.rate)  # broadcasts change it midway
        if kind not in resamplers:
            resamplers[kind] = av.AudioResampler("fltp", "stereo", rate)
        frame.pts = None
        for part in resamplers[kind].resample(frame):
            piece = part.to_ndarray()[:, max(-position, 0) : max(length - position, 0)]
            samples[:, max(position, 0) :][:, : piece.shape[1]] = piece
            position += part.samples
    if position is None and start_seconds < reader.track.end - 1:
        raise ClipError(f"has a sound track that cannot be decoded: {damage.AGAIN}")
    return np.nan_to_num(samples, copy=False, posinf=0, neginf=0)
