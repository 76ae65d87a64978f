"""Storage on a local or mounted disk."""

import errno
import os
import shutil
import stat
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from dancerec.errors import StorageError
from dancerec.storage.file import File


@contextmanager
def _explained(action: str, location: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reason = error.strerror
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            reason = "the disk is full. Free some space and run the same command again"
        raise StorageError(f"Cannot {action} {location}: {reason}.") from None


def stat_many(paths: Iterable[str]) -> dict[str, File]:
    files = {}
    for path in paths:
        with suppress(OSError, ValueError):
            status = os.stat(path)
            if stat.S_ISREG(status.st_mode):
                files[path] = File(path, status.st_size, str(status.st_mtime_ns))
    return files


def walk(folder: str) -> Iterable[File]:
    paths = list(_paths_below(folder, frozenset())) if os.path.isdir(folder) else []
    files = stat_many(paths)
    # A link to nowhere is listed too, so that its clip is reported and not quietly dropped.
    return [files.get(p) or File(p, 0, "") for p in paths if p in files or os.path.islink(p)]


def _paths_below(folder: str, ancestors: frozenset[str]) -> Iterator[str]:
    # Links are followed, since corpora are often put together from them, but not in circles.
    if (real := os.path.realpath(folder)) in ancestors:
        return
    with _explained("list", folder):
        entries = list(os.scandir(folder))
    for entry in entries:
        if not entry.is_dir():
            yield entry.path
        elif not entry.name.startswith(".") and entry.name != "lost+found":
            yield from _paths_below(entry.path, ancestors | {real})


def open_binary(path: str) -> BinaryIO:
    with _explained("read", path):
        return open(path, "rb")


def read_bytes(path: str) -> bytes:
    with _explained("read", path):
        return Path(path).read_bytes()


def write_bytes(path: str, data: bytes) -> None:
    draft = Path(path).with_name(f".{uuid.uuid4().hex}.part")
    with _explained("write", path):
        draft.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def remove(path: str) -> None:
    with _explained("remove", path), suppress(FileNotFoundError):
        (shutil.rmtree if os.path.isdir(path) else os.unlink)(path)
