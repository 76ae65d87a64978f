from typing import NamedTuple


class File(NamedTuple):
    """A file as it stood when it was listed."""

    location: str
    size: int
    version: str  # modification time or ETag
