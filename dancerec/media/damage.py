"""Telling a broken download from a whole file, in words that a person can act on."""

import io
import re
import struct
from typing import BinaryIO

AGAIN = "download or copy it again"
_MP4_STARTS = (b"ftyp", b"moov", b"mdat", b"wide", b"free")
_MP3_HEADER_BYTES = 36  # at most, before the word Xing
_ASF_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")


def is_cut_short(file: BinaryIO) -> bool:
    """Whether the container's own framing promises more bytes than there are."""
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    head = file.read(4096)
    if head[4:8] in _MP4_STARTS:
        return _end_of_boxes(file, size) > size
    if head[:4] == b"RIFF":
        promised = int.from_bytes(head[4:8], "little")
        return size < promised + 7 < 0x7FFF_0000  # live recorders write a huge placeholder
    if head[:4] == b"OggS":
        file.seek(max(size - (1 << 16), 0))
        page = file.read().rpartition(b"OggS\0")[2]  # the last, from its flags on
        lengths = page[22:][: page[21]] if len(page) > 22 else b""
        return len(page) < 22 + len(lengths) + sum(lengths)
    if (properties := head.find(_ASF_PROPERTIES)) > 0:
        return size < int.from_bytes(head[properties + 40 : properties + 48], "little")
    for packet_bytes in (188, 192):  # transport streams, as broadcast and as camcorders write them
        if head[packet_bytes - 188 :: packet_bytes][:3] == b"GGG":
            return size % packet_bytes != 0
    return False


def has_all_mp3_bytes(file: BinaryIO, first_byte: int) -> bool:
    """By the header before its first sound. If so, any sound that it lacks is damage within it."""
    start = file.seek(max(first_byte - 2048, 0))
    header = re.search(rb"(?:Xing|Info)\0\0\0[\3\7\13\17].{4}(.{4})", file.read(2048), re.S)
    promised = header and start + header.start() - _MP3_HEADER_BYTES + int.from_bytes(header[1])
    return bool(promised and file.seek(0, io.SEEK_END) >= promised)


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
    if head.startswith((b"\x1aE\xdf\xa3", b"RIFF", b"fLaC", b"OggS", b"ID3", b"0&\xb2u")):
        return f"is cut short or damaged in its header: {AGAIN}"
    return "is not video or sound in a known format: convert it to MP4"
