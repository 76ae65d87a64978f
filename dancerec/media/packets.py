"""Decoding from a moment onwards, as a player does: a bad packet is skipped."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import av


def decode_from(
    stream: Any, seconds: float, is_unwanted: Callable[[float], bool] | None = None
) -> Iterator[Any]:
    """The stream's frames from the last keyframe at or before `seconds`.

    A frame whose time `is_unwanted` is left out, unless other frames are predicted from it.
    """
    container = stream.container
    first = (stream.start_time or 0) * stream.time_base
    # Containers without an index seek loosely, so go further back until the landing is early.
    margins = (0, 2, 30, seconds - first + 60)
    for margin in margins:
        try:
            container.seek(round((seconds - margin) / stream.time_base), stream=stream)
        except av.FFmpegError:  # others refuse to go before their start
            container.seek(stream.start_time or 0, stream=stream)
        frames = _decode(stream, is_unwanted)
        frame = next(frames, None)
        if frame and (frame.time <= max(seconds, first) + 1e-3 or margin == margins[-1]):
            yield frame
            yield from frames
            return


def _decode(stream: Any, is_unwanted: Callable[[float], bool] | None) -> Iterator[Any]:
    for packet in stream.container.demux(stream):
        if is_unwanted:
            skips = packet.pts is not None and is_unwanted(float(packet.pts * packet.time_base))
            stream.codec_context.skip_frame = "NONREF" if skips else "DEFAULT"
        with suppress(av.InvalidDataError):
            for frame in packet.decode():
                if frame.pts is None:
                    frame.pts = frame.dts
                if frame.pts is not None:
                    yield frame
