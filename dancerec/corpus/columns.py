"""Which column of a table holds what."""

import re
from collections.abc import Sequence
from difflib import get_close_matches

from dancerec.errors import DancerecError

# Our own name for each column, and the others that people use.
NAMES = {
    "path": ("file", "filename", "filepath", "video", "clip", "recording"),
    "label": ("class", "dance", "genre", "style", "category"),
    "group": ("song", "dancer", "subject", "performer"),
    "split": ("subset", "partition"),
    "start": ("from", "begin"),
    "end": ("stop", "to", "until"),
    "duration": (),
}
_ENDINGS = {"path": "name|path|file", "label": "name|id", "group": "name|id", "start": "time"}
_ENDINGS["end"] = _ENDINGS["start"]
PATH_NAMES = (
    "path",
    *NAMES["path"],
    *(f"{a}{gap}{b}" for a in NAMES["path"] for gap in " _-" for b in _ENDINGS["path"].split("|")),
)


def find_columns(header: Sequence[str], location: str) -> dict[str, str]:
    """Our name -> the table's name, for the columns that it has. Our own name always wins."""
    found = {}
    for column, others in NAMES.items():
        names, ending = "|".join((column, *others)), _ENDINGS.get(column, "$.")
        for pattern in (column, names, f"({names})[ _-]({ending})"):
            matches = [name for name in header if re.fullmatch(pattern, name)]
            if len(matches) > len(set(matches)):
                raise DancerecError(f"{location} has two columns named {matches[0]}. Remove one.")
            if len(matches) > 1:
                raise DancerecError(
                    f"{location} has the columns {' and '.join(map(repr, matches))}, and each "
                    f"could be the {column}. Rename the right one to {column}."
                )
            if matches:
                found[column] = matches[0]
                break
    _refuse_near_misses([name for name in header if name not in found.values()], found, location)
    return found


def _refuse_near_misses(unused: Sequence[str], found: dict[str, str], location: str) -> None:
    """Passing over `groups` or `start (ms)` would give a wrong result."""
    for column in ("label", "group", "split", "start", "end"):
        if column in found or (column == "end" and "duration" in found):
            continue
        words = {column, "stop", "duration", "length"} if column == "end" else {column}
        words = words if "start" in found else {column}
        alike = get_close_matches(column, unused, cutoff=0.8)
        alike += [name for name in unused if words & set(re.split(r"[\W_]+", name))]
        if alike:
            raise DancerecError(
                f"{location} has a column {alike[0]!r}, but none named {column}. "
                f"Rename it to {column} or, if it is something else, add an empty {column} column."
            )
