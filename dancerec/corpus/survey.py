"""What a run would see of a corpus, found in minutes and without Ray."""

import os
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any

from dancerec.config import Settings
from dancerec.corpus import read_corpus
from dancerec.corpus.clip import MISSING, Clip
from dancerec.corpus.splits import assign_splits, merge_groups
from dancerec.errors import ClipError, DancerecError
from dancerec.media.decoder import Decoder
from dancerec.media.windows import cut
from dancerec.progress import Progress


@dataclass(slots=True)
class Finding:
    clip: Clip
    error: str | None = None
    digest: str | None = None
    media: dict[str, Any] | None = None  # seconds, width, height, has_audio
    windows: list[Clip] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        clip = self.clip
        listed = {"path": clip.path, "label": clip.label, "group": clip.group, "split": clip.split}
        notable = {
            "start": clip.start,
            "end": clip.end,
            "leaks": clip.leaks or None,
            "windows": len(self.windows) or None,
            "error": self.error,
        }
        return listed | (self.media or {}) | {k: v for k, v in notable.items() if v is not None}


@dataclass(frozen=True)
class Survey:
    findings: list[Finding]
    remarks: list[str]


def survey(corpus: str, settings: Settings, *, open_media: bool) -> Survey:
    findings = [
        Finding(clip) for clip in read_corpus(corpus, settings.corpus, open_media=open_media)
    ]
    if open_media:
        _open_all(findings, settings)
    usable = [finding for finding in findings if not finding.error]
    merge_groups([finding.clip for finding in usable], (finding.digest for finding in usable))
    trials = [[replace(c, group=f.clip.group) for c in f.windows or [f.clip]] for f in usable]
    try:
        remarks = assign_splits([clip for clips in trials for clip in clips], settings)
    except DancerecError as error:
        remarks = [f"`run` would stop: {error}"]
    # A corpus's own splits are shown as listed; the remarks say what a run makes of them.
    for finding, (tried, *_) in zip(usable, trials, strict=True):
        finding.clip.split, finding.clip.leaks = finding.clip.split or tried.split, tried.leaks
    return Survey(findings, remarks)


def _open_all(findings: Sequence[Finding], settings: Settings) -> None:
    own = threading.local()

    def start() -> None:
        own.decoder = Decoder(settings.resources.decode_timeout_seconds)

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
        if settings.windows.length:
            finding.windows = finding.clip.cut(cut(contents, start, end, settings.windows), None)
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
