"""Errors whose message is meant for the user, and needs no traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class DancerecError(Exception):
    """The job cannot go on. The message says why, and what to do."""


class UsageError(DancerecError):
    """The call itself is wrong: an unknown setting, a value out of range."""


class StorageError(DancerecError):
    """A file or an S3 object could not be read or written."""


class MissingFile(StorageError):
    pass


class StorageOutage(StorageError):
    """The storage, or this machine's access to it, has failed. No one file is at fault."""


class DamagedFile(DancerecError):
    """A file does not match its hash."""


class BusyError(DancerecError):
    """Another job holds a folder's lock."""

    def __str__(self) -> str:
        folder = self.args[0].rpartition("/")[0]
        return f"Another job is writing to {folder}. Wait for it to end, or choose another --out."


class ClipError(DancerecError):
    """One clip cannot be used. The others are not affected."""


def suggest(wrong: str, allowed: Iterable[str]) -> str:
    """A sentence that names the nearest allowed value or, failing that, all of them."""
    allowed = list(allowed)
    if nearest := get_close_matches(wrong, allowed, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {first_few(allowed, 20)}."


def first_few(items: Iterable[object], limit: int = 5) -> str:
    words = [str(item) for item in items]
    rest = f" and {len(words) - limit:,} more" if len(words) > limit else ""
    return ", ".join(words[:limit]) + rest
