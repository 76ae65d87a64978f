"""A corpus laid out as `class/` or `split/class/` folders."""

import logging
from collections.abc import Sequence

from dancerec.corpus.clip import SPLIT_NAMES, Clip
from dancerec.errors import first_few
from dancerec.storage import File

log = logging.getLogger(__name__)

MEDIA_SUFFIXES = (
    ".3gp", ".asf", ".avi", ".dv", ".flv", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg",
    ".mts", ".mxf", ".ogv", ".ts", ".vob", ".webm", ".wmv",
    ".aac", ".aif", ".aiff", ".flac", ".m4a", ".mka", ".mp3", ".oga", ".ogg", ".opus", ".wav",
    ".wma",
)  # fmt: skip
_CLUTTER = (".", "__MACOSX", "@eaDir", "$RECYCLE.BIN", "~$")


def is_media(location: str) -> bool:
    return location.lower().endswith(MEDIA_SUFFIXES)


def is_clutter(root: str, location: str) -> bool:
    return any(part.startswith(_CLUTTER) for part in _parts(root, location))


def is_clip_in(root: str, location: str) -> bool:
    return is_media(location) and not is_clutter(root, location)


def is_list_in(root: str, location: str) -> bool:
    is_list = location.lower().endswith((".csv", ".tsv", ".txt"))
    return is_list and len(_parts(root, location)) == 1 and not is_clutter(root, location)


def clips_in(root: str, files: Sequence[File]) -> list[Clip]:
    """A file's class is its topmost folder below any split. Files outside one have no label."""
    trails = [_parts(root, file.location)[:-1] for file in files]
    tops = {trail[0] for trail in trails if trail}
    splits = {top for top in tops if top.lower() in SPLIT_NAMES}
    if splits and splits != tops:
        log.warning(
            f"{root} mixes split folders ({first_few(sorted(splits))}) with others "
            f"({first_few(sorted(tops - splits))}), so its clips get no labels. "
            "To train on it, lay it out as class/ or as split/class/."
        )
        trails = [[] for _ in files]
    clips = []
    for file, trail in zip(files, trails, strict=True):
        split = SPLIT_NAMES[trail.pop(0).lower()] if splits and trail else None
        clips.append(Clip(file.location, label=trail[0] if trail else None, split=split))
        clips[-1].attach(file)
    return clips


def _parts(root: str, location: str) -> list[str]:
    return location[len(root) :].lstrip("/").split("/")
