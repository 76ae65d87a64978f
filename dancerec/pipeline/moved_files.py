"""A corpus that is moved, copied or uploaded keeps its keys, and so is not extracted again."""

from collections.abc import Callable, Collection
from dataclasses import replace

from dancerec.corpus.manifest import Manifest
from dancerec.features.store.files import KnownFiles
from dancerec.media.skeletons import is_skeleton, openpose
from dancerec.media.source import Source
from dancerec.storage import File

Digests = Callable[[Collection[File]], dict[File, str]]


def recognise(manifest: Manifest, known: KnownFiles, digests: Digests) -> Manifest:
    files = {file for source in manifest.sources.values() for file in _files(source)}
    if suspects := known.may_be_known(sorted(files)):
        known.recognise(digests(suspects))
    moved = {
        key: replace(source, known_as=originals)
        for key, source in manifest.sources.items()
        if (originals := (known.original(source.file), known.original(source.sound)))
        != (source.file, source.sound)
    }
    return manifest.with_sources(moved) if moved else manifest


def remember(manifest: Manifest, known: KnownFiles, digests: Digests) -> None:
    """A recording's digest is that of its bytes. Other files are read for theirs."""
    clips, found, unread = manifest.usable, {}, set()
    for key, recording, digest in zip(clips.keys, clips["recording"], clips["digest"], strict=True):
        source = clips.sources[recording or key]
        for file in (file for file in _files(source) if file not in known):
            if digest and file == source.file and not is_skeleton(file):
                found[file] = digest
            else:
                unread.add(file)
    known.add(found | (digests(unread) if unread else {}))


def _files(source: Source) -> list[File]:
    """Not of clips that are folders of many files."""
    if source.layers or (source.file and openpose.is_folder(source.file)):
        return []
    return [file for file in (source.file, source.sound) if file]
