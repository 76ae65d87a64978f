"""One row of a corpus, while it is being read."""

import posixpath
import re
import unicodedata
from dataclasses import dataclass
from typing import Any

from dancerec.media.source import Source
from dancerec.storage import File

NO_SUCH_FILE = "does not exist: correct its path, or download it"
SPLITS = ("train", "val", "test")
SPLIT_NAMES = {
    "train": "train", "training": "train",
    "val": "val", "valid": "val", "validate": "val", "validation": "val", "dev": "val",
    "test": "test", "testing": "test",
}  # fmt: skip

# Published data sets say in a file's name which video it was cut from.
_UCF_NAME = re.compile(r"v_(\w+_g\d\d)_c\d\d")
_KINETICS_NAME = re.compile(r"([\w-]{11})_(\d{6})_(\d{6})")
_AIST_NAME = re.compile(r"(g[A-Z]{2}_s[A-Z]{2})_c(?:\d\d|All)((?:_d\d\d)+_m\w+)")
_LONGEST_CUT_SECONDS = 600  # tells a start and an end from a date and a time


@dataclass(slots=True)
class Clip:
    path: str
    label: str | None = None
    group: str = ""
    split: str | None = None
    start: float | None = None
    end: float | None = None
    source: Source | None = None  # None if the file is missing
    may_be_missing: bool = False  # published lists name videos that have since been taken down
    group_is_final: bool = False

    def __post_init__(self) -> None:
        self.group = self.group or origin(self.path)

    def attach(self, file: File | None, **more: Any) -> None:
        self.source = Source(file, self.start, self.end, **more)


def name_of(path: str) -> str:
    """The path without its extension, and without a downloader's format number such as `.f137`."""
    stem, suffix = posixpath.splitext(path)
    is_extension = re.fullmatch(r"\.(?!\d+$)\w{1,5}", suffix)  # a folder may be named take.2
    return re.sub(r"\.f(\d{2,4}|(hls|dash)-[^./]+)(-\w+)?$", "", stem if is_extension else path)


def is_from_kinetics(path: str) -> bool:
    cut = _KINETICS_NAME.fullmatch(name_of(path).rpartition("/")[2])
    return bool(cut and 0 < int(cut[3]) - int(cut[2]) <= _LONGEST_CUT_SECONDS)


def origin(path: str) -> str:
    """The video that a file was cut from, if its name says so, or else the file itself."""
    without_suffix = name_of(path)
    name = without_suffix.rpartition("/")[2]
    if ucf := _UCF_NAME.fullmatch(name):
        return ucf[1]
    if aist := _AIST_NAME.fullmatch(name):  # one take, from any camera
        return aist[1] + aist[2]
    return name[:11] if is_from_kinetics(path) else without_suffix


def tidy(text: str) -> str:
    """The text without the differences that nobody can see."""
    return " ".join(unicodedata.normalize("NFC", text).replace("\u200b", "").split())
