"""Files by location: a local path or an `s3://` URL. Every failure is a `StorageError`."""

import logging
import os
import re
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from types import ModuleType
from typing import BinaryIO

from dancerec.errors import UsageError
from dancerec.storage import lease, local, s3
from dancerec.storage.file import File
from dancerec.utils.hashing import content_hash

__all__ = ["File"]

log = logging.getLogger(__name__)

SMALL_BYTES = 256 << 20


def is_s3(location: str) -> bool:
    return location.startswith("s3://")


def is_folder(location: str) -> bool:
    """On S3 a folder is only ever the files in it."""
    return not is_s3(location) and os.path.isdir(location)


def absolute(location: str) -> str:
    if is_s3(location):
        if "@" in location.split("/")[2]:
            raise UsageError("An s3:// location cannot hold credentials. Use AWS's variables.")
        return location.rstrip("/")
    if re.match(r"\w+://", location):
        raise UsageError(
            f"Locations are local paths or s3:// URLs, not {location.split(':')[0]}://."
        )
    return os.path.abspath(os.path.expanduser(location))


def join(folder: str, *names: str) -> str:
    return "/".join([folder.rstrip("/"), *names])


def resolve(folder: str, path: str) -> str:
    """Where `path` points, seen from `folder`."""
    if is_s3(path) or os.path.isabs(path):
        return absolute(path)
    if is_s3(folder):
        return "s3://" + os.path.normpath(join(folder.removeprefix("s3://"), path))
    return os.path.normpath(join(folder, path))


def stat(location: str) -> File | None:
    """The file at `location`, or None if there is nothing or a folder."""
    return stat_many([location]).get(location)


def stat_many(locations: Iterable[str]) -> dict[str, File]:
    """The files that exist among `locations`."""
    wanted = set(locations)
    remote = {location for location in wanted if is_s3(location)}
    return local.stat_many(wanted - remote) | s3.stat_many(remote)


def walk(folder: str) -> list[File]:
    """Every file below `folder`, in order of name; none if there is no such folder.

    An empty or hidden local folder is listed too, with a `/` at its end, and is not entered.
    """
    return sorted(_backend(folder).walk(folder))


def files_starting_with(prefix: str, suffixes: tuple[str, ...]) -> list[File]:
    """The files of one folder that have these extensions. `prefix` may end with its `/`."""
    return sorted(_backend(prefix).files_starting_with(prefix, suffixes))


def modified_at(location: str) -> float:
    return _backend(location).modified_at(location)


def open_binary(location: str) -> BinaryIO:
    """A seekable reader that fetches only what is read."""
    return _backend(location).open_binary(location)


def read_bytes(location: str) -> bytes:
    return _backend(location).read_bytes(location)


def read_range(location: str, start: int, end: int) -> bytes:
    """With one request."""
    return _backend(location).read_range(location, start, end)


def digest(file: File, data: bytes | None = None) -> str:
    """The same for byte-identical files. `data` spares reading a small one again."""
    if file.size <= SMALL_BYTES:
        return content_hash(read_bytes(file.location) if data is None else data)
    # Samples are enough to tell long videos apart.
    starts = range(0, file.size, file.size // 16)
    samples = (read_range(file.location, start, start + (1 << 20)) for start in starts)
    return content_hash(b"".join([str(file.size).encode(), *samples]))


def read_text(location: str) -> str:
    text, encoding = decode(read_bytes(location))
    report_encoding(location, text, encoding)
    return text


def decode(data: bytes) -> tuple[str, str]:
    """Text that a person saved, and its encoding: Unicode or, as Excel writes it, Windows-1252."""
    from bs4 import UnicodeDammit

    text = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"])
    return text.unicode_markup or "", text.original_encoding or "utf-8"


def report_encoding(location: str, text: str, encoding: str) -> None:
    """The bytes of a code page do not say which one it is."""
    if not encoding.startswith(("utf", "ascii")):
        example = re.search(r"\w*[^\x00-\x7f][^\s,;]*", text)
        log.warning(
            "%s is not in Unicode, so the encoding %s was assumed. If %r is not what you typed, "
            'save it again as "CSV UTF-8"',
            location,
            encoding,
            example[0] if example else "",
        )


def write_bytes(location: str, data: bytes) -> None:
    """Writes all of `data` or nothing: no reader ever sees half a file."""
    _backend(location).write_bytes(location, data)


def move(source: str, target: str) -> None:
    """Replaces `target`: in one step, if both are on one disk or in one bucket."""
    _backend(source).move(source, target)


def locked(location: str) -> AbstractContextManager[Callable[[], None]]:
    """Holds the lock file at `location`, or raises `BusyError`. A killed holder blocks nobody.

    The function that it gives raises `BusyError` if the lock has been lost since.
    """
    return lease.locked(location) if is_s3(location) else local.locked(location)


def remove(location: str) -> None:
    """Removes a file, or a folder with all that it holds, if it is there."""
    _backend(location).remove(location)


def _backend(location: str) -> ModuleType:
    return s3 if is_s3(location) else local
