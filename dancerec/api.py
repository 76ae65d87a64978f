"""The Python API, which the command line calls too. docs/python.md shows its use.

Each function imports what it needs, so that `import dancerec` and `--help` are instant.
"""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from dancerec import storage
from dancerec.config.job_files import load_settings, parse_assignment
from dancerec.config.settings import Settings, flatten
from dancerec.distributed.driver import call_in_driver
from dancerec.errors import DancerecError, UsageError, suggest
from dancerec.storage import signed
from dancerec.storage.spreadsheet import Page
from dancerec.utils.progress import Progress

if TYPE_CHECKING:
    from pandas import DataFrame

    from dancerec.inference.recognizer import DancerPrediction, ModelChoice, Recognizer
    from dancerec.inference.search import Hit
    from dancerec.inference.timeline import Segment
    from dancerec.pipeline.check import CorpusCheck

Location = str | os.PathLike[str]  # a local path or an s3:// URL
Names = str | Sequence[str]  # a list, or one text with commas


class Options(TypedDict, total=False):
    """The ways to give settings. Later ones in this list win."""

    preset: str | None
    config: Location | None  # a job file
    settings: Mapping[str, Any] | Sequence[str] | None  # {"vision.epochs": 9}, or "key=value" texts
    streams: Names | None
    cross_validate: int | None
    videos: Location | None
    classes: Names | None


@dataclass(frozen=True)
class JobResult:
    metrics: dict[str, Any]  # as in metrics.json
    out: str  # the folder that holds its files

    @cached_property
    def model(self) -> "Recognizer":
        """The model that `train` saved."""
        from dancerec.inference.recognizer import Recognizer

        return Recognizer.load(self.out)


def train(
    corpus: Any,
    *,
    out: Location,
    store: Location | None = None,
    overwrite: bool = False,
    sample: int | None = None,
    **options: Unpack[Options],
) -> JobResult:
    """Trains a model, scores it and writes a report. The same call resumes after any stop.

    `corpus` is a folder or a table (a file, a DataFrame or an Arrow table), or a list of those.
    With a `sample` of clips, it only projects the whole job's cost.
    """
    more = {"store": store, "overwrite": overwrite, "sample": sample}
    return _result(_job("train:train", corpus, out, options, **more), out)


def extract(
    corpus: Any,
    *,
    out: Location,
    store: Location | None = None,
    sample: int | None = None,
    **options: Unpack[Options],
) -> JobResult:
    """Extracts features only. With a `sample` of clips, it projects the whole corpus's cost."""
    return _result(_job("extract:extract", corpus, out, options, store=store, sample=sample), out)


def label(
    model: "Location | Recognizer",
    corpus: Any,
    *,
    out: Location,
    store: Location | None = None,
    labels: Sequence[str] | None = None,
    unsure_below: float | None = None,
    segments: bool = False,
    window_seconds: float | None = None,
    step_seconds: float | None = None,
    sample: int | None = None,
    **options: Unpack[Options],
) -> JobResult:
    """Predicts a whole corpus or, with `segments`, finds each recording's timeline."""
    _refuse_recipe(options)
    if not segments and (window_seconds, step_seconds) != (None, None):
        raise UsageError("--window and --step go with --segments.")
    more: dict[str, Any] = {"model": _choice(model, labels, unsure_below), "sample": sample}
    if segments:
        more |= {"window_seconds": window_seconds, "step_seconds": step_seconds}
        return _result(_job("label:label_segments", corpus, out, options, store=store, **more), out)
    return _result(_job("label:label", corpus, out, options, store=store, **more), out)


def evaluate(
    model: "Location | Recognizer",
    corpus: Any,
    *,
    out: Location,
    against: "Location | Recognizer | None" = None,
    store: Location | None = None,
    labels: Sequence[str] | None = None,
    unsure_below: float | None = None,
    **options: Unpack[Options],
) -> JobResult:
    """Scores a model on labelled clips and writes a report. `against` is one to compare it with."""
    _refuse_recipe(options)
    models = {
        "model": _choice(model, labels, unsure_below),
        "against": against and _choice(against, None, None),
    }
    return _result(_job("evaluate:evaluate", corpus, out, options, store=store, **models), out)


def index(
    corpus: Any, *, out: Location, store: Location | None = None, **options: Unpack[Options]
) -> JobResult:
    """Embeds an archive for `search`. By default it has the `quick` preset's features."""
    if not (options.get("preset") or options.get("config")):
        options["preset"] = "quick"
    return _result(_job("index:index", corpus, out, options, store=store), out)


def search(
    out: Location,
    clip: Location | None = None,
    *,
    text: str | None = None,
    by: str | None = None,
    start_seconds: float | None = None,
    end_seconds: float | None = None,
    top: int = 10,
    html: Location | None = None,
    overwrite: bool = False,
) -> list["Hit"]:
    """`Index.search`, which also writes a page of hits that play."""
    page = _target(html, clip or out, overwrite, ".html", ".htm") if html else None
    from dancerec.inference.search import Index

    stretch = {"start_seconds": start_seconds, "end_seconds": end_seconds}
    hits = Index.load(out).search(clip, text=text, by=by, top=top, **stretch)
    if page:
        from dancerec.evaluation.report.player import hits_page

        signed.write_signed(
            page, hits_page(hits, text or f"Like {os.path.basename(clip or '')}", page)
        )
    return hits


def export(table: Location, *, to: str, out: Location, videos: Location | None = None) -> list[str]:
    """Writes stretches for `elan` or `label-studio`. Returns the files, which are then a corpus."""
    from dancerec.pipeline.export import export

    settings = resolve_settings(videos=videos).corpus
    return export(_absolute(table), to=to, out=_absolute(out), settings=settings)


def load_features(out: Location, name: str) -> "DataFrame":
    """A row for each clip that has the feature: `path`, `start`, `end`, and a column per array."""
    from dancerec.pipeline.stored_features import load_features

    return load_features(_absolute(out), name)


def dancers(
    model: "Recognizer", video: Location, *, html: Location | None = None, overwrite: bool = False
) -> list["DancerPrediction"]:
    """`Recognizer.predict_dancers`, which also writes a page of what weighed most."""
    page = _target(html, video, overwrite, ".html", ".htm") if html else None
    answers = model.predict_dancers(video, explain=bool(page))
    if page:
        from dancerec.evaluation.report.player import dancers_page

        signed.write_signed(page, dancers_page(answers, _absolute(video), page))
    return answers


def words_table(
    corpus: Any, *, out: Location, store: Location | None = None, **options: Unpack[Options]
) -> list[dict[str, Any]]:
    """Table 2 of the Graph-of-Words paper: a row for each encoding, with its own best C."""
    return _job("words_table:words_table", corpus, out, options, store=store)


def check(corpus: Any, *, open_media: bool = True, **options: Unpack[Options]) -> "CorpusCheck":
    """What `train` would see of a corpus."""
    from dancerec.pipeline.check import check

    return check(_corpus(corpus), resolve_settings(**options), open_media=open_media)


def report(out: Location, *, config: Location | None = None) -> str:
    """Writes a run's page again, with any `families` of `config`. Returns its location."""
    from dancerec.pipeline.report import report

    return report(_absolute(out), resolve_settings(config=config).families if config else None)


def timeline(
    model: "Location | Recognizer",
    video: Location,
    *,
    vtt: Location | None = None,
    html: Location | None = None,
    overwrite: bool = False,
    labels: Sequence[str] | None = None,
    unsure_below: float | None = None,
    window_seconds: float | None = None,
    step_seconds: float | None = None,
    dancers: bool = False,
    device: str | None = None,
    on_segment: Callable[["Segment"], object] = lambda segment: None,
) -> list["Segment"]:
    """`Recognizer.timeline`, which also writes subtitles and a page that plays the video."""
    subtitles = _target(vtt, video, overwrite, ".vtt") if vtt else None
    page = _target(html, video, overwrite, ".html", ".htm") if html else None
    from dancerec.evaluation.report import player
    from dancerec.inference.recognizer import Recognizer

    if not isinstance(model, Recognizer) or labels is not None or unsure_below is not None:
        name, labels, unsure_below = _choice(model, labels, unsure_below)
        model = Recognizer.load(name, labels=labels, unsure_below=unsure_below, device=device)
    seconds, segments = model.duration(video), []
    with Progress("Watching", round(seconds), "seconds") as progress:
        windows = {"window_seconds": window_seconds, "step_seconds": step_seconds}
        for segment in (
            model.timeline_of_dancers(video, **windows)
            if dancers
            else model.timeline(video, **windows, on_progress=lambda at: progress.reach(round(at)))
        ):
            segments.append(segment)
            on_segment(segment)
    if subtitles:
        signed.write_signed(subtitles, player.subtitles(segments))
    if page:
        signed.write_signed(page, player.player(segments, seconds, _absolute(video), page))
    return segments


def preview(
    video: Location,
    *,
    out: Location,
    start_seconds: float | None = None,
    model: "Location | Recognizer | None" = None,
    overwrite: bool = False,
    **options: Unpack[Options],
) -> None:
    """Draws what a model sees of a clip, into a picture or an .mp4. A `model` names each dancer."""
    target = _target(out, video, overwrite, ".png", ".jpg", ".jpeg", ".mp4")
    settings, suffix = resolve_settings(**options), os.path.splitext(target)[1].lower()
    from dancerec.evaluation.preview import render
    from dancerec.inference.recognizer import Recognizer

    model = Recognizer.load(model) if isinstance(model, str | os.PathLike) else model

    signed.write_signed(target, render(os.fspath(video), start_seconds, settings, suffix, model))


def download_weights(**options: Unpack[Options]) -> list[str]:
    """Fetches all that these settings need, for a machine that goes offline. Returns the paths."""
    settings = resolve_settings(**options)
    from dancerec.streams import training_weights

    return [str(weights.fetch()) for weights in training_weights(settings)]


def demo_corpus(folder: Location) -> str:
    """Draws a small synthetic corpus. Returns the location of its table."""
    from dancerec.pipeline.demo import generate

    return generate(_absolute(folder))


def resolve_settings(**options: Unpack[Options]) -> Settings:
    if unknown := options.keys() - Options.__annotations__.keys():
        raise TypeError(
            f"There is no option {min(unknown)!r}. {suggest(min(unknown), Options.__annotations__)}"
        )
    config = options.get("config")
    job_file = os.fspath(config) if config else None
    return load_settings(preset=options.get("preset"), job_file=job_file, options=_changes(options))


def _changes(options: Options) -> dict[str, Any]:
    given, videos = options.get("settings") or {}, options.get("videos")
    layers = [given] if isinstance(given, Mapping) else list(map(parse_assignment, given))
    named = {
        "streams": options.get("streams"),
        "cross_validate": options.get("cross_validate"),
        "corpus.videos": videos and os.fspath(videos),
        "corpus.classes": options.get("classes"),
    }
    changes = {key: value for layer in layers for key, value in flatten(layer)}
    return changes | {key: value for key, value in named.items() if value is not None}


def _refuse_recipe(options: Options) -> None:
    for key in [*_changes(options), *["preset"] * bool(options.get("preset"))]:
        if not key.startswith(("corpus.", "resources.")):
            raise UsageError(f"The model decides {key}. Set only corpus.* and resources.*.")


def _choice(
    model: "Location | Recognizer", labels: Sequence[str] | None, unsure_below: float | None
) -> "ModelChoice":
    """What the call gives wins over what a `Recognizer` was loaded with."""
    own = (os.fspath(model), None, None) if isinstance(model, str | os.PathLike) else model.choice
    return (
        own[0],
        own[1] if labels is None else labels,
        own[2] if unsure_below is None else unsure_below,
    )


def _job(function: str, corpus: Any, out: Location, options: Options, **more: Any) -> Any:
    if more.get("store"):
        more["store"] = _absolute(more["store"])
    arguments = {"corpus": _corpus(corpus), "out": _absolute(out), **more}
    return call_in_driver(
        f"dancerec.pipeline.{function}", settings=resolve_settings(**options), **arguments
    )


def _result(figures: dict[str, Any], out: Location) -> JobResult:
    folder = figures.pop("folder", _absolute(out))
    return JobResult(json.loads(json.dumps(figures)), folder)


def _corpus(corpus: Any) -> Any:
    if isinstance(corpus, list | tuple) and corpus:
        return list(map(_corpus, corpus))
    if isinstance(corpus, str | os.PathLike):
        return os.fspath(corpus)
    frame = corpus.to_pandas(integer_object_nulls=True) if hasattr(corpus, "schema") else corpus
    if not hasattr(frame, "to_csv"):
        kind = type(corpus).__name__
        raise UsageError(f"A corpus is a path, a DataFrame or an Arrow table, not a {kind}.")
    return Page(os.path.abspath("table"), "The table", "table", frame.to_csv(index=False))


def _absolute(location: Location) -> str:
    return storage.absolute(os.fspath(location))


def _target(location: Location, video: Location, overwrite: bool, *suffixes: str) -> str:
    target, source = _absolute(location), _absolute(video)
    if not target.lower().endswith(suffixes):
        raise UsageError(f"{location} must end in {' or '.join(suffixes)}.")
    both_here = os.path.exists(target) and os.path.exists(source)
    if target == source or (both_here and os.path.samefile(target, source)):
        raise UsageError(f"{location} is the video itself. Choose another name.")
    if not (overwrite or signed.is_replaceable(target)):
        raise DancerecError(
            f"{location} was not written by dancerec, or has been changed since. Choose another "
            "name, or add --overwrite."
        )
    return target
