"""Files of one name: a picture and its sound, one video in two formats, or a second download."""

import logging
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeVar

from dancerec.corpus.folders import is_sound
from dancerec.errors import ClipError, first_few
from dancerec.media.decoder import Decoder, read_each
from dancerec.media.source import Contents, Source
from dancerec.storage import File

log = logging.getLogger(__name__)
Name = TypeVar("Name")

_SAME_LENGTH_SECONDS = 1


class ClipFiles(NamedTuple):
    file: File
    sound: File | None = None  # heard if `file` is mute


def choose_files(
    named: Mapping[Name, Sequence[File]], *, open_media: bool, one_each: bool
) -> dict[Name, list[ClipFiles]]:
    """The clips under each name. Unless it is `one_each`, files of unlike lengths are two clips."""
    # A video beside a sound file needs no opening, which matters when a large corpus is all pairs.
    doubtful = [
        file
        for files in named.values()
        if open_media and len(files) > 1 and sorted(is_sound(f.location) for f in files) != [0, 1]
        for file in files
    ]
    opened = dict(zip(doubtful, read_each(Decoder.contents, map(Source, doubtful)), strict=True))
    chosen = {name: _choose(files, opened, one_each) for name, files in named.items()}
    unused = [
        file.location
        for name, files in named.items()
        if len(files) > 1
        for file in files
        if not any(file in clip for clip in chosen[name])
    ]
    if unused:
        log.warning("Not used, since a better file has the same name: %s", first_few(unused))
    report_pairs([clip.sound.location for own in chosen.values() for clip in own if clip.sound])
    return chosen


def report_pairs(sounds: Sequence[str]) -> None:
    if sounds:
        log.warning(
            "Used as the sound of the video of the same name, if that has none: %s",
            first_few(sounds),
        )


def _choose(
    files: Sequence[File], opened: Mapping[File, Contents | ClipError], one_each: bool
) -> list[ClipFiles]:
    if len(files) == 1:
        return [ClipFiles(files[0])]
    read = {file: one for file in files if isinstance(one := opened.get(file), Contents)}

    def merit(file: File) -> tuple[object, ...]:
        if file not in read:
            return not is_sound(file.location), file.size
        one = read[file]
        kind = one.width > 0, one.has_joints, not _is_gif(file), one.has_audio
        return kind, one.width * one.height, file.size

    best, *rest = sorted(read or files, key=merit, reverse=True)
    if not read:
        return [ClipFiles(best, next((file for file in rest if is_sound(file.location)), None))]
    sounds = [f for f in rest if not (read[f].width or read[f].has_joints or read[best].has_audio)]
    clips = [ClipFiles(best, sounds[0] if sounds else None)]
    for file in () if one_each else (f for f in rest if f not in sounds and not _is_gif(f)):
        gaps = (abs(read[file].seconds - read[clip.file].seconds) for clip in clips)
        if min(gaps) > _SAME_LENGTH_SECONDS:
            clips.append(ClipFiles(file))
    return clips


def _is_gif(file: File) -> bool:
    return file.location.lower().endswith(".gif")
