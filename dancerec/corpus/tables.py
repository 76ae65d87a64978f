"""A corpus as a table with `path`, and optionally `label`, `group`, `split`, `start`, `end`."""

import re
from difflib import get_close_matches

from dancerec import spreadsheet, storage
from dancerec.corpus.clip import SPLIT_NAMES, Clip, tidy
from dancerec.errors import DancerecError

COLUMNS = ("path", "label", "group", "split", "start", "end")
_TIME = re.compile(r"(?:(?:(\d+):)?(\d+):)?(\d*[.,]?\d+(?:e[+-]?\d\d?)?)\.?\s*s?", re.I)
_THOUSANDS = re.compile(r"(?P<whole>\d{1,2}(?:[\s']\d{3}|[.,]\d{3}(?=[.,])))(?P<fraction>[.,]\d+)?")


def is_table(location: str) -> bool:
    return bool(_sheet(location).header)


def _sheet(location: str) -> spreadsheet.Sheet:
    return spreadsheet.Sheet(location, spreadsheet.read_text(location), key="path")


def read(location: str, videos: str | None) -> list[Clip]:
    folder, _, name = location.rpartition("/")
    sheet = _sheet(location)
    _check_header(sheet)
    named_split = SPLIT_NAMES.get(name.rpartition(".")[0].lower())
    clips = []
    for line, row in sheet:
        try:
            if not row.get("path"):
                raise ValueError("the path is empty")
            start, end = (parse_seconds(row.get(c, ""), sheet.delimiter) for c in ("start", "end"))
            if end is not None and end <= (start or 0):
                raise ValueError(f"the end, {row['end']}, is not after the start")
            clip = Clip(
                path=storage.resolve(videos or folder or "/", row["path"].replace("\\", "/")),
                label=row.get("label"),
                group=tidy(row.get("group", "")),
                split=parse_split(row.get("split", "")) or named_split,
                start=start,
                end=end,
            )
        except ValueError as error:
            raise sheet.fault(line, str(error)) from None
        clips.append(clip)
    return clips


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


def _check_header(sheet: spreadsheet.Sheet) -> None:
    if not sheet.header:
        raise DancerecError(
            f"{sheet.location} has no column named path. "
            "Start it with a header line, such as: path,label"
        )
    others = [name for name in sheet.header if name not in COLUMNS]
    for column in COLUMNS:
        if sheet.header.count(column) > 1:
            raise DancerecError(f"{sheet.location} has two columns named {column}. Remove one.")
        # Passing over `groups` or `start (s)` in silence would give a wrong result.
        alike = get_close_matches(column, others, cutoff=0.8)
        alike += [name for name in others if column in re.split(r"[\W_]+", name)]
        if alike and column not in sheet.header:
            raise DancerecError(
                f"{sheet.location} has a column {alike[0]!r}, but none named {column}. "
                f"Rename it to {column} or, if it is something else, add an empty {column} column."
            )
