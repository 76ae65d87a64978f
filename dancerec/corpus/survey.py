"""What a run would see of a corpus, found in minutes and without Ray."""

import os
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

from dancerec.config import Settings
from dancerec.corpus import read_corpus
from dancerec.corpus.clip import MISSING, Clip
from dancerec.corpus.splits import assign_splits, merge_groups
from dancerec.errors import ClipError, DancerecError
from dancerec.media.decoder import Decoder
from dancerec.progress import Progress


@dataclass(slots=True)
class Finding:
    clip: Clip
    error: str | None = None
    digest: str | None = None
    media: dict[str, Any] | None = None  # seconds, width, height, has_audio

    def to_json(self) -> dict[str, Any]:
        clip = self.clip
        listed = {"path": clip.path, "label": clip.label, "group": clip.group, "split": clip.split}
        notable = {
            "start": clip.start,
            "end": clip.end,
            "leaks": clip.leaks or None,
            "error": self.error,
        }
        return listed | (self.media or {}) | {k: v for k, v in notable.items() if v is not None}


@dataclass(frozen=True)
class Survey:
    findings: list[Finding]
    remarks: list[str]


def survey(corpus: str, settings: Settings, *, open_media: bool) -> Survey:
    findings = [Finding(clip) for clip in read_corpus(corpus, settings.corpus)]
    if open_media:
        _open_all(findings, settings.resources.decode_timeout_seconds)
    usable = [finding for finding in findings if not finding.error]
    clips = [finding.clip for finding in usable]
    merge_groups(clips, (finding.digest for finding in usable))
    trial = [replace(clip) for clip in clips]
    try:
        remarks = assign_splits(trial, settings.seed)
    except DancerecError as error:
        remarks = [f"`run` would stop: {error}"]
    # A corpus's own splits are shown as listed; the remarks say what a run makes of them.
    for clip, tried in zip(clips, trial, strict=True):
        clip.split, clip.leaks = clip.split or tried.split, tried.leaks
    return Survey(findings, remarks)


def _open_all(findings: Sequence[Finding], timeout_seconds: float) -> None:
    own = threading.local()

    def start() -> None:
        own.decoder = Decoder(timeout_seconds)

    def look(finding: Finding) -> None:
        try:
            if finding.clip.source is None:
                raise ClipError(MISSING)
            contents = own.decoder.contents(finding.clip.source)
            start, end = contents.stretch(finding.clip.source)
        except ClipError as error:
            finding.error = str(error)
            return
        finding.digest = contents.digest
        finding.media = {
            "seconds": round(end - start, 3),
            "width": contents.width or None,
            "height": contents.height or None,
            "has_audio": contents.has_audio,
        }

    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, 16), initializer=start)
    with pool, Progress("Checking", len(findings), "clips") as progress:
        for _ in pool.map(look, findings):
            progress.advance()
