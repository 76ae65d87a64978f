"""One media file: what it holds, by PyAV's reading of the container, and its frames and sound."""

import hashlib
import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, BinaryIO

import av
import numpy as np
from av.stream import Disposition

from dancerec import storage
from dancerec.errors import ClipError
from dancerec.media import damage, pictures, sound
from dancerec.media.source import Contents, check_limits

# Larger files are read in place, so neither memory nor disk grows with them.
IN_MEMORY_BYTES = 256 << 20

# Containers that hold their own media. Playlists, which name other files or URLs, are not here.
_FORMATS = (
    "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,mxf,dv,rm,gif,yuv4mpegpipe,"
    "wav,w64,mp3,flac,aac,ac3,aiff,caf,amr"
)
_OPTIONS = {"format_whitelist": _FORMATS, "protocol_whitelist": "none"}


@dataclass
class _Track:
    """The packets of one stream that a player would show."""

    starts: list[float] = field(default_factory=list)  # for sound, the first alone
    keyframes: list[float] = field(default_factory=list)
    end: float = -np.inf
    packets: int = 0

    def add(self, packet: av.Packet) -> None:
        self.packets += 1
        stamp = packet.dts if packet.pts is None else packet.pts
        if stamp is None or packet.time_base is None:
            return
        start = float(stamp * packet.time_base)
        is_video = packet.stream.type == "video"
        if is_video and packet.is_keyframe:
            self.keyframes.append(start)
        if packet.is_discard or (is_video and not (self.keyframes and start >= self.keyframes[0])):
            return
        if is_video or not self.starts:
            self.starts.append(start)
        self.end = max(self.end, start + float((packet.duration or 0) * packet.time_base))


class Recording:
    def __init__(self, file: storage.File, threads: int = 1) -> None:
        self._threads = threads
        small = file.size <= IN_MEMORY_BYTES
        self._bytes = storage.read_bytes(file.location) if small else None
        self._location = file.location
        self._file = self._new_reader()
        self._cursor: pictures.Cursor | None = None
        self._video: pictures.Video | None = None
        with _ffmpeg_warnings() as complaints, self._open() as container:
            video, audio = _choose_streams(container)
            tracks = _scan(container, [stream for stream in (video, audio) if stream])
            self._refuse_if_cut(container, tracks, " ".join(text for *_, text in complaints))
            seen, heard = (
                tracks[stream.index] if stream else _Track() for stream in (video, audio)
            )
            if not (seen.starts or heard.starts):
                raise ClipError(f"has no picture or sound, and may be cut short: {damage.AGAIN}")
            self._origin = min(seen.starts or heard.starts)
            self._audio_index = audio.index if heard.starts else None
            if seen.starts:
                self._video = pictures.describe(
                    container, video, seen.starts, seen.keyframes, seen.packets
                )
        # Sound runs a few packets past the picture in most files, by chance of the container.
        end = seen.end if seen.end + 0.5 > heard.end else heard.end
        check_limits(seconds=end - self._origin)
        self.contents = Contents(
            seconds=max(end - self._origin, 0.001),
            has_audio=self._audio_index is not None,
            digest=self._digest(file.size),
            width=self._video.width if self._video else 0,
            height=self._video.height if self._video else 0,
            frame_seconds=(self._video.frame_starts if self._video else np.empty(0)) - self._origin,
            layers=("rgb",) if self._video else (),
        )

    def frames(
        self, layer: str, indices: np.ndarray, size: tuple[int, int], *, cautious: bool
    ) -> np.ndarray:
        """The frames at ascending `indices`: (frames, height, width, 3) uint8."""
        # Taken away while it reads, so that a cursor that has failed is not used again.
        cursor, self._cursor = self._cursor, None
        with _damage_named():
            try:
                if cursor is None or cursor.size != size:
                    cursor = self._new_cursor(size, cautious=cautious)
                images = cursor.read(indices)
            except pictures.DecordRefusal:
                cursor = self._new_cursor(size, cautious=True)
                images = cursor.read(indices)
        self._cursor = cursor
        return images

    def samples(self, start_seconds: float, end_seconds: float) -> np.ndarray:
        with self._open() as container:
            stream = container.streams[self._audio_index]
            return sound.read(stream, self._origin + start_seconds, end_seconds - start_seconds)

    def _new_cursor(self, size: tuple[int, int], *, cautious: bool) -> pictures.Cursor:
        assert self._video
        if self._bytes and self._video.suits_decord and not cautious:
            return pictures.DecordCursor(self._bytes, self._video, size)
        container = _container(self._new_reader())
        return pictures.PyavCursor(container, self._video, size, 1 if cautious else self._threads)

    def _new_reader(self) -> BinaryIO:
        if self._bytes is None:
            return storage.open_binary(self._location)
        return io.BytesIO(self._bytes)

    @contextmanager
    def _open(self) -> Iterator[Any]:
        with _damage_named(), _container(self._file) as container:
            yield container

    def _refuse_if_cut(self, container: Any, tracks: dict[int, _Track], complaints: str) -> None:
        promised = (container.duration or 0) / av.time_base
        end = max([0, *(track.end for track in tracks.values())])
        slack = 0.02 if container.format.name in ("flac", "mp3") else 0.5  # those count samples
        all_tracks = [stream for stream in container.streams if not _is_cover(stream)]
        is_short = (
            end < promised - slack
            and len(tracks) == len(all_tracks)  # the others may outlast ours
            and "Estimating duration" not in complaints  # a guess from the bit rate
            and "mp4" not in container.format.name  # may hold its last frame; its boxes tell
        )
        position = self._file.tell()
        if is_short or "ended prematurely" in complaints or damage.is_cut_short(self._file):
            of_promised = f" of {promised:.1f} s" if promised > end + 0.1 else ""
            raise ClipError(f"is cut short, after {end:.1f} s{of_promised}: {damage.AGAIN}")
        self._file.seek(position)

    def _digest(self, size: int) -> str:
        digest = hashlib.sha256(self._bytes or str(size).encode())
        if self._bytes is None:  # samples are enough to tell long videos apart
            for position in range(0, size, size // 16):
                self._file.seek(position)
                digest.update(self._file.read(1 << 20))
        return digest.hexdigest()[:24]


def _container(file: BinaryIO) -> Any:
    file.seek(0)
    try:
        return av.open(file, "r", options=_OPTIONS, metadata_errors="replace")
    except (av.FFmpegError, OSError, ValueError):
        raise ClipError(damage.why_unopenable(file)) from None


@contextmanager
def _damage_named() -> Iterator[None]:
    try:
        yield
    except av.FFmpegError as error:
        raise ClipError(f"is damaged ({error.strerror}): {damage.AGAIN}") from None


@contextmanager
def _ffmpeg_warnings() -> Iterator[list[tuple[int, str, str]]]:
    av.logging.set_level(av.logging.WARNING)
    av.logging.set_skip_repeated(False)
    try:
        with av.logging.Capture() as warnings:
            yield warnings
    finally:
        av.logging.set_level(None)


def _choose_streams(container: Any) -> tuple[Any, Any]:
    """The video and audio streams that a player would pick. Cover art is not video."""

    def first(streams: Any) -> Any:
        usable = [s for s in streams if s.codec_context and not _is_cover(s)]
        return min(usable, key=lambda s: not s.disposition & Disposition.default, default=None)

    video, audio = first(container.streams.video), first(container.streams.audio)
    check_limits(seconds=(container.duration or 0) / av.time_base)
    if video:
        check_limits(width=video.width, height=video.height)
    return video, audio


def _is_cover(stream: Any) -> bool:
    return bool(stream.disposition & Disposition.attached_pic)


def _scan(container: Any, streams: list[Any]) -> dict[int, _Track]:
    tracks = {stream.index: _Track() for stream in streams}
    for packet in container.demux(streams) if streams else ():
        if packet.size:
            tracks[packet.stream.index].add(packet)
    return tracks
