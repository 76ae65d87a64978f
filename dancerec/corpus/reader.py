"""Folders and lists -> clips. Whatever is not used is named in a warning."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import PurePosixPath

from dancerec import storage
from dancerec.config.settings import CorpusSettings
from dancerec.corpus import annotations, folders, published, tables
from dancerec.corpus.clip import SPLIT_NAMES, Clip, name_of, tidy
from dancerec.corpus.groups import joined_groups
from dancerec.corpus.manifest import Manifest
from dancerec.corpus.same_name import choose_files
from dancerec.corpus.tables import ClipTable
from dancerec.errors import DancerecError, first_few, suggest
from dancerec.media.skeletons import openpose
from dancerec.storage import File, spreadsheet
from dancerec.storage.spreadsheet import Page

log = logging.getLogger(__name__)


_OWN_NAMES = ("clips", *SPLIT_NAMES)  # of the tables that decide, beside class folders

Corpus = str | Page | list[str | Page]  # a location, a table that is in memory, or several


def read_corpus(
    corpus: Corpus, settings: CorpusSettings, *, open_media: bool = True, is_archive: bool = False
) -> Manifest:
    """The clips of folders, lists or folders of lists, in their own order.

    With `open_media`, files of one name are opened to choose among them. If it `is_archive`, its
    recordings are wanted whole, whatever stretches the ELAN files beside them mark.
    """
    videos = storage.absolute(settings.videos) if settings.videos else None
    clips, roots = [], []
    for part in corpus if isinstance(corpus, list) else [corpus]:
        root, listing, pages = _find_inputs(part, is_archive)
        if not (own := _read(root, listing, pages, videos, open_media)):
            raise DancerecError(
                f"{part.place if isinstance(part, Page) else part} has no clips. A corpus is a "
                "folder with one subfolder of videos per class, or a table with the columns path "
                "and label."
            )
        clips += own
        roots.append(root)
    for clip in clips if settings.openpose_rate else ():
        if clip.source and clip.source.file and openpose.is_folder(clip.source.file):
            clip.source = replace(clip.source, frame_rate=settings.openpose_rate)
    _settle_labels(clips, settings.rename)
    clips = _merge_repeats(clips)
    clips = _choose_classes(clips, settings.classes) if settings.classes else clips
    is_final = not settings.find_related or all(clip.group_is_final for clip in clips)
    return replace(Manifest.of(clips, videos or roots[0]), groups_are_final=is_final)


def _find_inputs(corpus: str | Page, is_archive: bool) -> tuple[str, folders.Listing, list[Page]]:
    """The folder that paths start from, its media files, and the lists."""
    nothing = folders.Listing([], [], {})
    if isinstance(corpus, Page):
        return corpus.location.rpartition("/")[0], nothing, [corpus]
    location = storage.absolute(corpus)
    if not (file := storage.stat(location)):
        root, listing = location, folders.list_folder(location)
    elif folders.is_media(location):
        media = [file, *filter(None, [folders.sound_beside(location)])]
        root, listing = location.rpartition("/")[0], nothing._replace(media=media)
    else:
        root, listing = location.rpartition("/")[0], nothing._replace(lists=[location])
    pages = []
    if file and location.lower().endswith(annotations.SUFFIXES):
        return root, nothing, [annotations.read([location])]
    if elan := listing.unused.get(folders.ELAN_FILES):
        # Beside class folders or a table, they are somebody's notes on other things.
        is_flat = all(file.location.rpartition("/")[0] == root for file in listing.media)
        if is_flat and not listing.lists and not (is_archive and listing.media):
            del listing.unused[folders.ELAN_FILES]
            pages.append(annotations.read(elan))
    for name in listing.lists:
        try:
            pages += spreadsheet.read_pages(name)
        except DancerecError as error:
            if not listing.media or PurePosixPath(name.lower()).stem in _OWN_NAMES:
                raise
            log.warning("Not used: %s", error)
    return root, listing, pages


def _read(
    root: str, listing: folders.Listing, pages: list[Page], videos: str | None, open_media: bool
) -> list[Clip]:
    if known := [page for page in pages if published.is_published(page)]:
        _report_unused([page for page in pages if page not in known])
        return published.read(known, videos or root, open_media)
    folders.report_unused(listing.unused)
    found = [table for page in pages if (table := ClipTable.of(page))]
    if not listing.media or (videos and pages):
        if pages and not found:
            raise DancerecError(
                f"{pages[0].place} has no column named path. Start it with a header line, such "
                "as: path,label"
            )
        _refuse_rival_sheets(found)
        _report_unused([page for page in pages if not any(t.page is page for t in found)])
        return tables.read(found, videos)
    own = _own_tables(found, listing.media)
    _report_unused([page for page in pages if not any(table.page is page for table in own)])
    if not own:
        return _from_folders(root, listing.media, open_media)
    return _with_tables(root, own, listing.media, open_media)


def _from_folders(root: str, files: Sequence[File], open_media: bool) -> list[Clip]:
    named = defaultdict(list)
    for file in files:
        named[file.location if openpose.is_folder(file) else name_of(file.location)].append(file)
    chosen = choose_files(named, open_media=open_media, one_each=False).values()
    return folders.clips_in(root, [clip for clips in chosen for clip in clips])


def _own_tables(found: Sequence[ClipTable], media: Sequence[File]) -> list[ClipTable]:
    """The tables beside class folders that describe them. They know the groups and splits."""
    if own := [table for table in found if table.page.name in _OWN_NAMES]:
        return own
    names = {file.location.rpartition("/")[2] for file in media}
    own = [table for table in found if table.describes(names)]
    if len(own) > 1:
        raise DancerecError(
            f"{first_few(table.page.place for table in own)} each describe the clips. "
            "Give the right one as the corpus, or rename it to clips.csv."
        )
    return own


def _with_tables(
    root: str, own: Sequence[ClipTable], media: Sequence[File], open_media: bool
) -> list[Clip]:
    """The tables' clips, and then the files that they do not list."""
    clips = tables.read(own, None, media)
    sources = [clip.source for clip in clips if clip.source]
    listed = {file for source in sources for file in (source.file, source.sound)}
    rest = [file for file in media if file not in listed]
    placed = {c.path: c for c in folders.clips_in(root, [(f, None) for f in media], quiet=True)}
    if not any(clip.label for clip in clips):
        for clip in (clip for clip in clips if clip.path in placed):
            clip.label, clip.split = placed[clip.path].label, clip.split or placed[clip.path].split
    # Notes on a few clips, under a name of their own, take no label from the others.
    keeps_folders = all(table.page.name not in _OWN_NAMES for table in own) and all(
        tidy(clip.label or "").casefold() == tidy(placed[clip.path].label or "").casefold()
        for clip in clips
        if clip.path in placed
    )
    log.warning("Using %s", first_few(table.page.place for table in own))
    unlisted = _from_folders(root, rest, open_media)
    if unlisted:
        fate = "labelled by their folders" if keeps_folders else "without a label"
        log.warning("Not listed there, so %s: %s", fate, first_few(c.path for c in unlisted))
    return clips + [c if keeps_folders else replace(c, label=None, split=None) for c in unlisted]


def _refuse_rival_sheets(found: Sequence[ClipTable]) -> None:
    for a, b in combinations((table.page for table in found), 2):
        if a.location == b.location and not {a.name, b.name} <= SPLIT_NAMES.keys():
            raise DancerecError(
                f"{a.place} and {b.place} each list clips. Keep one, or name the sheets "
                "train, val and test."
            )


def _report_unused(pages: Sequence[Page]) -> None:
    if places := [page.place for page in pages]:
        log.warning("Not used as a list of clips: %s", first_few(places, 20))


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


def _merge_repeats(clips: list[Clip]) -> list[Clip]:
    """One clip for rows that name the same footage. Rows in two splits stay, to show as a leak."""
    rows = defaultdict(list)
    for clip in clips:
        rows[clip.path, clip.start or 0, clip.end].append(clip)
    repeats = [same for same in rows.values() if len(same) > 1]
    if any(clip.group != same[0].group for same in repeats for clip in same):
        names = joined_groups(clips, [clip.path for clip in clips])
        for clip in clips:
            clip.group = names.get(clip.group, clip.group)
    dropped: dict[int, str] = {}
    disputed = []
    for same in repeats:
        labels = sorted({clip.label for clip in same if clip.label})
        if len(labels) > 1:
            disputed.append(f"{same[0].path} ({' and '.join(labels)})")
        splits = list(dict.fromkeys(c.split for c in [c for c in same if c.split] or same))
        for clip, split in zip(same, splits, strict=False):
            clip.label, clip.split = labels[0] if len(labels) == 1 else None, split
        dropped |= {id(clip): clip.path for clip in same[len(splits) :]}
    if dropped:
        log.warning("Listed more than once, and used once: %s", first_few(dropped.values()))
    if disputed:
        log.warning("Listed under two labels, so left without one: %s", first_few(disputed))
    return [clip for clip in clips if id(clip) not in dropped]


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
