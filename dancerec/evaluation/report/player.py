"""Pages that play recordings, and subtitles."""

import html
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

from dancerec import storage
from dancerec.evaluation.report.pages import render
from dancerec.inference.timeline import Segment
from dancerec.media.skeletons import SUFFIXES

if TYPE_CHECKING:
    from dancerec.inference.recognizer import DancerPrediction
    from dancerec.inference.search import Hit


def subtitles(segments: Sequence[Segment]) -> bytes:
    cues = (
        f"{_stamp(one.start)} --> {_stamp(one.end)}\n"
        + (f"dancer {one.dancer}: " if one.dancer else "")
        + f"{html.escape(one.label, quote=False)} ({one.confidence:.0%})\n"
        for one in sorted(segments, key=lambda one: one.start)
    )
    return "\n".join(["WEBVTT\n", *cues]).encode(errors="backslashreplace")


def player(segments: Sequence[Segment], seconds: float, video: str, page: str) -> bytes:
    """The page finds the video by its relative path, so the two can be moved together."""
    return render(
        "timeline.html",
        name=Path(video).name,
        link=_link(video, page),
        seconds=seconds,
        segments=segments,
        labels=list(dict.fromkeys(one.label for one in segments)),
        dancers=list(dict.fromkeys(one.dancer for one in segments)) or [None],
    )


def hits_page(hits: Sequence["Hit"], query: str, page: str) -> bytes:
    return render("hits.html", name=query, hits=[(hit, _link(hit.path, page)) for hit in hits])


def dancers_page(answers: Sequence["DancerPrediction"], video: str, page: str) -> bytes:
    return render("dancers.html", name=Path(video).name, link=_link(video, page), answers=answers)


def _link(video: str, page: str) -> str | None:
    """None for what a browser cannot reach, or cannot play."""
    if storage.is_s3(video) or storage.is_s3(page) or video.lower().endswith(SUFFIXES):
        return None
    return quote(os.fsencode(os.path.relpath(video, os.path.dirname(page))))


def _stamp(seconds: float) -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"
