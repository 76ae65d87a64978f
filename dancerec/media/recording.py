"""One media file: what it holds, by PyAV's reading of the container, and its frames and sound."""

import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any, BinaryIO

import av
import numpy as np
from av.stream import Disposition

from dancerec import storage
from dancerec.errors import ClipError
from dancerec.media import damage, pictures, sound
from dancerec.media.packets import TrackReader
from dancerec.media.reader import BySize, MediaReader
from dancerec.media.source import SILENCE, Contents, SoundRequest, check_limits
from dancerec.media.tracks import STREAMING_FORMATS, Track, scan

# Larger files are read in place, so neither memory nor disk grows with them.

# Containers that hold their own media. Playlists, which name other files or URLs, are not here.
_FORMATS = (
    "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,mxf,dv,rm,gif,yuv4mpegpipe,nut,wtv,"
    "wav,w64,mp3,flac,aac,ac3,eac3,aiff,caf,amr,au,ape,wv"
)
_OPTIONS = {"format_whitelist": _FORMATS, "protocol_whitelist": "none"}
_SPOKEN = Disposition.comment | Disposition.visual_impaired | Disposition.descriptions
_MUCH_QUIETER_DB = 20


class Recording(MediaReader):
    def __init__(self, file: storage.File, threads: int = 1) -> None:
        self._threads = threads
        small = file.size <= storage.SMALL_BYTES
        self._bytes = storage.read_bytes(file.location) if small else None
        self._location = file.location
        self._cursor: pictures.Cursor | None = None
        with _damage_named(), _ffmpeg_warnings() as complaints, self._open() as container:
            self._format = container.format.name
            streams = _playable_streams(container)
            tracks = scan(container, streams)
            self._refuse_if_cut(container, tracks, " ".join(text for *_, text in complaints))
            found = [(s, t) for s, t in zip(streams, tracks, strict=True) if np.isfinite(t.end)]
            if not found:
                raise ClipError(f"has no picture or sound, and may be cut short: {damage.AGAIN}")
            self._picture = _choose_picture([pair for pair in found if pair[1].is_video])
            self._sound = self._choose_sound([pair for pair in found if not pair[1].is_video])
            self._video = self._picture and pictures.describe(self._reader(self._picture))
            self._codec = self._picture and container.streams[self._picture.index].codec.name
        self._unused_tracks = len(tracks) - bool(self._picture) - bool(self._sound)
        frame_starts = self._video.frame_starts if self._video else np.empty(0)
        self._origin = frame_starts[0] if self._video else min(t.start for _, t in found)
        seen, heard = (part.end if part else -np.inf for part in (self._video, self._sound))
        # Sound runs a few packets past the picture in most files, by chance of the container.
        seconds = float((seen if seen + 0.5 > heard else heard) - self._origin)
        check_limits(seconds=seconds)
        self._refuse_if_tracks_change(file.size, seconds)
        self.contents = Contents(
            seconds=max(seconds, 0.001),
            has_audio=self._sound is not None,
            digest=storage.digest(file, self._bytes),
            width=self._video.width if self._video else 0,
            height=self._video.height if self._video else 0,
            frame_seconds=frame_starts - self._origin,
            layers=("rgb",) if self._video else (),
        )

    def frames(self, layer: str, wanted: BySize, *, cautious: bool) -> BySize:
        # Taken away while it reads, so that a cursor that has failed is not used again.
        cursor, self._cursor = self._cursor, None
        with _damage_named():
            try:
                cursor = cursor or self._new_cursor(cautious=cautious)
                images = cursor.read(wanted)
            except pictures.DecordRefusal:
                cursor = self._new_cursor(cautious=True)
                images = cursor.read(wanted)
        self._cursor = cursor
        return images

    def samples(self, request: SoundRequest) -> np.ndarray:
        assert self._sound
        start, end, rate = request
        with _damage_named():
            return sound.read(self._reader(self._sound), self._origin + start, end - start, rate)

    def is_mute(self) -> bool:
        return not any(np.abs(excerpt).max() >= SILENCE for excerpt in self._excerpts())

    def revision(self) -> int:
        """Revision 1 is trusted only with the plainest files: it misread many others."""
        tracks = [track for track in (self._picture, self._sound) if track]
        is_plain = not self._unused_tracks and not any(track.is_joined for track in tracks)
        if self._picture and self._video:
            was_decords = self._format.startswith("mov") and self._codec in (
                "h264",
                "hevc",
                "mpeg4",
            )
            is_plain &= (
                self._format.startswith(("mov", "matroska"))
                and not (self._picture.in_decoding_order or self._video.orientation.is_mirrored)
                and (self._video.has_spare_frames or self._suits_decord() or not was_decords)
            )
        is_plain = is_plain and not any(sound.opposed_blocks(one).any() for one in self._excerpts())
        return 1 if is_plain else 2

    def _excerpts(self) -> Iterable[np.ndarray]:
        track = self._sound
        return sound.excerpts(self._reader(track), track.start, track.end) if track else []

    def _suits_decord(self) -> bool:
        if not (self._bytes and self._picture and self._video and self._video.suits_decord):
            return False
        return pictures.has_only_clean_keyframes(self._reader(self._picture).stream)

    def _new_cursor(self, *, cautious: bool) -> pictures.Cursor:
        assert self._picture and self._video
        # The default image leaves decord out, since its FFmpeg may not be passed on.
        if self._bytes and not cautious and self._suits_decord() and find_spec("decord"):
            return pictures.DecordCursor(self._bytes, self._video)
        reader = self._reader(self._picture, 1 if cautious else self._threads)
        return pictures.PyavCursor(reader, self._video)

    def _reader(self, track: Track, threads: int = 1) -> TrackReader:
        return TrackReader(self._open, track, threads)

    def _open_file(self) -> BinaryIO:
        if self._bytes is None:
            return storage.open_binary(self._location)
        return io.BytesIO(self._bytes)

    def _open(self) -> Any:
        file = self._open_file()
        try:
            return av.open(file, "r", options=_OPTIONS, metadata_errors="replace")
        except (av.FFmpegError, OSError, ValueError):
            raise ClipError(damage.why_unopenable(file)) from None

    def _choose_sound(self, found: Sequence[tuple[Any, Track]]) -> Track | None:
        """The one that a player would pick, unless it is a commentary or next to silent."""
        if len(found) < 2:
            return found[0][1] if found else None
        start, end = min(t.start for _, t in found), max(t.end for _, t in found)

        def decibels(track: Track) -> float:
            powers = [np.mean(one**2) for one in sound.excerpts(self._reader(track), start, end)]
            return float(np.mean(10 * np.log10(np.add(powers or 0, 1e-10))))

        levels = {track: decibels(track) for _, track in found}
        audible = [(s, t) for s, t in found if levels[t] > max(levels.values()) - _MUCH_QUIETER_DB]
        return min(audible, key=lambda p: (bool(p[0].disposition & _SPOKEN), _rank(p[0])))[1]

    def _refuse_if_cut(self, container: Any, tracks: Sequence[Track], complaints: str) -> None:
        promised = (container.duration or 0) / av.time_base
        end = max([0, *(track.end for track in tracks)])
        slack = 0.02 if self._format in ("flac", "mp3") else 0.5  # those count samples
        if self._format.startswith("matroska"):  # damage costs it a cluster, and a cut is reported
            slack = float(np.clip(promised / 20, slack, 6))
        is_streamed = self._format in STREAMING_FORMATS  # they promise no length
        is_short = (
            end < promised - slack
            and len(tracks) == sum(not _is_cover(s) for s in container.streams)  # or others outlast
            and "Estimating duration" not in complaints  # a guess from the bit rate
            and "mp4" not in self._format  # may hold its last frame; its boxes tell
            and not is_streamed
        )
        if is_short and self._format == "mp3" and tracks:
            is_short = not damage.has_all_mp3_bytes(self._open_file(), tracks[0].first_byte)
        if is_short or "ended prematurely" in complaints or damage.is_cut_short(self._open_file()):
            end -= min([end, *(track.start for track in tracks)]) * is_streamed
            of_promised = f" of {promised:.1f} s" * (promised > end + 0.1 and not is_streamed)
            raise ClipError(f"is cut short, after {end:.1f} s{of_promised}: {damage.AGAIN}")

    def _refuse_if_tracks_change(self, size: int, seconds: float) -> None:
        reached = max(track.last_byte for track in (self._picture, self._sound) if track)
        if self._format in ("mpegts", "flv") and reached < 0.8 * size and seconds > 1:
            raise ClipError(
                f"cannot be followed after {seconds:.1f} s, where it is damaged or another "
                "recording was joined to it: use the original recordings"
            )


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


def _playable_streams(container: Any) -> list[Any]:
    """The picture and sound streams, unless the file is over a limit. Cover art is not video."""
    streams = [*container.streams.video, *container.streams.audio]
    streams = [stream for stream in streams if stream.codec_context and not _is_cover(stream)]
    if container.format.name not in STREAMING_FORMATS:
        check_limits(seconds=(container.duration or 0) / av.time_base)
    for stream in streams:
        if stream.type == "video":
            check_limits(width=stream.width, height=stream.height)
    return streams


def _choose_picture(found: Sequence[tuple[Any, Track]]) -> Track | None:
    """The largest of those that move throughout: not a still, a title or a small preview."""
    if not found:
        return None
    most = max(track.packets for _, track in found)
    moving = [(stream, track) for stream, track in found if track.packets > most / 5]
    longest = max(track.end - track.start for _, track in moving)
    lasting = [(s, track) for s, track in moving if track.end - track.start >= 0.8 * longest]
    return min(lasting, key=lambda pair: (-pair[0].width * pair[0].height, _rank(pair[0])))[1]


def _rank(stream: Any) -> tuple[bool, int]:
    return not stream.disposition & Disposition.default, stream.index


def _is_cover(stream: Any) -> bool:
    return bool(stream.disposition & Disposition.attached_pic)
