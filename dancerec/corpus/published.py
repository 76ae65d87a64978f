"""The lists of Kinetics, Let's Dance and UCF101, as they were published."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from dancerec import storage
from dancerec.corpus import folders
from dancerec.corpus.clip import Clip, name_of
from dancerec.corpus.same_name import choose_files
from dancerec.corpus.tables import parse_split
from dancerec.errors import DancerecError, first_few
from dancerec.media.source import Images
from dancerec.storage import File
from dancerec.storage.spreadsheet import Page, Sheet
from dancerec.utils.hashing import fingerprint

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


def is_published(page: Page) -> bool:
    first = page.text[:500].lstrip().partition("\n")[0].strip()
    return any(form.match(first) for form in (_KINETICS, _LETS_DANCE, _UCF))


def read(pages: Sequence[Page], root: str, open_media: bool) -> list[Clip]:
    """The clips of `pages`, each with its file if one of its name is anywhere below `root`."""
    ucf_splits = sorted({m[1] for page in pages if (m := re.search(r"list(0\d)$", page.name))})
    if len(ucf_splits) > 1:
        others = [page for page in pages if not page.name.endswith(ucf_splits[0])]
        names = first_few(page.place for page in others)
        log.warning("Using UCF101's split %s, and not %s", ucf_splits[0], names)
        pages = [page for page in pages if page not in others]
    clips = [clip for page in pages for clip in _read_list(page, root)]
    media, images = _find_downloads(root)
    listed = {_stem(clip.path) for clip in clips}
    if unlisted := [f.location for name in media if name not in listed for f in media[name]]:
        log.warning("Not used, since no list names them: %s", first_few(unlisted))
    named = {name: files for name, files in media.items() if name in listed}
    chosen = choose_files(named, open_media=open_media, one_each=True)
    for clip in clips:
        clip.may_be_missing, layers = True, images.get(_stem(clip.path), {})
        file, sound = chosen[_stem(clip.path)][0] if _stem(clip.path) in chosen else (None, None)
        if "rgb" in layers:
            clip.path = layers["rgb"].pattern
            clip.attach(sound or file, layers=layers)
        elif file:
            clip.path = file.location
            clip.attach(file, sound=sound)
    return clips


def _read_list(page: Page, root: str) -> Iterator[Clip]:
    location, text = page.place, page.text
    page.report_encoding()
    if _KINETICS.match(text[:500]):
        yield from _read_kinetics(Sheet(location, text, "youtube_id"), root)
        return
    named = re.search("train|test|val", page.name)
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


def _read_kinetics(sheet: Sheet, root: str) -> Iterator[Clip]:
    for line, row in sheet:
        try:
            start, end = (int(float(row[column])) for column in ("time_start", "time_end"))
            split = parse_split(row.get("split", ""))
        except (KeyError, ValueError, OverflowError) as error:
            raise sheet.fault(line, f"not a Kinetics row ({error})") from None
        path = storage.join(root, f"{row['youtube_id']}_{start:06d}_{end:06d}.mp4")
        yield Clip(path, row.get("label"), group=row["youtube_id"], split=split)


def _find_downloads(root: str) -> tuple[dict[str, list[File]], dict[str, dict[str, Images]]]:
    """The media files and the layers of numbered pictures below a folder, by clip name."""
    media: dict[str, list[File]] = defaultdict(list)
    images: dict[str, dict[str, Images]] = defaultdict(dict)
    series: dict[tuple[str, str], list[tuple[int, File]]] = defaultdict(list)
    for file in storage.walk(root):
        if folders.is_clutter(root, file.location):
            continue
        if folders.is_media(file.location):
            media[_stem(file.location)].append(file)
        elif numbered := _NUMBERED.fullmatch(file.location):
            pattern = f"{numbered[1]}%04d{numbered[4]}"
            series[numbered[2], pattern].append((int(numbered[3]), file))
    for (name, pattern), files in series.items():
        trail = pattern[len(root) :]
        layer = "pose" if "/densepose/" in trail else "flow" if "/flow_png/" in trail else "rgb"
        numbers = tuple(sorted(number for number, _ in files))
        images[name][layer] = Images(pattern, numbers, fingerprint(files))
    return media, images


def _stem(location: str) -> str:
    return name_of(location).rpartition("/")[2]
