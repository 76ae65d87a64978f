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
    "sound": (),
    "grouped_by": (),
}
_ENDINGS = {"path": "name|path|file", "label": "name|id", "group": "name|id", "start": "time"}
_ENDINGS |= {"end": _ENDINGS["start"], "sound": "path|file"}
PATH_NAMES = (
    "path",
    *NAMES["path"],
    *(f"{a}{gap}{b}" for a in NAMES["path"] for gap in " _-" for b in _ENDINGS["path"].split("|")),
)


def find_columns(header: Sequence[str], location: str) -> dict[str, str]:
    """Our name -> the table's name, for the columns that it has. Our own name always wins."""
    found = {}
    for column, others in NAMES.items():
        pattern = f"({'|'.join((column, *others))})(?:[ _-]({_ENDINGS.get(column, '$.')}))?"
        matches = [m for name in header if (m := re.fullmatch(pattern, name))]
        matches = [match for match in matches if match[0] == column] or matches
        names = [match[0] for match in sorted(matches, key=lambda m: (m[2] == "id", bool(m[2])))]
        if len(names) > len(set(names)):
            raise DancerecError(f"{location} has two columns named {names[0]}. Remove one.")
        if len({match[1] for match in matches}) > 1:  # `class` and `class_id` say the same
            raise DancerecError(
                f"{location} has the columns {' and '.join(map(repr, names))}, and each "
                f"could be the {column}. Rename the right one to {column}."
            )
        if names:
            found[column] = names[0]
    _refuse_near_misses([name for name in header if name not in found.values()], found, location)
    return found


def _refuse_near_misses(unused: Sequence[str], found: dict[str, str], location: str) -> None:
    """Passing over `groups` or `start (ms)` would give a wrong result."""
    for column in ("label", "group", "split", "start", "end"):
        if column in found or (column == "end" and "duration" in found):
            continue
        others = "|".join(
            [*NAMES[column], *["duration", "length"] * (column == "end" and "start" in found)]
        )
        with_unit = rf"({others})[\W_]+(m?s|m?secs?|(milli)?seconds|min(ute)?s?|frames?)\W*"
        alike = get_close_matches(column, unused, cutoff=0.8)
        alike += [
            n for n in unused if column in re.split(r"[\W_]+", n) or re.fullmatch(with_unit, n)
        ]
        if alike:
            raise DancerecError(
                f"{location} has a column {alike[0]!r}, but none named {column}. Rename it to "
                f"{column} or, if it is something else, add an empty {column} column."
            )
