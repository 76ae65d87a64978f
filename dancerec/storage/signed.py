"""Single files that end in their own hash, so that dancerec knows one that it may replace."""

import posixpath

from dancerec import storage
from dancerec.utils.hashing import content_hash

# Where each format lets a reader skip the mark. PNG and JPEG readers stop before it.
_MARKS = {
    ".vtt": b"\nNOTE dancerec %s\n",
    ".html": b"\n<!-- dancerec %s -->\n",
    ".htm": b"\n<!-- dancerec %s -->\n",
    ".mp4": b"\0\0\0\x29freedancerec %s",
}
_PLAIN_MARK = b"dancerec %s"
_LARGEST_BYTES = 1 << 28


def write_signed(location: str, data: bytes) -> None:
    storage.write_bytes(location, data + _mark(location, data))


def is_replaceable(location: str) -> bool:
    """Whether there is nothing at `location`, or a file that is as `write_signed` left it."""
    file = storage.stat(location)
    if file is None or not 0 < file.size < _LARGEST_BYTES:
        return file is None or not file.size
    data, length = storage.read_bytes(location), len(_mark(location, b""))
    return data[-length:] == _mark(location, data[:-length])


def _mark(location: str, data: bytes) -> bytes:
    form = _MARKS.get(posixpath.splitext(location)[1].lower(), _PLAIN_MARK)
    return form % content_hash(data).encode()
