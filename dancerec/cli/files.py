"""The commands that work on single files, without Ray."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Annotated

import typer
from typer import Argument, Option

from dancerec import display, storage
from dancerec.cli import options as o
from dancerec.errors import ClipError, DancerecError, UsageError
from dancerec.progress import Progress

Video = Annotated[str, Argument(metavar="VIDEO", help="A video or sound file.")]


def predict(
    model: o.Model,
    files: Annotated[list[str], Argument(metavar="VIDEO...", help="Video or sound files.")],
    labels: o.Labels = None,
    unsure_below: o.UnsureBelow = None,
    as_json: o.Json = False,
) -> None:
    """Name the dance in each file."""
    from dancerec.recognizer import Recognizer

    recognizer = Recognizer.load(model, labels=o.split_labels(labels), unsure_below=unsure_below)
    failed = False
    for path in files:
        try:
            result = recognizer.predict(path)
        except ClipError as error:
            failed = True
            display.say(
                json.dumps({"path": path, "error": str(error)}) if as_json else f"{path} {error}"
            )
            continue
        if as_json:
            display.say(json.dumps({"path": path, **asdict(result)}))
        else:
            display.prediction(path, result)
    raise typer.Exit(failed)


def timeline(
    model: o.Model,
    video: Video,
    vtt: Annotated[str | None, Option(metavar="FILE.vtt", help="Write subtitles.")] = None,
    html: Annotated[
        str | None, Option(metavar="FILE.html", help="Write a page that plays the video.")
    ] = None,
    labels: o.Labels = None,
    unsure_below: o.UnsureBelow = None,
    window: o.Window = None,
    step: o.Step = None,
    as_json: o.Json = False,
) -> None:
    """Find which dance is when, in a whole show or class."""
    vtt = vtt and _target(vtt, video, ".vtt")
    html = html and _target(html, video, ".html", ".htm")
    from dancerec.recognizer import Recognizer
    from dancerec.report import timeline as pages

    recognizer = Recognizer.load(model, labels=o.split_labels(labels), unsure_below=unsure_below)
    segments = []
    with _naming(video):
        seconds = recognizer.duration(video)
    try:
        with _naming(video), Progress("Watching", round(seconds), "seconds") as progress:
            for segment in recognizer.timeline(
                video,
                window_seconds=window,
                step_seconds=step,
                on_progress=lambda reached: progress.reach(round(reached)),
            ):
                segments.append(segment)
                if as_json:
                    display.say(json.dumps(segment.to_json()))
    finally:  # damage an hour in must not cost what was found before it
        if segments and not as_json:
            display.timeline(segments)
    if not (segments or as_json):
        display.say("No dance is sure for long enough. A lower --unsure-below shows the guesses.")
    if vtt:
        storage.write_bytes(vtt, pages.subtitles(segments))
    if html:
        page = pages.player(segments, seconds, storage.absolute(video), html)
        storage.write_bytes(html, page)


def preview(
    video: Video,
    out: Annotated[str, Option("--out", metavar="FILE", help="A .png, .jpg or .mp4.")],
    start: Annotated[
        float | None, Option(metavar="SECONDS", min=0, help="Default: the middle ten seconds.")
    ] = None,
    preset: o.Preset = None,
    config: o.Config = None,
    assignments: o.Set = None,
) -> None:
    """Show what a model sees. That is frames, flow, skeletons, sound and beats."""
    target = _target(out, video, ".png", ".jpg", ".jpeg", ".mp4")
    settings = o.settings_from(preset, config, assignments)
    from dancerec.preview import render

    with _naming(video):
        storage.write_bytes(
            target, render(video, start, settings, os.path.splitext(out)[1].lower())
        )
    display.say(out)


def report(
    out: Annotated[str, Argument(metavar="OUT", help="A finished run.")],
    config: Annotated[
        str | None, Option(metavar="FILE.yaml", help="A job file with other families.")
    ] = None,
) -> None:
    """Write a run's OUT/report.html again."""
    from dancerec.report import write

    families = o.settings_from(None, config, None).families if config else None
    display.say(write(storage.absolute(out), families))


def weights(
    preset: o.Preset = None,
    config: o.Config = None,
    streams: o.Streams = None,
    assignments: o.Set = None,
) -> None:
    """Download a preset's weights, for machines that go offline."""
    from dancerec.streams import features_for, make_streams, weights_for
    from dancerec.weights import fetch

    settings = o.settings_from(preset, config, assignments, streams=streams)
    for name in weights_for([*features_for(settings).values(), *make_streams(settings).values()]):
        display.say(str(fetch(name)))


def _target(location: str, video: str, *suffixes: str) -> str:
    if not location.lower().endswith(suffixes):
        raise UsageError(f"{location} must end in {' or '.join(suffixes)}.")
    target, source = storage.absolute(location), storage.absolute(video)
    both_here = os.path.exists(target) and os.path.exists(source)
    if target == source or (both_here and os.path.samefile(target, source)):
        raise UsageError(f"{location} is the video itself. Choose another name.")
    return target


@contextmanager
def _naming(video: str) -> Iterator[None]:
    try:
        yield
    except ClipError as error:
        raise DancerecError(f"{video} {error}.") from None
