"""A corpus laid out as `class/` or `split/class/` folders."""

import logging
import posixpath
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from dancerec import storage
from dancerec.corpus.clip import SPLIT_NAMES, Clip, name_of
from dancerec.errors import DancerecError, StorageError, first_few
from dancerec.media import skeletons
from dancerec.media.skeletons import openpose
from dancerec.storage import File

log = logging.getLogger(__name__)

VIDEO_SUFFIXES = (
    ".3g2", ".3gp", ".asf", ".avi", ".dif", ".divx", ".dv", ".f4v", ".flv", ".gif", ".m2p",
    ".m2t", ".m2ts", ".m4v", ".mkv", ".mod", ".mov", ".mp4", ".mpe", ".mpeg", ".mpg", ".mts",
    ".mxf", ".nut", ".ogm", ".ogv", ".qt", ".rm", ".rmvb", ".tod", ".ts", ".vob", ".vro", ".webm",
    ".wmv", ".wtv", ".y4m",
)  # fmt: skip
SOUND_SUFFIXES = (
    ".aac", ".ac3", ".aif", ".aifc", ".aiff", ".amr", ".ape", ".au", ".caf", ".eac3", ".flac",
    ".m4a", ".m4b", ".mka", ".mp2", ".mp3", ".oga", ".ogg", ".opus", ".ra", ".w64", ".wav", ".weba",
    ".wma", ".wv",
)  # fmt: skip
_YOUTUBE_SOUND = re.compile(r"\.f(171|172|249|250|251|600)(-\w+)?\.webm$")  # its format numbers
_LIST_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm")
ELAN_FILES = "ELAN files, which can be given as a corpus of their own"
_CLUTTER = (".", "__MACOSX", "@eaDir", "$RECYCLE.BIN", "~$", "lost+found")
_OUT_MARKER = "/work/format.json"
_RESULTS = re.compile(
    r"(work|features|model|extract|pilot|words-table|tensorboard)/.*"
    r"|(predictions|windows|segments|failures|groups|config|metrics|report|manifest|ray|to-label"
    r"|suspects|embeddings|projections)(-\d+)?\.\w+"
)
NO_LABEL = re.compile(r"un(labell?ed|sorted|classified)|(no|to)[ _-]?(label|sort)s?", re.I)
_NO_DANCE = re.compile(
    r"[\d\W_]+|(unknown|misc|other|new|old|raw|todo|te?mp|inbox|backup|trash|download|video|clip"
    r"|audio|new folder|untitled folder)s?[\d\W_]*",
    re.I,
)


class Listing(NamedTuple):
    media: list[File]
    lists: list[str]  # at the top of the folder
    unused: dict[str, list[str]]  # by the reason


def is_sound(location: str) -> bool:
    return location.lower().endswith(SOUND_SUFFIXES) or bool(_YOUTUBE_SOUND.search(location))


def is_media(location: str) -> bool:
    return location.lower().endswith(VIDEO_SUFFIXES + SOUND_SUFFIXES + skeletons.SUFFIXES)


def sounds_at(prefix: str) -> list[File]:
    """The sound files whose locations start so. None where files may be read but not listed."""
    with suppress(StorageError):
        found = storage.files_starting_with(prefix, (*SOUND_SUFFIXES, ".webm"))
        return [file for file in found if is_sound(file.location)]
    return []


def sound_beside(location: str) -> File | None:
    """The sound file that has a video's name."""
    sounds = [] if is_sound(location) else sounds_at(name_of(location))
    return next((file for file in sounds if name_of(file.location) == name_of(location)), None)


def is_clutter(root: str, location: str) -> bool:
    return any(part.startswith(_CLUTTER) for part in _parts(root, location))


def list_folder(root: str) -> Listing:
    files = storage.walk(root)
    if not files and not storage.is_folder(root):
        raise DancerecError(f"There is nothing at {root}.")
    outs = [f.location[: -len(_OUT_MARKER)] for f in files if f.location.endswith(_OUT_MARKER)]
    takes = openpose.folders_among(f for f in files if not is_clutter(root, f.location))
    listing = Listing(list(takes.values()), [], defaultdict(list))
    for file in files:
        location = file.location
        out = next((out for out in outs if location.startswith(f"{out}/")), None)
        if out and _RESULTS.fullmatch(location, len(out) + 1):
            listing.unused["dancerec's own results"] = outs
        elif is_clutter(root, location):
            listing.unused["hidden or system files"].append(location)
        elif location.endswith("/"):
            listing.unused["empty folders"].append(location)
        elif is_media(location):
            listing.media.append(file)
        elif location.lower().endswith(".json") and location.rpartition("/")[0] in takes:
            pass
        elif location.lower().endswith(_LIST_SUFFIXES) and len(_parts(root, location)) == 1:
            listing.lists.append(location)
        elif location.lower().endswith(".eaf"):
            listing.unused[ELAN_FILES].append(location)
        else:
            kind = posixpath.splitext(location)[1].lower()[:10] or "no extension"
            listing.unused[f"not video, sound or skeletons ({kind})"].append(location)
    listing.media.sort()
    return listing


def report_unused(unused: Mapping[str, Sequence[str]]) -> None:
    for reason, locations in unused.items():
        log.warning("Not used, since they are %s: %s", reason, first_few(locations))


def clips_in(
    root: str, files: Sequence[tuple[File, File | None]], *, quiet: bool = False
) -> list[Clip]:
    """A clip for each file and its sound. Its class is its topmost folder below any split."""
    trails = [_parts(root, file.location)[:-1] for file, _ in files]
    tops = {trail[0] for trail in trails if trail and not NO_LABEL.fullmatch(trail[0])}
    splits = {top for top in tops if top.lower() in SPLIT_NAMES}
    remarks = []
    if splits and splits != tops:
        remarks.append(
            f"{root} mixes split folders ({first_few(sorted(splits))}) with others "
            f"({first_few(sorted(tops - splits))}), so its clips get no labels. To train on it, "
            "lay it out as class/ or as split/class/."
        )
        trails = [[] for _ in files]
    clips, names = [], set()
    for (file, sound), trail in zip(files, trails, strict=True):
        split = SPLIT_NAMES[trail.pop(0).lower()] if trail and trail[0] in splits else None
        names.update(trail[:1])
        label = trail[0] if trail and not NO_LABEL.fullmatch(trail[0]) else None
        clips.append(Clip(file.location, label=label, split=split))
        clips[-1].attach(file, sound=sound)
    for name in sorted(names):
        if NO_LABEL.fullmatch(name):
            remarks.append(f"The folder {name!r} is not a class: its clips have no label")
        elif _NO_DANCE.fullmatch(name):
            remarks.append(
                f"The folder {name!r} is taken as a class. If it is not one, move it, or name the "
                "classes with --classes"
            )
    for remark in () if quiet else remarks[:20]:
        log.warning(remark)
    return clips


def _parts(root: str, location: str) -> list[str]:
    return location[len(root) :].lstrip("/").split("/")
