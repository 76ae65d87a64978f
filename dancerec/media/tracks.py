"""A file's tracks: when each packet is shown, on one clock that never restarts or jumps."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import av
import numpy as np

# Recordings in these can be joined end to end, each with a clock of its own.
STREAMING_FORMATS = ("mpegts", "mpeg")
# These record when a frame is decoded, and seldom or never when it is shown.
_DECODING_ORDER_FORMATS = ("avi", "asf", "mpeg")
_JUMP_SECONDS = 10  # as in FFmpeg's own command: a shorter gap is lost signal
_BOOKMARK_EVERY_SECONDS = 0.5
_PLACEHOLDER_BYTES = 8  # Xvid marks an empty packet that follows a keyframe as one too


@dataclass
class _Part:
    """Packets that share one clock. Times are in ticks of the track's time base."""

    first_byte: int
    first_packet: int
    last_byte: int = 0
    shown: list[int] = field(default_factory=list)  # of sound, the first alone
    keyframes: list[int] = field(default_factory=list)
    bookmarks: list[tuple[int, int]] = field(default_factory=list)  # a time and its byte
    end: float = -np.inf
    offset: int = 0  # from its own clock to the file's


class Track:
    """One picture or sound stream, as found by `scan`."""

    def __init__(self, stream: Any) -> None:
        container = stream.container.format.name
        self.index: int = stream.index
        self.is_video: bool = stream.type == "video"
        self.packets = 0
        self._shares_stamps = container == "mpeg" and stream.codec_context.name in ("h264", "hevc")
        self._stamped_by_dts = self.is_video and container in _DECODING_ORDER_FORMATS
        # If so, a frame is shown at the time of the packet that pushes it out of the decoder.
        self.in_decoding_order = self._stamped_by_dts
        self.seeks_by_byte = container in STREAMING_FORMATS
        self._tick = stream.time_base.as_integer_ratio()
        rate = self.is_video and stream.guessed_rate
        self.frame_ticks = max(self.ticks(1 / rate), 1) if rate else 1
        self._parts: list[_Part] = []
        self._last_dts: int | None = None
        self._mended: dict[tuple[int, int], int] = {}  # a packet's stamp and size -> its time
        self._slots: dict[int, int] = {}  # a packet's own time -> that of its place in the file

    def seconds(self, ticks: Any) -> Any:
        return ticks * self._tick[0] / self._tick[1]

    def ticks(self, seconds: float) -> int:
        return round(seconds * self._tick[1] / self._tick[0])

    @property
    def is_joined(self) -> bool:
        return len(self._parts) > 1

    @property
    def starts(self) -> np.ndarray:
        """Each frame's time in seconds, in the file's order. Sound has only its first."""
        return self.seconds(np.array([t + p.offset for p in self._parts for t in p.shown], int))

    @property
    def keyframes(self) -> np.ndarray:
        ticks = [tick + part.offset for part in self._parts for tick in part.keyframes]
        return self.seconds(np.unique(np.array(ticks, int)))

    @property
    def start(self) -> float:
        firsts = (min(part.shown) + part.offset for part in self._parts if part.shown)
        return self.seconds(next(firsts, np.inf))

    @property
    def end(self) -> float:
        return self.seconds(max((part.end + part.offset for part in self._parts), default=-np.inf))

    @property
    def first_byte(self) -> int:
        return self._parts[0].first_byte if self._parts else 0

    @property
    def last_byte(self) -> int:
        return self._parts[-1].last_byte if self._parts else 0

    def use_decoding_order(self) -> None:
        """For a track whose frames turn out to leave the decoder with their times out of order."""
        shown = [tick + part.offset for part in self._parts for tick in part.shown]
        self.in_decoding_order, self._slots = True, dict(zip(shown, sorted(shown), strict=True))

    def byte_before(self, seconds: float) -> int:
        """Where to start reading. The first packet after such a seek may have a wrong time."""
        tick, found = self.ticks(seconds), [0, 0]
        for part in self._parts:
            count = bisect_right(part.bookmarks, (tick - part.offset, 0))
            found += [byte for _, byte in part.bookmarks[max(count - 2, 0) : count]]
        return found[-2]

    def retimed(self, packets: Iterable[av.Packet]) -> Iterator[av.Packet]:
        """This track's `packets`, from anywhere in the file, on the file's one clock."""
        # Other joined files are read from their start, so their packets can be counted.
        firsts = [p.first_byte if self.seeks_by_byte else p.first_packet for p in self._parts[1:]]
        for number, (packet, byte) in enumerate(_located(packets, {self.index: self}), 1):
            if packet.pts is not None:
                part = bisect_right(firsts, byte if self.seeks_by_byte else number)
                packet.pts += self._parts[part].offset
                if self.in_decoding_order:
                    packet.dts = self._slots.get(packet.pts, packet.pts)
            yield packet

    def _add(self, packet: av.Packet, byte: int) -> None:
        self.packets += 1
        stamp, duration = packet.pts, packet.duration or self.is_video * self.frame_ticks
        if stamp is None:
            return
        if self._begins_part(packet, duration):
            self._parts.append(_Part(byte, self.packets))
        part = self._parts[-1]
        part.last_byte = byte
        if self.seeks_by_byte and packet.pos is not None:
            since = self.seconds(stamp - part.bookmarks[-1][0]) if part.bookmarks else np.inf
            if since > _BOOKMARK_EVERY_SECONDS:
                part.bookmarks.append((stamp, byte))
        if self.is_video and packet.is_keyframe and packet.size > _PLACEHOLDER_BYTES:
            part.keyframes.append(stamp)
        is_orphan = self.is_video and not (part.keyframes and stamp >= part.keyframes[0])
        if packet.is_discard or is_orphan:
            return
        if self.is_video or not part.shown:
            part.shown.append(stamp)
        part.end = max(part.end, stamp + duration)

    def _begins_part(self, packet: av.Packet, duration: int) -> bool:
        if packet.dts is None or packet.is_discard:
            return not self._parts
        step = 0 if self._last_dts is None else packet.dts - self._last_dts
        self._last_dts = packet.dts
        restarts = self.seconds(step + 4 * duration) < -0.25  # reordered frames go back less
        jumps = self.seeks_by_byte and self.seconds(step) > _JUMP_SECONDS
        return restarts or jumps or not self._parts


def scan(container: Any, streams: Sequence[Any]) -> list[Track]:
    """Reads every packet of `streams` once, and decodes none."""
    tracks = {stream.index: Track(stream) for stream in streams}
    for packet, byte in _located(
        container.demux(streams) if streams else (), tracks, scanning=True
    ):
        if packet.size:
            tracks[packet.stream_index]._add(packet, byte)
    _join_parts([track for track in tracks.values() if np.isfinite(track.end)])
    return list(tracks.values())


def _located(
    packets: Iterable[av.Packet], tracks: dict[int, Track], *, scanning: bool = False
) -> Iterator[tuple[av.Packet, int]]:
    """Each packet with its time in `pts`, and about where it lies in the file."""
    places = dict.fromkeys(tracks, 0)
    next_dts: dict[int, int] = {}
    for packet in packets:
        if not packet.size:  # it asks the decoder for the frames that it holds back
            yield packet, 0
            continue
        track = tracks[packet.stream_index]
        if packet.pos is not None:
            places[track.index] = packet.pos
        if track._stamped_by_dts:
            packet.pts = expected = next_dts.get(track.index)
            if packet.dts is not None:
                # Where small frames share one time stamp, muxers may give it to a neighbour.
                is_near = expected and abs(packet.dts - expected) < 1.5 * track.frame_ticks
                if scanning and expected and is_near and track._shares_stamps:
                    track._mended[packet.dts, packet.size] = expected
                packet.pts = track._mended.get((packet.dts, packet.size), packet.dts)
            if packet.pts is not None:
                next_dts[track.index] = packet.pts + track.frame_ticks
        elif packet.pts is None:
            packet.pts = packet.dts
        yield packet, places[track.index]


def _join_parts(tracks: list[Track]) -> None:
    """Puts the longest track's parts end to end, and moves the other tracks' parts with them."""
    if not any(track.is_joined for track in tracks):
        return
    videos = [track for track in tracks if track.is_video]
    lead = max(videos or tracks, key=lambda track: track.packets)
    others = [track for track in tracks if track is not lead]
    parts = [part for part in lead._parts if part.shown]
    for before, part in pairwise(parts):
        start = min(part.shown)
        gap_middle = lead.seconds((before.end + start) / 2)
        is_dropout = start > before.end and any(
            other.shown
            and other.first_byte < before.last_byte
            and track.seconds(other.shown[0]) < gap_middle < track.seconds(other.end)
            for track in others
            for other in track._parts
        )
        part.offset = before.offset + (0 if is_dropout else int(before.end) - start)
    first_bytes = [part.first_byte for part in parts[1:]]
    for track in others:
        for part in track._parts:
            beside = parts[bisect_right(first_bytes, (part.first_byte + part.last_byte) / 2)]
            first, last = lead.seconds(min(beside.shown)), lead.seconds(beside.end)
            shift = lead.seconds(beside.offset)
            if part.shown and track.seconds(part.shown[0]) > last + _JUMP_SECONDS:
                shift += first - track.seconds(part.end)  # from just before the clock wrapped
            part.offset = track.ticks(shift)
