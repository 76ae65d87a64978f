"""The lists of Kinetics, Let's Dance and UCF101, as they were published."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from dancerec import spreadsheet, storage
from dancerec.corpus import folders
from dancerec.corpus.clip import Clip
from dancerec.corpus.tables import parse_split
from dancerec.errors import DancerecError
from dancerec.hashing import fingerprint
from dancerec.media.source import Images
from dancerec.storage import File

log = logging.getLogger(__name__)

KINETICS_400_DANCES = {
    "belly dancing", "breakdancing", "country line dancing", "dancing ballet",
    "dancing charleston", "dancing gangnam style", "dancing macarena", "jumpstyle dancing",
    "krumping", "robot dancing", "salsa dancing", "swing dancing", "tango dancing", "tap dancing",
    "zumba",
}  # fmt: skip
KINETICS_DANCES = KINETICS_400_DANCES | {
    "cumbia", "mosh pit dancing", "pirouetting", "shoot dance", "square dancing",
}  # fmt: skip

_KINETICS = re.compile(r"(?=.*youtube_id)(?=.*time_start)(?!.*\bpath\b)", re.I)
_LETS_DANCE = re.compile(r"([^\t,;]+)\t(([\w-]{11})_\d+)\t\d+")
_UCF = re.compile(r"((\w+)[/\\]v_\w+_g\d\d_c\d\d\.\w+)(?:\s+\d+)?")
_NUMBERED = re.compile(r"(.*/([^/]+)_)(\d{4,})(\.(?:jpe?g|png))", re.I)
# Let's Dance steers training with its test.csv, and reports on its val.csv.
_LETS_DANCE_SPLITS = {"train": "train", "test": "val", "val": "test"}


def is_published(location: str) -> bool:
    first = spreadsheet.read_text(location)[:500].lstrip().partition("\n")[0].strip()
    return any(form.match(first) for form in (_KINETICS, _LETS_DANCE, _UCF))


def read(lists: Sequence[str], root: str) -> list[Clip]:
    """The clips of `lists`, each with its file if one of its name is anywhere below `root`."""
    ucf_splits = sorted({m[1] for name in lists if (m := re.search(r"list(0\d)\.txt$", name))})
    if len(ucf_splits) > 1:
        log.info("Using UCF101's split %s", ucf_splits[0])
        lists = [name for name in lists if name.endswith(f"{ucf_splits[0]}.txt")]
    clips = [clip for location in lists for clip in _read_list(location, root)]
    downloads = _Downloads(root)
    for clip in clips:
        clip.may_be_missing = True
        downloads.attach_to(clip)
    return clips


def _read_list(location: str, root: str) -> Iterator[Clip]:
    text = spreadsheet.read_text(location)
    if _KINETICS.match(text[:500]):
        yield from _read_kinetics(spreadsheet.Sheet(location, text, key="youtube_id"), root)
        return
    named = re.search("train|test|val", location.rpartition("/")[2].lower())
    split = named[0] if named else None
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        if row := _LETS_DANCE.fullmatch(line):
            path = storage.join(root, f"{row[2]}.mp4")
            yield Clip(path, row[1], group=row[3], split=_LETS_DANCE_SPLITS.get(split or ""))
        elif row := _UCF.fullmatch(line):
            yield Clip(storage.join(root, row[1].replace("\\", "/")), row[2], split=split)
        elif line:
            raise DancerecError(
                f"{location}, line {number}: {line[:80]!r} is unlike the first line."
            )


def _read_kinetics(sheet: spreadsheet.Sheet, root: str) -> Iterator[Clip]:
    for line, row in sheet:
        try:
            start, end = (int(float(row[column])) for column in ("time_start", "time_end"))
            split = parse_split(row.get("split", ""))
        except (KeyError, ValueError, OverflowError) as error:
            raise sheet.fault(line, f"not a Kinetics row ({error})") from None
        path = storage.join(root, f"{row['youtube_id']}_{start:06d}_{end:06d}.mp4")
        yield Clip(path, row.get("label"), group=row["youtube_id"], split=split)


class _Downloads:
    """The videos and numbered pictures below a folder, by clip name."""

    def __init__(self, root: str) -> None:
        self._media: dict[str, File] = {}
        self._images: dict[str, dict[str, Images]] = defaultdict(dict)
        series: dict[tuple[str, str], list[tuple[int, File]]] = defaultdict(list)
        for file in storage.walk(root):
            if folders.is_clutter(root, file.location):
                continue
            if folders.is_media(file.location):
                # If sound and video were downloaded apart, the video is the larger.
                other = self._media.get(_stem(file.location), file)
                self._media[_stem(file.location)] = max(file, other, key=lambda f: f.size)
            elif numbered := _NUMBERED.fullmatch(file.location):
                pattern = f"{numbered[1]}%04d{numbered[4]}"
                series[numbered[2], pattern].append((int(numbered[3]), file))
        for (name, pattern), files in series.items():
            trail = pattern[len(root) :]
            layer = "pose" if "/densepose/" in trail else "flow" if "/flow_png/" in trail else "rgb"
            numbers = tuple(sorted(number for number, _ in files))
            self._images[name][layer] = Images(pattern, numbers, fingerprint(files))

    def attach_to(self, clip: Clip) -> None:
        file, layers = self._media.get(_stem(clip.path)), self._images.get(_stem(clip.path), {})
        if "rgb" in layers:
            clip.path = layers["rgb"].pattern
            clip.attach(file, layers)
        elif file:
            clip.path = file.location
            clip.attach(file)


def _stem(location: str) -> str:
    return location.rpartition("/")[2].rpartition(".")[0]
