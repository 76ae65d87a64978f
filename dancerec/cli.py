"""Arguments in, text out. Each command imports what it needs, so that `--help` is instant."""

import json
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Annotated, Any

import typer
from typer import Argument, Option

from dancerec import display, progress, storage
from dancerec.config import Settings, load_settings
from dancerec.errors import ClipError, DancerecError, UsageError

app = typer.Typer(
    help="Learns to recognise dances from video and music. Locations may be local or s3://.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Corpus = Annotated[
    str, Argument(metavar="CORPUS", help="A folder with a subfolder a class, a list, or lists.")
]
Model = Annotated[str, Argument(metavar="MODEL", help="A run's OUT/model.")]
Out = Annotated[str, Option(metavar="OUT", help="Where the results go.")]
Store = Annotated[
    str | None, Option(metavar="STORE", help="The feature store. Default: OUT/features.")
]
Preset = Annotated[str | None, Option(metavar="NAME", help="default, small or paper.")]
Config = Annotated[str | None, Option(metavar="FILE.yaml", help="A job file of settings.")]
Streams = Annotated[str | None, Option(metavar="a,b", help="Default: vision,audio.")]
Set = Annotated[list[str] | None, Option("--set", metavar="key=value", help="Changes a setting.")]
Videos = Annotated[str | None, Option(metavar="ROOT", help="Where a list's files are.")]
Classes = Annotated[
    str | None, Option(metavar="a,b", help="Only these classes; `dance` for Kinetics' dances.")
]
Sample = Annotated[
    int | None, Option(metavar="N", min=1, help="Try N clips, and project hours and bytes.")
]
Json = Annotated[bool, Option("--json", help="Print a JSON line a clip.")]


@app.command(epilog="Example: dancerec run videos --out runs/first")
def run(
    corpus: Corpus,
    out: Out,
    store: Store = None,
    preset: Preset = None,
    config: Config = None,
    streams: Streams = None,
    assignments: Set = None,
    videos: Videos = None,
    classes: Classes = None,
) -> None:
    """Extract features, train, fuse, and score the test clips."""
    settings = _settings(preset, config, assignments, streams, videos, classes)
    with _job(out, store) as places:
        from dancerec import pipeline

        metrics = pipeline.run(corpus, settings=settings, **places)
    display.scores(metrics)
    display.work_done(metrics, out)


@app.command(epilog="Example: dancerec extract videos --out runs/first --sample 20")
def extract(
    corpus: Corpus,
    out: Out,
    store: Store = None,
    preset: Preset = None,
    config: Config = None,
    streams: Streams = None,
    assignments: Set = None,
    videos: Videos = None,
    classes: Classes = None,
    sample: Sample = None,
) -> None:
    """Extract features only. Labels are optional."""
    settings = _settings(preset, config, assignments, streams, videos, classes)
    with _job(out, store) as places:
        from dancerec import pipeline

        metrics = pipeline.extract(corpus, settings=settings, sample=sample, **places)
    display.work_done(metrics, out)


@app.command(epilog="Example: dancerec check clips.csv")
def check(
    corpus: Corpus,
    as_json: Json = False,
    no_media: Annotated[bool, Option("--no-media", help="Do not open the files.")] = False,
    config: Config = None,
    assignments: Set = None,
    videos: Videos = None,
    classes: Classes = None,
) -> None:
    """Show what a run would see. That is classes, splits, broken files, copies and leaks."""
    from dancerec.corpus.survey import survey

    settings = _settings(None, config, assignments, None, videos, classes)
    found = survey(corpus, settings, open_media=not no_media)
    if as_json:
        sys.stdout.writelines(json.dumps(finding.to_json()) + "\n" for finding in found.findings)
    else:
        display.survey(found)
    raise typer.Exit(any(finding.error for finding in found.findings))


@app.command(epilog="Example: dancerec predict runs/first/model clip.mp4")
def predict(
    model: Model,
    files: Annotated[list[str], Argument(metavar="VIDEO...", help="Video or sound files.")],
    as_json: Json = False,
) -> None:
    """Name the dance in each file, without Ray."""
    from dancerec.recognizer import Recognizer

    recognizer, failed = Recognizer.load(model), False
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


@app.command(epilog="Example: dancerec label runs/first/model s3://archive/videos --out labels")
def label(
    model: Model,
    corpus: Corpus,
    out: Out,
    store: Annotated[
        str | None, Option(metavar="STORE", help="Keep features here, for the next model.")
    ] = None,
    config: Config = None,
    assignments: Set = None,
    videos: Videos = None,
    classes: Classes = None,
    sample: Sample = None,
) -> None:
    """Predict a whole corpus on Ray Data, into OUT/predictions.csv."""
    for assignment in assignments or ():
        if not assignment.startswith(("corpus.", "resources.")):
            raise UsageError(f"The model decides {assignment}. Set only corpus.* and resources.*.")
    settings = _settings(None, config, assignments, None, videos, classes)
    with _job(out, store) as places:
        from dancerec import pipeline

        metrics = pipeline.label(model, corpus, settings=settings, sample=sample, **places)
    display.work_done(metrics, out)


@app.command(epilog="Example: dancerec weights --preset paper")
def weights(
    preset: Preset = None, config: Config = None, streams: Streams = None, assignments: Set = None
) -> None:
    """Download a preset's weights, for machines that go offline."""
    from dancerec.streams import features_for, make_streams, weights_for
    from dancerec.weights import fetch

    settings = _settings(preset, config, assignments, streams, None, None)
    for name in weights_for([*features_for(settings).values(), *make_streams(settings).values()]):
        display.say(str(fetch(name)))


@app.command(epilog="Example: dancerec demo --out runs/demo")
def demo(out: Out = "runs/demo", assignments: Set = None) -> None:
    """Run the whole job on a small synthetic corpus."""
    from dancerec.demo import NOTICE, generate

    corpus = generate(storage.join(storage.absolute(out), "corpus"))
    run(corpus, out, preset="small", assignments=assignments)
    display.say(f"\n{NOTICE}\n")
    display.say("For your own videos, put each dance's clips in a subfolder of its own, and run:")
    display.say(f"  {_own_name()} run path/to/videos --out runs/mine")


def _own_name() -> str:
    return "python -m dancerec" if sys.argv[0].endswith(".py") else shlex.quote(sys.argv[0])


def _settings(
    preset: str | None,
    config: str | None,
    assignments: list[str] | None,
    streams: str | None,
    videos: str | None,
    classes: str | None,
) -> Settings:
    options = {"streams": streams, "corpus.videos": videos, "corpus.classes": classes}
    return load_settings(
        preset=preset,
        job_file=config,
        assignments=assignments or (),
        options={key: value for key, value in options.items() if value is not None},
    )


@contextmanager
def _job(out: str, store: str | None) -> Iterator[dict[str, Any]]:
    try:
        yield {"out": storage.absolute(out), "store": store and storage.absolute(store)}
    except KeyboardInterrupt:
        progress.console.print("Stopped. Finished work is kept: run the same command to resume.")
        raise typer.Exit(130) from None


def main() -> None:
    progress.show_logs()
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="dancerec")
    except DancerecError as error:
        progress.console.print(progress.printable(f"Error: {error}"))
        sys.exit(2 if isinstance(error, UsageError) else 1)
