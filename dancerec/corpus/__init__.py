"""Folders and lists -> clips."""

import logging
import unicodedata
from pathlib import PurePosixPath

from dancerec import storage
from dancerec.config import CorpusSettings
from dancerec.corpus import folders, published, tables
from dancerec.corpus.clip import SPLIT_NAMES, Clip, tidy
from dancerec.errors import DancerecError, first_few, suggest
from dancerec.media.source import Source

log = logging.getLogger(__name__)


def read_corpus(location: str, settings: CorpusSettings) -> list[Clip]:
    """The clips of a folder, a list or a folder of lists, in the corpus's own order."""
    location = storage.absolute(location)
    videos = storage.absolute(settings.videos) if settings.videos else None
    clips = _read(location, videos)
    if not clips:
        raise DancerecError(
            f"{location} has no clips. A corpus is a folder with a subfolder of videos a class, "
            "or a table with the columns path and label."
        )
    _settle_labels(clips, settings.rename)
    return _choose_classes(clips, settings.classes) if settings.classes else clips


def _read(location: str, videos: str | None) -> list[Clip]:
    if file := storage.stat(location):
        if folders.is_media(location):
            return folders.clips_in(location.rpartition("/")[0], [file])
        return _read_lists([location], videos)
    files = storage.walk(location)
    if not files and not storage.is_folder(location):
        raise DancerecError(f"There is nothing at {location}.")
    lists = [file.location for file in files if folders.is_list_in(location, file.location)]
    if known := [name for name in lists if published.is_published(name)]:
        return _read_lists(known, videos)
    media = [file for file in files if folders.is_clip_in(location, file.location)]
    if videos or not media:
        return _read_lists(
            [n for n in lists if not n.endswith(".txt") or tables.is_table(n)], videos
        )
    # A folder's own tables know its groups and splits, without which clips would leak.
    own_tables = [n for n in lists if PurePosixPath(n).stem.lower() in ("clips", *SPLIT_NAMES)]
    own_tables = [name for name in own_tables if tables.is_table(name)]
    if not own_tables:
        return folders.clips_in(location, media)
    clips = _read_lists(own_tables, None)
    listed = {clip.source.location for clip in clips if clip.source}
    unlisted = [file for file in media if file.location not in listed]
    rest = f"; the {len(unlisted):,} files that are not listed have no label" * bool(unlisted)
    log.info("Using %s%s", first_few(own_tables), rest)
    return clips + [Clip(file.location, source=Source(file)) for file in unlisted]


def _read_lists(lists: list[str], videos: str | None) -> list[Clip]:
    if lists and published.is_published(lists[0]):
        return published.read(lists, videos or lists[0].rpartition("/")[0])
    clips = [clip for name in lists for clip in tables.read(name, videos)]
    files = storage.stat_many(clip.path for clip in clips)
    # A Mac spells "é" in file names with two code points, and a spreadsheet with one.
    spellings = {
        unicodedata.normalize(form, clip.path): clip.path
        for clip in clips
        if clip.path not in files and not clip.path.isascii()
        for form in ("NFC", "NFD")
    }
    files |= {spellings[path]: file for path, file in storage.stat_many(spellings).items()}
    for clip in clips:
        if clip.path in files:
            clip.attach(files[clip.path])
    footers = {c.path for c in clips if not (c.source or c.label or PurePosixPath(c.path).suffix)}
    if footers:  # such as a row of totals
        log.info("Ignoring rows that name no file: %s", first_few(sorted(footers)))
    return [clip for clip in clips if clip.path not in footers]


def _settle_labels(clips: list[Clip], rename: dict[str, str]) -> None:
    """Makes `Salsa` and `salsa ` one class, spelt as its first clip outside the test split is."""
    renamed = {tidy(old).casefold(): tidy(new) for old, new in rename.items()}
    spellings: dict[str, str] = {}
    settled: dict[str, str] = {}
    for clip in sorted(clips, key=lambda clip: clip.split == "test"):
        if clip.label and clip.label not in settled:
            label = renamed.get(tidy(clip.label).casefold(), tidy(clip.label))
            settled[clip.label] = spellings.setdefault(label.casefold(), label)
        clip.label = settled.get(clip.label or "") or None


def _choose_classes(clips: list[Clip], names: tuple[str, ...]) -> list[Clip]:
    classes = {label.casefold(): label for label in {clip.label for clip in clips} if label}
    chosen = set()
    for name in names:
        if tidy(name).casefold() in classes:
            chosen.add(classes[tidy(name).casefold()])
        elif name == "dance" and (dances := published.KINETICS_DANCES & classes.keys()):
            chosen |= {classes[dance] for dance in dances}
        else:
            raise DancerecError(
                f"There is no class {name!r}. {suggest(name, sorted(classes.values()))}"
            )
    return [clip for clip in clips if clip.label in chosen]
