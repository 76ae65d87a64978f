"""The commands that take a corpus."""

import json
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import typer
from typer import Option

from dancerec import display, progress, storage
from dancerec.cli import options as o
from dancerec.errors import UsageError


def run(
    corpus: o.Corpus,
    out: o.Out,
    store: o.Store = None,
    preset: o.Preset = None,
    config: o.Config = None,
    streams: o.Streams = None,
    cross_validate: Annotated[
        int | None, Option(metavar="K", help="Test every clip once, in K folds. For small corpora.")
    ] = None,
    assignments: o.Set = None,
    videos: o.Videos = None,
    classes: o.Classes = None,
) -> None:
    """Train a model, score it and write a report."""
    chosen: dict[str, Any] = {"streams": streams, "cross_validate": cross_validate}
    settings = o.settings_from(
        preset, config, assignments, videos=videos, classes=classes, **chosen
    )
    with _job(out, store) as places:
        from dancerec import pipeline

        metrics = pipeline.run(corpus, settings=settings, **places)
    display.scores(metrics)
    display.work_done(metrics, out)
    display.say(f"Open {storage.join(out, 'report.html')} to see more.")


def extract(
    corpus: o.Corpus,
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
    """Extract features only. Labels are optional."""
    settings = o.settings_from(
        preset, config, assignments, videos=videos, classes=classes, streams=streams
    )
    with _job(out, store) as places:
        from dancerec import pipeline

        metrics = pipeline.extract(corpus, settings=settings, sample=sample, **places)
    display.work_done(metrics, metrics["folder"])


def words_table(
    corpus: o.Corpus,
    out: o.Out,
    store: o.Store = None,
    preset: o.Preset = None,
    config: o.Config = None,
    assignments: o.Set = None,
    videos: o.Videos = None,
    classes: o.Classes = None,
) -> None:
    """Print the Graph-of-Words paper's Table 2. It compares 17 encodings."""
    settings = o.settings_from(preset, config, assignments, videos=videos, classes=classes)
    with _job(out, store) as places:
        from dancerec import pipeline

        rows = pipeline.words_table(corpus, settings=settings, **places)
    display.words_table(rows, settings.words)


def check(
    corpus: o.Corpus,
    as_json: o.Json = False,
    no_media: Annotated[bool, Option("--no-media", help="Do not open the files.")] = False,
    config: o.Config = None,
    assignments: o.Set = None,
    videos: o.Videos = None,
    classes: o.Classes = None,
) -> None:
    """Show what a run would see. That is classes, splits, broken files, copies and leaks."""
    from dancerec.corpus.survey import survey

    settings = o.settings_from(None, config, assignments, videos=videos, classes=classes)
    found = survey(corpus, settings, open_media=not no_media)
    if as_json:
        sys.stdout.writelines(json.dumps(finding.to_json()) + "\n" for finding in found.findings)
    else:
        display.survey(found)
    raise typer.Exit(any(finding.error for finding in found.findings))


def label(
    model: o.Model,
    corpus: o.Corpus,
    out: o.Out,
    store: Annotated[
        str | None,
        Option("--store", metavar="STORE", help="Keep features here, for the next model."),
    ] = None,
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
    """Predict a whole corpus on Ray Data, into OUT/predictions.csv."""
    for assignment in assignments or ():
        if not assignment.startswith(("corpus.", "resources.")):
            raise UsageError(f"The model decides {assignment}. Set only corpus.* and resources.*.")
    if segments and store:
        raise UsageError("--segments keeps no features, so it takes no --store.")
    if not segments and (window, step) != (None, None):
        raise UsageError("--window and --step go with --segments.")
    settings = o.settings_from(None, config, assignments, videos=videos, classes=classes)
    with _job(out, store) as places:
        from dancerec import pipeline
        from dancerec.recognizer import Segmenter, open_predictor

        predictor = open_predictor(model, o.split_labels(labels), unsure_below)
        job: dict[str, Any] = {"settings": settings, "sample": sample}
        if segments:
            segmenter = Segmenter(predictor, window, step)
            metrics = pipeline.label_segments(segmenter, corpus, out=places["out"], **job)
        else:
            metrics = pipeline.label(predictor, corpus, **places, **job)
    display.work_done(metrics, metrics["folder"])


def demo(out: o.Out = "runs/demo", assignments: o.Set = None) -> None:
    """Run the whole job on a small synthetic corpus."""
    from dancerec.demo import NOTICE, generate

    corpus = generate(storage.join(storage.absolute(out), "corpus"))
    run(corpus, out, preset="small", assignments=assignments)
    display.say(f"\n{NOTICE}\n")
    display.say("For your own videos, put each dance's clips in a subfolder of its own, and run:")
    display.say(f"  {_own_name()} run path/to/videos --out runs/mine")


def _own_name() -> str:
    return "python -m dancerec" if sys.argv[0].endswith(".py") else shlex.quote(sys.argv[0])


@contextmanager
def _job(out: str, store: str | None) -> Iterator[dict[str, Any]]:
    try:
        yield {"out": storage.absolute(out), "store": store and storage.absolute(store)}
    except KeyboardInterrupt:
        progress.console.print("Stopped. Finished work is kept: run the same command to resume.")
        raise typer.Exit(130) from None
