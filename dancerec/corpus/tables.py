"""A corpus as a table with `path`, and optionally `label`, `group`, `split`, times and `sound`."""

import logging
import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, product
from typing import NamedTuple

from dancerec import storage
from dancerec.corpus import columns, folders
from dancerec.corpus.clip import SPLIT_NAMES, Clip, name_of, tidy
from dancerec.corpus.same_name import report_pairs
from dancerec.errors import DancerecError, first_few
from dancerec.media.skeletons import openpose
from dancerec.storage import File
from dancerec.storage.spreadsheet import Page, Sheet

log = logging.getLogger(__name__)

_TIME = re.compile(r"(?:(?:(\d+):)?(\d+):)?(\d*[.,]?\d+(?:e[+-]?\d\d?)?)\.?\s*s?", re.I)
_OUR_NOTES = ("guess", "why", "confidence", "belief")  # columns that dancerec writes for people
_THOUSANDS = re.compile(r"(?P<whole>\d{1,2}(?:[\s']\d{3}|[.,]\d{3}(?=[.,])))(?P<fraction>[.,]\d+)?")


class _Row(NamedTuple):
    clip: Clip
    end_cell: str | None
    sound: str | None  # its location
    is_absolute: bool = False  # as the table gives its path


@dataclass(frozen=True)
class ClipTable:
    page: Page
    sheet: Sheet

    @classmethod
    def of(cls, page: Page) -> "ClipTable | None":
        """None unless it has a column of paths."""
        sheet = Sheet(page.place, page.text, *columns.PATH_NAMES)
        return cls(page, sheet) if sheet.header else None

    def describes(self, file_names: Collection[str]) -> bool:
        """Whether it says something that we use about any of these files."""
        lines = self.page.text[:100_000].splitlines()
        cells = (cell.strip(' "') for line in lines for cell in re.split(r"[,;\t|/\\]", line))
        if not any(cell in file_names for cell in cells):
            return False
        names = columns.find_columns(self.sheet.header, self.page.place)
        return bool(names.keys() - {"path", "duration"})

    def rows(self, videos: str | None) -> Iterator[_Row]:
        sheet, folder = self.sheet, videos or self.page.location.rpartition("/")[0] or "/"
        names = columns.find_columns(sheet.header, sheet.location)
        self._report(names)
        groups, unnamed, not_sounds = [], False, []
        for line, cells in sheet:
            unnamed |= bool(cells.get(""))
            row = {column: cells.get(name, "") for column, name in names.items()}
            try:
                if not row["path"]:
                    raise ValueError("the path is empty")
                start, end = self._stretch(row, names)
                split = parse_split(row.get("split", "")) or SPLIT_NAMES.get(self.page.name)
            except ValueError as error:
                raise sheet.fault(line, str(error)) from None
            path = storage.resolve(folder, row["path"].replace("\\", "/"))
            group = tidy(row.get("group", ""))
            if "group" in row and row.get("label", True):
                groups.append((line, group))
            column = names.get("end" if row.get("end") else "duration")
            cell = f"{sheet.location}, line {line}, column {column}" if end else None
            if (sound := row.get("sound", "")) and not folders.is_media(sound):
                not_sounds.append(line)
            heard = (
                storage.resolve(folder, sound.replace("\\", "/"))
                if folders.is_media(sound)
                else None
            )
            clip = Clip(path, row.get("label"), group, split, start, end)
            clip.group_is_final = "grouped_by" in row  # it is a run's manifest, corrected
            yield _Row(clip, cell, heard, storage.is_s3(row["path"]) or row["path"].startswith("/"))
        if not_sounds:
            lines = first_few(not_sounds)
            log.warning(
                "%s: not using the sound on line %s: it names no file", sheet.location, lines
            )
        if unnamed:
            log.warning("%s: not using a column without a name", sheet.location)
        self._check_groups(groups, names.get("group"))

    def _stretch(
        self, row: dict[str, str], names: dict[str, str]
    ) -> tuple[float | None, float | None]:
        times = []
        for column in ("start", "end", "duration"):
            try:
                times.append(parse_seconds(row.get(column, ""), self.sheet.delimiter))
            except ValueError as error:
                raise ValueError(f"{error} (in the column {names[column]})") from None
        start, end, duration = times
        if duration is not None:
            if end is not None and abs(end - (start or 0) - duration) > 1:
                raise ValueError(
                    f"the duration, {row['duration']}, is not the time from the start to the end. "
                    "If it is the whole file's, rename its column"
                )
            end = (start or 0) + duration if end is None else end
        if end is not None and end <= (start or 0):
            raise ValueError(f"the end, {row.get('end') or f'{end:g}'}, is not after the start")
        return start, end

    def _report(self, names: dict[str, str]) -> None:
        self.page.report_encoding()
        if renamed := [f"{name!r} as the {ours}" for ours, name in names.items() if name != ours]:
            log.warning("%s: taking the column %s", self.page.place, ", ".join(renamed))
        if unused := [
            repr(n) for n in self.sheet.header if n and n not in (*names.values(), *_OUR_NOTES)
        ]:
            log.warning("%s: not using the column %s", self.page.place, first_few(unused, 30))

    def _check_groups(self, groups: Sequence[tuple[int, str]], column: str | None) -> None:
        empty = [line for line, group in groups if not group]
        if not empty or len(empty) == len(groups):
            return
        # Merged cells export like this, and taking each empty row as a group would then leak.
        if groups[0][1] and not any(a and a == b for (_, a), (_, b) in pairwise(groups)):
            raise self.sheet.fault(
                empty[0],
                f"the {column} is empty, as on {len(empty) - 1:,} more lines. If its cells were "
                "merged, fill the group in on every line. Give a clip that stands alone a group "
                "of its own",
            )
        log.warning(
            "%s: the %s is empty on line %s, so each such file is a group of its own",
            self.page.place,
            column,
            first_few(empty),
        )


def read(
    tables: Sequence[ClipTable], videos: str | None, media: Sequence[File] | None = None
) -> list[Clip]:
    """The tables' clips, each with its files. `media` spares listing their folders."""
    rows = [row for table in tables for row in _after_move(table, videos)]
    files = _find({row.clip.path for row in rows})
    if media:
        rows, files = _find_in_class_folders(rows, files, media)
    named = _find({row.sound for row in rows if row.sound})
    pictures = {row.clip.path for row in rows if not row.sound} & files.keys()
    pictures = {path for path in pictures if not folders.is_sound(path)}
    if media is None:
        parents = sorted({path.rpartition("/")[0] for path in pictures})
        media = [file for parent in parents for file in folders.sounds_at(f"{parent}/")]
    sounds = {name_of(file.location): file for file in media if folders.is_sound(file.location)}
    beside = {path: sounds[name_of(path)] for path in pictures if name_of(path) in sounds}
    report_pairs(sorted(file.location for file in beside.values()))
    heard = {_footage(beside[r.clip.path].location, r.clip) for r in rows if r.clip.path in beside}
    clips, footers = [], []
    for clip, end_cell, sound, _ in rows:
        if clip.path in files and sound:
            own = named.get(sound) or File(sound, 0, "")  # if it is missing, the clip fails
            clip.attach(files[clip.path], sound=own, prefers_sound=True, end_cell=end_cell)
        elif clip.path in files:
            clip.attach(files[clip.path], sound=beside.get(clip.path), end_cell=end_cell)
        if not (clip.source or clip.label or posixpath.splitext(clip.path)[1]):
            footers.append(clip.path)  # such as a row of totals
        elif _footage(clip.path, clip) not in heard:
            clips.append(clip)
    for label in sorted({clip.label or "" for clip in clips}):
        if folders.NO_LABEL.fullmatch(label):
            log.warning("The label %r is taken as a class. For no label, leave it empty", label)
    if footers:
        log.warning("Ignoring rows that name no file: %s", first_few(footers))
    return clips


def _after_move(table: ClipTable, videos: str | None) -> list[_Row]:
    """If none of its absolute paths leads anywhere, their folder is sought where it may have gone:
    below `videos`, or else near the table.
    """
    rows = list(table.rows(videos))
    paths = list(dict.fromkeys(row.clip.path for row in rows if row.is_absolute))
    if not paths or _find(paths[:20]) or _find(paths):
        return rows
    old = os.path.commonprefix(paths).rpartition("/")[0]  # noqa: RUF071 (they may be URLs)
    tails, here = old.split("/")[1:], table.page.location.rpartition("/")[0]
    bases = [videos] if videos else [here.rsplit("/", up)[0] for up in range(4)]
    for first, base in product(range(len(tails) + 1), bases):
        if base.rstrip("/") in ("", "s3:"):
            continue
        new = storage.join(base, *filter(None, tails[first:]))
        tried = [new + path.removeprefix(old) for path in paths[:20]]
        # A file's name alone is weak evidence, unless the user has named the folder.
        if len(_find(tried)) >= (1 if videos or tails[first:] else len(tried)):
            log.warning("%s: taking %s for %s, which is gone", table.page.place, new, old)
            return [_moved(row, f"{old}/", f"{new}/") for row in rows]
    return rows


def _moved(row: _Row, old: str, new: str) -> _Row:
    def moved(path: str) -> str:
        return new + path.removeprefix(old) if path.startswith(old) else path

    clip = replace(row.clip, path=moved(row.clip.path), group=moved(row.clip.group))
    return row._replace(clip=clip, sound=row.sound and moved(row.sound))


def _find_in_class_folders(
    rows: list[_Row], files: dict[str, File], media: Sequence[File]
) -> tuple[list[_Row], dict[str, File]]:
    """For rows that give only a file's name. Their label may say which folder is meant."""
    named = defaultdict(list)
    for file in media:
        named[posixpath.basename(file.location)].append(file)
    found = []
    for clip, end_cell, sound, _ in rows:
        folder, name = posixpath.split(clip.path)
        below = [f for f in named[name] if clip.path not in files and f.location.startswith(folder)]
        labelled = f"/{clip.label}/".casefold()
        below = [f for f in below if labelled in f.location.casefold()] or below
        if len(below) > 1:
            raise DancerecError(
                f"A table lists {name}, which could be {below[0].location} or "
                f"{below[1].location}. Write its folder before its name."
            )
        if below:
            group = "" if clip.group == Clip(clip.path).group else clip.group
            clip = replace(clip, path=below[0].location, group=group)
            files[below[0].location] = below[0]
        found.append(_Row(clip, end_cell, sound))
    return found, files


def _footage(path: str, clip: Clip) -> tuple[object, ...]:
    return path, clip.start, clip.end, clip.label


def _find(paths: Collection[str]) -> dict[str, File]:
    files = storage.stat_many(paths)
    # A Mac spells "é" in file names with two code points, and a spreadsheet with one.
    spellings = {
        unicodedata.normalize(form, path): path
        for path in paths
        if path not in files and not path.isascii()
        for form in ("NFC", "NFD")
    }
    files |= {spellings[path]: file for path, file in storage.stat_many(spellings).items()}
    others = (path for path in paths if path not in files and not folders.is_media(path))
    return files | {path: folder for path in others if (folder := openpose.folder_at(path))}


def parse_seconds(text: str, delimiter: str = ",") -> float | None:
    """Reads `65`, `65.5`, `65,5`, `1,200.5`, `1:05` and `0:01:05.5`."""
    if not text:
        return None
    # Spreadsheets separate cells with semicolons just where commas are decimal.
    if delimiter != ";" and re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        whole, decimal = text.replace(",", ""), text.replace(",", ".")
        raise ValueError(f"the time {text} could be {whole} or {decimal} s. Write one of those")
    if grouped := _THOUSANDS.fullmatch(text):
        text = re.sub(r"\D", "", grouped["whole"]) + (grouped["fraction"] or "")
    if not (match := _TIME.fullmatch(text)):
        raise ValueError(f"{text!r} is not a time. Write seconds, such as 65.5, or 1:05")
    hours, minutes, seconds = (float(part.replace(",", ".")) for part in match.groups("0"))
    return hours * 3600 + minutes * 60 + seconds


def parse_split(text: str) -> str | None:
    if text and text.lower() not in SPLIT_NAMES:
        raise ValueError(f"the split {text!r} is not train, val or test")
    return SPLIT_NAMES.get(text.lower())
