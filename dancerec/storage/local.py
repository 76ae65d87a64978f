"""Storage on a local or mounted disk."""

import errno
import fcntl
import os
import shutil
import stat
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from dancerec.errors import BusyError, MissingFile, StorageError, StorageOutage
from dancerec.storage.file import File

_OUTAGES = {errno.EIO, errno.ESTALE, errno.ENOTCONN, errno.ETIMEDOUT, errno.EMFILE, errno.ENOMEM}


@contextmanager
def _explained(action: str, location: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reason = error.strerror
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            reason = "the disk is full. Free some space and run the same command again"
        kind = MissingFile if error.errno == errno.ENOENT else StorageError
        kind = StorageOutage if error.errno in _OUTAGES else kind
        raise kind(f"Cannot {action} {location}: {reason}.") from None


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
    listed = (p for p in paths if p in files or p.endswith("/") or os.path.islink(p))
    return [files.get(path) or File(path, 0, "") for path in listed]


def _paths_below(folder: str, ancestors: frozenset[str]) -> Iterator[str]:
    # Links are followed, since corpora are often put together from them, but not in circles.
    if (real := os.path.realpath(folder)) in ancestors:
        return
    try:
        with _explained("list", folder):
            entries = list(os.scandir(folder))
    except MissingFile:  # removed since its parent was listed
        return
    if ancestors and not entries:
        yield f"{folder}/"
    for entry in entries:
        if not (os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()):
            yield entry.path
        elif entry.name.startswith(".") or entry.name == "lost+found":
            yield f"{entry.path}/"
        else:
            yield from _paths_below(entry.path, ancestors | {real})


def files_starting_with(prefix: str, suffixes: tuple[str, ...]) -> Iterable[File]:
    folder, _, start = prefix.rpartition("/")
    with _explained("list", folder):
        names = [name for name in os.listdir(folder or "/") if name.startswith(start)]
    return stat_many(f"{folder}/{n}" for n in names if n.lower().endswith(suffixes)).values()


def modified_at(path: str) -> float:
    with _explained("read", path):
        return os.path.getmtime(path)


def open_binary(path: str) -> BinaryIO:
    with _explained("read", path):
        return open(path, "rb")


def read_bytes(path: str) -> bytes:
    with _explained("read", path):
        return Path(path).read_bytes()


def read_range(path: str, start: int, end: int) -> bytes:
    with _explained("read", path), open(path, "rb") as file:
        file.seek(start)
        return file.read(end - start)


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


def move(source: str, target: str) -> None:
    with _explained("write", target):
        Path(target).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(source, target)


@contextmanager
def locked(path: str) -> Iterator[Callable[[], None]]:
    """The kernel frees the lock when its holder dies. Folders made for it go if they stay empty."""
    made = [folder for folder in Path(path).parents if not folder.exists()]
    with _explained("write", path):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        with _explained("lock", path):
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if not os.path.samestat(os.fstat(descriptor), os.stat(path)):
                    raise FileNotFoundError  # its holder has just removed it, and a third has come
            except (BlockingIOError, FileNotFoundError):
                raise BusyError(path) from None
        try:
            yield lambda: None
        finally:
            with suppress(OSError):
                os.unlink(path)
                for folder in made:
                    folder.rmdir()
    finally:
        os.close(descriptor)


def remove(path: str) -> None:
    with _explained("remove", path), suppress(FileNotFoundError):
        (shutil.rmtree if os.path.isdir(path) else os.unlink)(path)
