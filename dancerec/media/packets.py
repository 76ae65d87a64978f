"""Decoding a track from a moment onwards, as a player does: a bad packet is skipped."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from itertools import dropwhile
from typing import Any

import av

from dancerec.media.tracks import Track

_REORDERED_FRAMES = 20  # more than any codec holds back


class TrackReader:
    def __init__(self, open_container: Callable[[], Any], track: Track, threads: int = 1) -> None:
        self.track = track
        self._open_container, self._threads = open_container, threads
        self._keyframes = track.keyframes
        self._reopen()

    def keyframe_before(self, seconds: float) -> float:
        """Where decoding starts, for the frame or the sound at `seconds`."""
        if not self.track.is_video:
            return seconds
        if self.track.in_decoding_order and self.stream.codec_context.reorder_depth:
            seconds -= self.track.seconds(_REORDERED_FRAMES * self.track.frame_ticks)
        return self._keyframes[max(bisect_right(self._keyframes, seconds) - 1, 0)]

    def decode_from(
        self, seconds: float, is_unwanted: Callable[[float], bool] | None = None
    ) -> Iterator[Any]:
        """The frames from `seconds` on, and perhaps some before.

        A frame whose time `is_unwanted` is left out, unless other frames are predicted from it.
        """
        # Seeks land loosely, and not every keyframe starts a whole picture, so go further back.
        margins = (0, 2, 30, float("inf"))
        for margin in margins:
            frames = self._decode(self._packets_from(seconds - margin), is_unwanted)
            frame = next(frames, None)
            is_early = frame and frame.time <= max(seconds, self.track.start) + 1e-3
            if frame and (is_early or margin == margins[-1]):
                yield frame
                yield from frames
                return

    def _reopen(self) -> None:
        self.stream = self._open_container().streams[self.track.index]
        if self.track.is_video:
            self.stream.thread_type, self.stream.thread_count = "AUTO", self._threads

    def _packets_from(self, seconds: float) -> Iterator[av.Packet]:
        track, start = self.track, self.keyframe_before(seconds)
        if seconds == float("-inf") or (track.is_joined and not track.seeks_by_byte):
            self._reopen()
        elif track.seeks_by_byte:
            self.stream.container.seek(track.byte_before(start), unsupported_byte_offset=True)
        else:
            self._seek(track.ticks(start))

        def is_too_early(packet: av.Packet) -> bool:
            if packet.pts is None:
                return bool(packet.size)
            if track.is_video:
                return not packet.is_keyframe or track.seconds(packet.pts) < start - 1e-4
            return track.seconds(packet.pts) < start - 2

        return dropwhile(is_too_early, track.retimed(self.stream.container.demux(self.stream)))

    def _seek(self, ticks: int) -> None:
        try:
            self.stream.container.seek(ticks, stream=self.stream)
        except av.FFmpegError:  # some containers refuse to go before their start
            self._reopen()

    def _decode(
        self, packets: Iterator[av.Packet], is_unwanted: Callable[[float], bool] | None
    ) -> Iterator[Any]:
        track = self.track
        latest: Any = None
        for packet in packets:
            if is_unwanted:
                skips = packet.pts is not None and is_unwanted(track.seconds(packet.pts))
                self.stream.codec_context.skip_frame = "NONREF" if skips else "DEFAULT"
            try:
                frames: list[Any] = packet.decode()
            except av.FFmpegError:
                continue
            for frame in frames:
                if track.in_decoding_order:
                    last = latest is not None and frame.dts is None  # no packet pushed it out
                    latest = frame.pts = latest + track.frame_ticks if last else frame.dts
                if frame.pts is not None:
                    frame.time_base = self.stream.time_base
                    yield frame
