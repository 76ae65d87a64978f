"""Telling a broken download from a whole file, in words that a person can act on."""

import io
import struct
from typing import BinaryIO

AGAIN = "download or copy it again"
_MP4_STARTS = (b"ftyp", b"moov", b"mdat", b"wide", b"free")


def is_cut_short(file: BinaryIO) -> bool:
    """Whether the container's own framing promises more bytes than there are."""
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    head = file.read(400)
    if head[4:8] in _MP4_STARTS:
        return _end_of_boxes(file, size) > size
    if head[:4] == b"RIFF":
        promised = int.from_bytes(head[4:8], "little")
        return size < promised + 7 < 0x7FFF_0000  # live recorders write a huge placeholder
    if head[0:377:188] == b"GGG":  # a transport stream's packets are 188 bytes each
        return size % 188 != 0
    return False


def _end_of_boxes(file: BinaryIO, size: int) -> int:
    position = 0
    while position + 8 <= size:
        file.seek(position)
        header = file.read(16)
        length, kind = struct.unpack(">I4s", header[:8])
        if length == 1:
            length = int.from_bytes(header[8:], "big")
        if length < 8 or (position + length > size and kind not in (b"moof", *_MP4_STARTS)):
            break  # a box that runs to the end of the file, or a camera's own trailer
        position += length
    return position


def why_unopenable(file: BinaryIO) -> str:
    file.seek(0)
    head = file.read(512)
    text = head.lstrip(b"\xef\xbb\xbf \t\r\n").lower()
    if not head:
        return f"is empty (0 bytes): {AGAIN}"
    if text.startswith((b"#extm3u", b"ffconcat", b"[playlist]")) or b"<mpd" in text:
        return "is a playlist, and playlists are not followed: list the media files themselves"
    if text.startswith((b"<", b"{")):
        return "is a web page or error message saved as a video: check the link and download again"
    if text.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer: run `git lfs pull`"
    if head[4:8] in _MP4_STARTS:
        return f"has no MP4 index, so its download or recording was cut short: {AGAIN}"
    if head.startswith((b"\x1aE\xdf\xa3", b"RIFF", b"fLaC", b"OggS", b"ID3")):
        return f"is cut short or damaged in its header: {AGAIN}"
    return "is not video or sound in a known format: convert it to MP4"
