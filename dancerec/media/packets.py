"""Decoding from a moment onwards, as a player does: a bad packet is skipped."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import av


def decode_from(stream: Any, seconds: float) -> Iterator[Any]:
    """The stream's frames from the last keyframe at or before `seconds`."""
    container = stream.container
    first = (stream.start_time or 0) * stream.time_base
    # Containers without an index seek loosely, so go further back until the landing is early.
    margins = (0, 2, 30, seconds - first + 60)
    for margin in margins:
        try:
            container.seek(round((seconds - margin) / stream.time_base), stream=stream)
        except av.FFmpegError:  # others refuse to go before their start
            container.seek(stream.start_time or 0, stream=stream)
        frames = _decode(stream)
        frame = next(frames, None)
        if frame and (frame.time <= max(seconds, first) + 1e-3 or margin == margins[-1]):
            yield frame
            yield from frames
            return


def _decode(stream: Any) -> Iterator[Any]:
    for packet in stream.container.demux(stream):
        with suppress(av.InvalidDataError):
            for frame in packet.decode():
                if frame.pts is None:
                    frame.pts = frame.dts
                if frame.pts is not None:
                    yield frame
