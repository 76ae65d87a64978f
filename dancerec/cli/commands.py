"""Each command: its arguments, one call of the API, and what it prints."""

import json
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Annotated, Any

import typer
from typer import Argument, Option

import dancerec
from dancerec import api
from dancerec.cli import display, logs
from dancerec.cli import options as o
from dancerec.errors import ClipError, DancerecError, UsageError

_DEMO_NOTICE = (
    "This corpus is synthetic: drawn dancers and generated music. Its five dances share three\n"
    "moves and three tunes, so neither picture nor sound alone can get much above 60%.\n"
    "The figures show that every stage works, and say nothing about real dances."
)


def demo(out: o.Out = "runs/demo", assignments: o.Set = None) -> None:
    """Run the whole job on a small synthetic corpus."""
    run([api.demo_corpus(f"{out}/corpus")], out, preset="small", assignments=assignments)
    own_name = "python -m dancerec" if sys.argv[0].endswith(".py") else shlex.quote(sys.argv[0])
    display.say(f"\n{_DEMO_NOTICE}\n")
    display.say("For your own videos, put each dance's clips in a subfolder of its own, and run:")
    display.say(f"  {own_name} run path/to/videos --out runs/mine")


def check(
    corpus: o.Corpora,
    as_json: o.Json = False,
    no_media: Annotated[bool, Option("--no-media", help="Do not open the files.")] = False,
    config: o.Config = None,
    assignments: o.Set = None,
    videos: o.Videos = None,
    classes: o.Classes = None,
) -> None:
    """Show a corpus's classes, splits and faults, without training."""
    options = api.Options(config=config, settings=assignments, videos=videos, classes=classes)
    found = api.check(corpus, open_media=not no_media, **options)
    if as_json:
        sys.stdout.writelines(json.dumps(clip) + "\n" for clip in found.clips)
    else:
        display.corpus(found)
    raise typer.Exit(any("error" in clip for clip in found.clips))


def run(
    corpus: o.Corpora,
    out: o.Out,
    store: o.Store = None,
    preset: o.Preset = None,
    config: o.Config = None,
    streams: o.Streams = None,
    cross_validate: Annotated[
        int | None,
        Option(
            metavar="K",
            help="Test every clip once, in K folds; 0 for one split. "
            "Default: 5 for under 200 clips without listed splits.",
        ),
    ] = None,
    assignments: o.Set = None,
    videos: o.Videos = None,
    classes: o.Classes = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace a model in OUT that is of another corpus.")
    ] = False,
    sample: o.Sample = None,
) -> None:
    """Train a model, score it and write a report."""
    options = api.Options(preset=preset, config=config, settings=assignments, streams=streams)
    options |= api.Options(cross_validate=cross_validate, videos=videos, classes=classes)
    with _resumable():
        result = api.train(
            corpus, out=out, store=store, overwrite=overwrite, sample=sample, **options
        )
    if sample:
        display.work_done(result.metrics, result.out)
    else:
        display.results(result.metrics, out)


def evaluate(
    model: o.Model,
    corpus: o.Corpora,
    out: o.Out,
    against: Annotated[
        str | None, Option(metavar="MODEL", help="Another model, to compare on the same clips.")
    ] = None,
    store: o.KeptStore = None,
    labels: o.Labels = None,
    unsure_below: o.UnsureBelow = None,
    config: o.Config = None,
    assignments: o.Set = None,
    videos: o.Videos = None,
    classes: o.Classes = None,
) -> None:
    """Score a saved model on labelled clips, and write a report."""
    with _resumable():
        result = api.evaluate(
            model,
            corpus,
            out=out,
            against=against,
            store=store,
            labels=o.split_labels(labels),
            unsure_below=unsure_below,
            **api.Options(config=config, settings=assignments, videos=videos, classes=classes),
        )
    display.results(result.metrics, out)


def index(
    corpus: o.Corpora,
    out: o.Out,
    store: o.Store = None,
    preset: o.Preset = None,
    config: o.Config = None,
    streams: o.Streams = None,
    assignments: o.Set = None,
    videos: o.Videos = None,
    classes: o.Classes = None,
) -> None:
    """Make an archive searchable, and list what to label first. It needs no labels."""
    options = api.Options(preset=preset, config=config, settings=assignments, streams=streams)
    with _resumable():
        result = api.index(
            corpus, out=out, store=store, **options | api.Options(videos=videos, classes=classes)
        )
    display.work_done(result.metrics, result.out)


def search(
    out: Annotated[str, Argument(metavar="OUT", help="The folder that `index` wrote.")],
    clip: Annotated[str | None, Argument(metavar="[CLIP]", help="An example to look for.")] = None,
    text: Annotated[
        str | None, Option(metavar="WORDS", help="What to look for, in English.")
    ] = None,
    by: Annotated[
        str | None,
        Option(
            metavar="KIND", help="look, movement or music. Default: the first that the clip has."
        ),
    ] = None,
    start: Annotated[float | None, Option(metavar="SECONDS", min=0, help="Of the clip.")] = None,
    end: Annotated[float | None, Option(metavar="SECONDS", min=0, help="Of the clip.")] = None,
    top: Annotated[int, Option(metavar="K", min=1, help="How many hits.")] = 10,
    html: Annotated[
        str | None, Option(metavar="FILE.html", help="Write a page of hits that play.")
    ] = None,
    as_json: o.Json = False,
    overwrite: o.Overwrite = False,
) -> None:
    """Find the stretches of an archive that are like a clip, or that fit a text."""
    with _naming(clip or out):
        hits = api.search(
            out,
            clip,
            text=text,
            by=by,
            start_seconds=start,
            end_seconds=end,
            top=top,
            html=html,
            overwrite=overwrite,
        )
    if as_json:
        sys.stdout.writelines(json.dumps(asdict(hit)) + "\n" for hit in hits)
    else:
        display.hits(hits)


def export(
    table: Annotated[
        str,
        Argument(metavar="TABLE", help="The OUT of `label --segments`, or a table of stretches."),
    ],
    to: Annotated[str, Option(metavar="TOOL", help="elan or label-studio.")],
    out: o.Out,
    videos: o.Videos = None,
) -> None:
    """Write segments for ELAN or Label Studio. Once corrected there, they are a corpus."""
    for file in api.export(table, to=to, out=out, videos=videos):
        display.say(file)


def report(
    out: Annotated[str, Argument(metavar="OUT", help="The folder of a finished run.")],
    config: Annotated[
        str | None, Option(metavar="FILE.yaml", help="A job file that sets other `families`.")
    ] = None,
) -> None:
    """Write a run's OUT/report.html again."""
    display.say(api.report(out, config=config))


def predict(
    model: o.Model,
    files: Annotated[
        list[str], Argument(metavar="VIDEO...", help="Video, sound or skeleton files.")
    ],
    labels: o.Labels = None,
    unsure_below: o.UnsureBelow = None,
    as_json: o.Json = False,
    dancers: o.Dancers = False,
    html: Annotated[
        str | None, Option(metavar="FILE.html", help="With --dancers, a page of what weighed most.")
    ] = None,
    overwrite: o.Overwrite = False,
    device: o.Device = None,
) -> None:
    """Name the dance in each file."""
    if html and not (dancers and len(files) == 1):
        raise UsageError("--html goes with --dancers and one file.")
    labelled, failed = o.split_labels(labels), False
    recognizer = dancerec.Recognizer.load(
        model, labels=labelled, unsure_below=unsure_below, device=device
    )

    def of_dancers(path: str) -> Any:
        try:
            return api.dancers(recognizer, path, html=html, overwrite=overwrite)
        except ClipError as error:
            return error

    answers: Any = map(of_dancers, files) if dancers else recognizer.predict_many(files)
    for path, answer in zip(files, answers, strict=True):
        if isinstance(answer, ClipError):
            failed, error = True, {"path": path, "error": str(answer)}
            display.say(json.dumps(error) if as_json else f"{path} {answer}")
            continue
        for number, one in [(d.number, d.prediction) for d in answer] if dancers else [(0, answer)]:
            if as_json:
                display.say(
                    json.dumps(
                        {"path": path, **({"dancer": number} if number else {}), **asdict(one)}
                    )
                )
            else:
                display.prediction(f"{path}, dancer {number}" if number else path, one)
    raise typer.Exit(failed)


def timeline(
    model: o.Model,
    video: o.Video,
    vtt: Annotated[str | None, Option(metavar="FILE.vtt", help="Write subtitles.")] = None,
    html: Annotated[
        str | None, Option(metavar="FILE.html", help="Write a page that plays the video.")
    ] = None,
    labels: o.Labels = None,
    unsure_below: o.UnsureBelow = None,
    window: o.Window = None,
    step: o.Step = None,
    as_json: o.Json = False,
    overwrite: o.Overwrite = False,
    dancers: o.Dancers = False,
    device: o.Device = None,
) -> None:
    """Find which dance is when, in a long recording."""
    with _naming(video):
        segments = api.timeline(
            model,
            video,
            vtt=vtt,
            html=html,
            overwrite=overwrite,
            labels=o.split_labels(labels),
            unsure_below=unsure_below,
            window_seconds=window,
            step_seconds=step,
            dancers=dancers,
            device=device,
            on_segment=lambda one: display.say(json.dumps(one.to_json())) if as_json else None,
        )
    if not as_json:
        display.timeline(segments)


def preview(
    video: o.Video,
    out: Annotated[str, Option("--out", metavar="FILE", help="A .png, .jpg or .mp4.")],
    start: Annotated[
        float | None, Option(metavar="SECONDS", min=0, help="Default: the middle ten seconds.")
    ] = None,
    model: Annotated[
        str | None, Option("--model", metavar="MODEL", help="Draw its answer for each dancer.")
    ] = None,
    preset: o.Preset = None,
    config: o.Config = None,
    assignments: o.Set = None,
    overwrite: o.Overwrite = False,
) -> None:
    """Draw what a model sees of a clip."""
    options = api.Options(preset=preset, config=config, settings=assignments)
    with _naming(video):
        api.preview(
            video, out=out, start_seconds=start, model=model, overwrite=overwrite, **options
        )
    display.say(out)


def label(
    model: o.Model,
    corpus: o.Corpora,
    out: o.Out,
    store: o.KeptStore = None,
    labels: o.Labels = None,
    unsure_below: o.UnsureBelow = None,
    segments: Annotated[
        bool, Option("--segments", help="Find each recording's dances, as `timeline` does.")
    ] = False,
    window: o.Window = None,
    step: o.Step = None,
    config: o.Config = None,
    assignments: o.Set = None,
    videos: o.Videos = None,
    classes: o.Classes = None,
    sample: o.Sample = None,
) -> None:
    """Name the dances of a whole corpus, into OUT/predictions.csv."""
    with _resumable():
        result = api.label(
            model,
            corpus,
            out=out,
            store=store,
            labels=o.split_labels(labels),
            unsure_below=unsure_below,
            segments=segments,
            window_seconds=window,
            step_seconds=step,
            sample=sample,
            **api.Options(config=config, settings=assignments, videos=videos, classes=classes),
        )
    display.work_done(result.metrics, result.out)


def extract(
    corpus: o.Corpora,
    out: o.Out,
    store: o.Store = None,
    preset: o.Preset = None,
    config: o.Config = None,
    streams: o.Streams = None,
    assignments: o.Set = None,
    videos: o.Videos = None,
    classes: o.Classes = None,
    sample: o.Sample = None,
) -> None:
    """Extract features, without training. Labels are optional."""
    options = api.Options(preset=preset, config=config, settings=assignments, streams=streams)
    options |= api.Options(videos=videos, classes=classes)
    with _resumable():
        result = api.extract(corpus, out=out, store=store, sample=sample, **options)
    display.work_done(result.metrics, result.out)


def words_table(
    corpus: o.Corpora,
    out: o.Out,
    store: o.Store = None,
    preset: o.Preset = None,
    config: o.Config = None,
    assignments: o.Set = None,
    videos: o.Videos = None,
    classes: o.Classes = None,
) -> None:
    """Compare the 17 encodings of the Graph-of-Words paper."""
    options = api.Options(preset=preset, config=config, settings=assignments)
    options |= api.Options(videos=videos, classes=classes)
    with _resumable():
        rows = api.words_table(corpus, out=out, store=store, **options)
    words = api.resolve_settings(**options).words
    display.words_table(rows, words.small, words.large, words.gamma)


def weights(
    preset: o.Preset = None,
    config: o.Config = None,
    streams: o.Streams = None,
    assignments: o.Set = None,
) -> None:
    """Download pretrained weights, for a machine that goes offline."""
    options = api.Options(preset=preset, config=config, settings=assignments, streams=streams)
    for path in api.download_weights(**options):
        display.say(path)


@contextmanager
def _resumable() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        logs.console.print("Stopped. Finished work is kept: run the same command to resume.")
        raise typer.Exit(130) from None


@contextmanager
def _naming(video: str) -> Iterator[None]:
    try:
        yield
    except ClipError as error:
        raise DancerecError(f"{video} {error}.") from None
