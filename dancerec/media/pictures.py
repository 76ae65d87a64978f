"""Frames of a video track, upright and as displayed: by decord or by PyAV."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import av
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter

from dancerec.errors import ClipError
from dancerec.media import damage, hdr
from dancerec.media.packets import TrackReader
from dancerec.media.reader import BySize, Size

_LONGEST_HOLE_SECONDS = 0.5
_H264_IDR = 5  # the kind of unit that no later frame looks back past


class DecordRefusal(Exception):
    pass


class Orientation(NamedTuple):
    """From a stored picture to the displayed one: first the swap, then the flips."""

    swaps_axes: bool = False
    flips_x: bool = False
    flips_y: bool = False

    @classmethod
    def of(cls, frame: av.VideoFrame) -> "Orientation":
        matrix: Any = frame.side_data.get("DISPLAYMATRIX")
        if matrix is None:
            return cls()
        a, b, _, c, d = np.frombuffer(matrix, np.int32)[:5].tolist()  # x, y -> ax + cy, bx + dy
        return cls(True, c < 0, b < 0) if abs(b) > abs(a) else cls(False, a < 0, d < 0)

    @property
    def is_mirrored(self) -> bool:
        return sum(self) % 2 == 1

    def apply(self, image: np.ndarray) -> np.ndarray:
        image = image.swapaxes(0, 1) if self.swaps_axes else image
        return image[:: -1 if self.flips_y else 1, :: -1 if self.flips_x else 1]


@dataclass(frozen=True)
class Video:
    width: int  # as displayed
    height: int
    orientation: Orientation
    frame_starts: np.ndarray  # seconds on the file's clock
    end: float
    has_spare_frames: bool  # that no other is predicted from, so they need not be decoded
    suits_decord: bool


def describe(reader: TrackReader) -> Video:
    track, starts = reader.track, reader.track.starts
    is_reordered = bool((np.diff(starts) < 0).any())
    codec = reader.stream.codec_context
    is_doubtful = codec.name == "mpeg4" or not is_reordered
    if codec.reorder_depth and is_doubtful and not track.in_decoding_order:
        # An AVI that was copied into another container keeps its times in decoding order.
        times = [frame.time for frame in islice(reader.decode_from(track.start), 60)]
        if times != sorted(times):
            track.use_decoding_order()
    frame = next(reader.decode_from(track.start), None)
    if frame is None:
        raise ClipError(f"has a picture that cannot be decoded: {damage.AGAIN}")
    stream, frame_starts, end = reader.stream, np.unique(starts), track.end
    codec, container = stream.codec_context, stream.container.format.name
    if track.in_decoding_order:
        held_back = np.arange(codec.reorder_depth + 1) * track.seconds(track.frame_ticks)
        frame_starts = np.append(frame_starts, frame_starts[-1] + held_back[1:])
        frame_starts, end = frame_starts[frame_starts > frame.time - 1e-4], end + held_back[-1]
    orientation = Orientation.of(frame)
    size = round(frame.width * (stream.sample_aspect_ratio or 1)), frame.height
    width, height = size[::-1] if orientation.swaps_axes else size
    # Only in H.264 is the mark safe: HEVC's spare frames may still serve a higher temporal layer.
    has_spare_frames = (
        codec.name == "h264"
        and container.startswith(("mov", "matroska"))
        and is_reordered
        and not frame.interlaced_frame
    )
    # What tests/test_frame_numbers.py shows decord to read right. It counts packets, so it misreads
    # edit lists, reordered frames and variable rates, and it knows nothing of mirrors or HDR.
    steps = np.diff(frame_starts)
    suits_decord = (
        container.startswith("mov")
        and codec.name in ("h264", "mpeg4")
        and len(stream.container.streams.video) == 1
        and len(frame_starts) == track.packets > 1
        and steps.max() < 1.5 * steps.min()
        and not (codec.reorder_depth or is_reordered or track.is_joined)
        and not (frame.interlaced_frame or orientation.is_mirrored or _is_hdr(frame))
    )
    return Video(width, height, orientation, frame_starts, end, has_spare_frames, suits_decord)


def has_only_clean_keyframes(stream: Any) -> bool:
    """False for H.264 whose keyframes only begin a gradual refresh, which decord takes as whole."""

    def is_idr(data: bytes) -> bool:
        position = 0
        while position + 4 < len(data) and data[position + 4] & 31 != _H264_IDR:
            position += 4 + int.from_bytes(data[position : position + 4])
        return position + 4 < len(data)

    keyframes = (packet for packet in stream.container.demux(stream) if packet.is_keyframe)
    return stream.codec_context.name != "h264" or all(map(is_idr, map(bytes, keyframes)))


class DecordCursor:
    """Like `PyavCursor`, it goes on from where it stopped, so pieces in order decode once."""

    def __init__(self, data: bytes, video: Video) -> None:
        self._data, self._video = data, video
        self._readers: dict[Size, Any] = {}

    def read(self, wanted: BySize) -> BySize:
        return {size: self._read(indices, size) for size, indices in wanted.items()}

    def _read(self, indices: np.ndarray, size: Size) -> np.ndarray:
        import decord

        width, height = size
        try:
            if size not in self._readers:
                self._readers[size] = decord.VideoReader(
                    io.BytesIO(self._data), width=width, height=height, num_threads=1, fault_tol=0
                )
            if len(self._readers[size]) != len(self._video.frame_starts):
                raise DecordRefusal
            frames = self._readers[size].get_batch(indices.tolist()).asnumpy()
        except (decord.DECORDError, decord.DECORDLimitReachedError, RuntimeError) as error:
            raise DecordRefusal from error
        if frames.shape[1:3] != (height, width):
            raise DecordRefusal
        return frames


class PyavCursor:
    def __init__(self, reader: TrackReader, video: Video) -> None:
        self._reader, self._video = reader, video
        self._converters: dict[Size, Converter] = {}
        self._frames: Iterator[av.VideoFrame] = iter(())
        self._frame: av.VideoFrame | None = None
        self._reached = np.inf
        self._wanted: list[float] = []

    def read(self, wanted: BySize) -> BySize:
        """Ascending indices -> (frames, height, width, 3) uint8. Each frame is decoded once."""
        indices = np.unique(np.concatenate(list(wanted.values())))
        self._wanted = self._video.frame_starts[indices].tolist()
        images = {(w, h): np.empty((len(own), h, w, 3), np.uint8) for (w, h), own in wanted.items()}
        for size in wanted.keys() - self._converters.keys():
            self._converters[size] = Converter(size, self._video.orientation)
        for index, seconds in zip(indices, self._wanted, strict=True):
            frame = self._at(seconds)
            for size, own in wanted.items():
                if index in own:
                    images[size][own == index] = self._converters[size](frame)
        return images

    def _is_unwanted(self, seconds: float) -> bool:
        # The decoder runs a few frames ahead, into what the next read may ask for.
        return seconds < self._wanted[-1] and seconds not in self._wanted

    def _at(self, wanted: float) -> av.VideoFrame:
        frame, keyframe = self._frame, self._reader.keyframe_before(wanted)
        if frame is None or wanted < self._reached or keyframe > frame.time + 0.5:
            skipped = self._is_unwanted if self._video.has_spare_frames else None
            self._frames = self._reader.decode_from(wanted, skipped)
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


class Converter:
    """A decoded frame -> upright sRGB of one size."""

    def __init__(self, size: Size, orientation: Orientation) -> None:
        self._size = size[::-1] if orientation.swaps_axes else size
        self._orientation = orientation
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
        image = self._orientation.apply(image)
        return hdr.to_srgb(image, frame.color_trc) if _is_hdr(frame) else image
