"""Frames of a video stream, upright and as displayed: by decord or by PyAV."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import av
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter

from dancerec.errors import ClipError
from dancerec.media import damage, hdr
from dancerec.media.packets import decode_from

_LONGEST_HOLE_SECONDS = 0.5


class DecordRefusal(Exception):
    pass


@dataclass(frozen=True)
class Video:
    stream_index: int
    width: int  # as displayed
    height: int
    quarter_turns: int  # anticlockwise
    frame_starts: np.ndarray  # seconds on the container's clock
    keyframe_starts: np.ndarray
    has_spare_frames: bool  # that no other is predicted from, so they need not be decoded
    suits_decord: bool


def describe(
    container: Any, stream: Any, starts: list[float], keyframes: list[float], packets: int
) -> Video:
    frame = next(decode_from(stream, min(starts)), None)
    if frame is None:
        raise ClipError(f"has a picture that cannot be decoded: {damage.AGAIN}")
    turns = round(frame.rotation / 90) % 4
    size = round(frame.width * (stream.sample_aspect_ratio or 1)), frame.height
    width, height = size[::-1] if turns % 2 else size
    frame_starts = np.unique(starts)
    steps = np.diff(frame_starts)
    # Only in H.264 is the mark safe: HEVC's spare frames may still serve a higher temporal layer.
    has_spare_frames = (
        stream.codec_context.name == "h264"
        and container.format.name.startswith(("mov", "matroska"))
        and starts != sorted(starts)
        and not frame.interlaced_frame
    )
    # decord decodes every frame. It counts packets, so it misreads edit lists; it seeks badly at a
    # variable rate, and it knows nothing of HDR or fields.
    suits_decord = (
        not has_spare_frames
        and container.format.name.startswith(("mov", "avi"))
        and stream.codec_context.name in ("h264", "hevc", "mpeg4")
        and len(container.streams.video) == 1
        and len(frame_starts) == packets > 1
        and steps.max() < 1.5 * steps.min()
        and not frame.interlaced_frame
        and not _is_hdr(frame)
    )
    return Video(
        stream.index,
        width,
        height,
        turns,
        frame_starts,
        np.unique(keyframes),
        has_spare_frames,
        suits_decord,
    )


class DecordCursor:
    """Like `PyavCursor`, it goes on from where it stopped, so pieces in order decode once."""

    def __init__(self, data: bytes, video: Video, size: tuple[int, int]) -> None:
        self._data, self._video, self.size = data, video, size
        self._reader: Any = None

    def read(self, indices: np.ndarray) -> np.ndarray:
        import decord

        width, height = self.size
        try:
            if self._reader is None:
                self._reader = decord.VideoReader(
                    io.BytesIO(self._data), width=width, height=height, num_threads=1, fault_tol=0
                )
            if len(self._reader) != len(self._video.frame_starts):
                raise DecordRefusal
            frames = self._reader.get_batch(indices.tolist()).asnumpy()
        except (decord.DECORDError, decord.DECORDLimitReachedError, RuntimeError) as error:
            raise DecordRefusal from error
        if frames.shape[1:3] != (height, width):
            raise DecordRefusal
        return frames


class PyavCursor:
    def __init__(self, container: Any, video: Video, size: tuple[int, int], threads: int) -> None:
        self._container, self._video, self.size = container, video, size
        self._stream = container.streams[video.stream_index]
        self._stream.thread_type, self._stream.thread_count = "AUTO", threads
        self._convert = _Converter(size, video.quarter_turns)
        self._frames: Iterator[av.VideoFrame] = iter(())
        self._frame: av.VideoFrame | None = None
        self._reached = np.inf
        self._wanted: list[float] = []

    def read(self, indices: np.ndarray) -> np.ndarray:
        self._wanted = self._video.frame_starts[indices].tolist()
        return np.stack([self._convert(self._at(seconds)) for seconds in self._wanted])

    def _is_unwanted(self, seconds: float) -> bool:
        # The decoder runs a few frames ahead, into what the next read may ask for.
        return seconds < self._wanted[-1] and seconds not in self._wanted

    def _at(self, wanted: float) -> av.VideoFrame:
        keyframes, frame = self._video.keyframe_starts, self._frame
        keyframe = keyframes[keyframes.searchsorted(wanted, "right") - 1]
        if frame is None or wanted < self._reached or keyframe > frame.time + 0.5:
            skipped = self._is_unwanted if self._video.has_spare_frames else None
            self._frames = decode_from(self._stream, wanted, skipped)
            frame = next(self._frames, None)
        while frame and frame.time < wanted - 1e-4 and (later := next(self._frames, None)):
            frame = later
        self._frame, self._reached = frame, wanted
        if frame is None or abs(frame.time - wanted) > _LONGEST_HOLE_SECONDS:
            at = wanted - self._video.frame_starts[0]
            raise ClipError(f"has no picture that can be decoded at {at:.1f} s: {damage.AGAIN}")
        return frame


Cursor = DecordCursor | PyavCursor


def _is_hdr(frame: av.VideoFrame) -> bool:
    return frame.color_trc in (hdr.PQ, hdr.HLG)


class _Converter:
    """A decoded frame -> upright sRGB of one size."""

    def __init__(self, size: tuple[int, int], quarter_turns: int) -> None:
        self._size = size[::-1] if quarter_turns % 2 else size
        self._quarter_turns = quarter_turns
        self._scale, self._colour = (
            partial(VideoReformatter().reformat, interpolation="BICUBIC", threads=1)
            for _ in range(2)
        )

    def __call__(self, frame: av.VideoFrame) -> np.ndarray:
        width, height = self._size
        pixels = "rgb48le" if _is_hdr(frame) else "rgb24"
        if frame.interlaced_frame:
            top_field = self._colour(frame, width, format=pixels).to_ndarray()[::2]
            image = cv2.resize(top_field, self._size, interpolation=cv2.INTER_AREA)
        else:
            if frame.format.name in ("yuv420p", "yuvj420p"):
                frame = self._scale(frame, width, height)  # both at once take three times as long
            image = self._colour(frame, width, height, pixels).to_ndarray()
        image = np.rot90(image, self._quarter_turns)
        return hdr.to_srgb(image, frame.color_trc) if _is_hdr(frame) else image
