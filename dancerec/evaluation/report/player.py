"""A recording's segments as subtitles, and as a page that plays it."""

import html
import os
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

from dancerec import storage
from dancerec.evaluation.report.pages import render
from dancerec.inference.timeline import Segment


def subtitles(segments: Sequence[Segment]) -> bytes:
    cues = (
        f"{_stamp(one.start)} --> {_stamp(one.end)}\n"
        f"{html.escape(one.label, quote=False)} ({one.confidence:.0%})\n"
        for one in segments
    )
    return "\n".join(["WEBVTT\n", *cues]).encode(errors="backslashreplace")


def player(segments: Sequence[Segment], seconds: float, video: str, page: str) -> bytes:
    """The page finds the video by its relative path, so the two can be moved together."""
    is_local = not storage.is_s3(video) and not storage.is_s3(page)
    link = quote(os.fsencode(os.path.relpath(video, os.path.dirname(page)))) if is_local else None
    return render(
        "timeline.html",
        name=Path(video).name,
        link=link,
        seconds=seconds,
        segments=segments,
        labels=list(dict.fromkeys(one.label for one in segments)),
    )


def _stamp(seconds: float) -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"
