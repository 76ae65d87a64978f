"""`label`: a model's answer for each clip of a corpus, or each recording's timeline."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np

from dancerec.config.settings import Settings, WindowSettings
from dancerec.corpus.manifest import Manifest
from dancerec.corpus.reader import Corpus
from dancerec.distributed.step import Stats
from dancerec.features.base import Arrays
from dancerec.features.store import StoredClips
from dancerec.inference.answers import DOUBT, Answer, is_long
from dancerec.inference.model import Model, Predictor
from dancerec.inference.predictions import Predictions, TopK, all_probabilities
from dancerec.inference.recognizer import ModelChoice, open_predictor
from dancerec.inference.suggestions import suggest
from dancerec.inference.timeline import Segment, find_segments, sliding
from dancerec.media.source import Contents
from dancerec.media.windows import cut, shared_pieces
from dancerec.pipeline import pilot, results
from dancerec.pipeline.job import Job, aside, open_out, read_manifest, refuse_training_results
from dancerec.streams import weights_for
from dancerec.streams.base import RESULT
from dancerec.utils.progress import Stopwatch

_SUGGESTED_AMONG = 50_000  # windows, evenly spread


def label(
    model: ModelChoice,
    corpus: Corpus,
    *,
    out: str,
    store: str | None = None,
    settings: Settings,
    sample: int | None = None,
) -> dict[str, Any]:
    clock, predictor = Stopwatch(), open_predictor(*model)
    settings = settings_for(predictor, settings)
    manifest = read_manifest(corpus, settings, is_archive=True)
    with start([predictor], manifest, corpus, out, store, settings, sample) as (job, prefix):
        whole = job.clips_of(manifest)
        manifest, predictions, stats = predict(job, whole, TopK(predictor), bool(store), sample)
        figures: dict[str, Any] = {"clips": results.counts(manifest)}
        if sample:
            figures["pilot"] = job.project(whole, manifest, stats)
        files = results.prediction_files(predictions)
        files["to-label.csv"] = results.to_label_csv(suggest(predictions))
        return job.finish(manifest, figures | {"seconds": clock.read()}, files, prefix)


def label_segments(
    model: ModelChoice,
    corpus: Corpus,
    *,
    out: str,
    store: str | None = None,
    settings: Settings,
    window_seconds: float | None = None,
    step_seconds: float | None = None,
    sample: int | None = None,
) -> dict[str, Any]:
    clock, predictor = Stopwatch(), open_predictor(*model)
    top = TopK(predictor, of_windows=True)
    windows = sliding(predictor, window_seconds, step_seconds)
    settings = settings_for(predictor, settings)
    whole, store = read_manifest(corpus, settings, is_archive=True), store or f"{out}/features"
    with start([predictor], whole, corpus, out, store, settings, sample) as (job, prefix):
        manifest, measured = job.measure(
            job.keyed(pilot.choose(whole, (), sample, settings.seed) if sample else whole)
        )
        spans = {
            k: cut(one, *one.stretch(manifest.sources[k]), windows) for k, one in measured.items()
        }
        edges = {key: shared_pieces(one.seconds, windows.length) for key, one in measured.items()}
        manifest = replace(manifest.cut(spans, ["shared", windows.recipe()]), piece_edges=edges)
        manifest, stored, stats = job.extract(manifest, predictor.features, top, title="Labelling")
        manifest = manifest.without_gaps(stats.failures)
        figures: dict[str, Any] = {"clips": results.counts(recordings := manifest.by_recording())}
        if sample:
            figures["pilot"] = job.project(whole, recordings, stats, is_cut=True)
        files = results.segment_files(
            _segments(predictor, windows, manifest.usable, measured, spans, stored)
        )
        some = manifest.usable.take(np.arange(0, len(stored), len(stored) // _SUGGESTED_AMONG + 1))
        answers = Predictions.of(some, stored.of(some.keys).load_by_key(RESULT), top)
        files["to-label.csv"] = results.to_label_csv(suggest(answers))
        return job.finish(manifest, figures | {"seconds": clock.read()}, files, prefix)


def predict(
    job: Job, clips: Manifest, top: TopK, keeps_features: bool, sample: int | None = None
) -> tuple[Manifest, Predictions, Stats]:
    """As `Recognizer.predict` answers."""
    manifest, found, stats = _answer(job, clips, top, keeps_features, sample)
    manifest, predictions = job.predictions(manifest, found, top)
    if long := _long_clips(predictions, found):
        top = TopK(top.predictor, top.methods, of_windows=True)
        windows = job.sample_windows(long, top.predictor.clip_seconds)
        windows, found, _ = _answer(job, windows, top, keeps_features)
        if found:
            predictions = predictions.updated(
                job.predictions(windows, found, top)[1].by_recording()
            )
    return manifest, predictions, stats


def settings_for(predictor: Predictor, given: Settings) -> Settings:
    """The model decides all but the corpus and the resources."""
    own = given.model_dump(include={"corpus", "resources"}, exclude_none=True)
    return predictor.settings.changed(own).changed({"corpus.published_images": False})


@contextmanager
def start(
    predictors: Sequence[Predictor],
    manifest: Manifest,
    corpus: Corpus,
    out: str,
    store: str | None,
    settings: Settings,
    sample: int | None = None,
) -> Iterator[tuple[Job, str]]:
    """The job, and what the names of its files start with."""
    weights = weights_for((f for one in predictors for f in one.features.values()), manifest)
    models = (one for one in predictors if isinstance(one, Model))
    inputs = [next(filter(None, model.ensemble.members.values()))[0] for model in models]
    with open_out(out, corpus) as folder:
        refuse_training_results(folder)
        prefix = aside(folder, "pilot") if sample else ""
        folder.require_replaceable(f"{prefix}metrics.json")
        with Job.start(manifest, settings, folder, store, weights, inputs) as job:
            yield job, prefix


def _answer(
    job: Job, clips: Manifest, top: TopK, keeps_features: bool, sample: int | None = None
) -> tuple[Manifest, dict[str, Arrays], Stats]:
    features, title = top.predictor.features, "Extracting" if keeps_features else "Labelling"
    clips, stored, stats = job.extract(
        clips, features, None if keeps_features else top, sample, keeps_stills=True, title=title
    )
    if keeps_features:
        stored = job.cluster.transform("Labelling", top, stored)
    return clips, stored.load_by_key(RESULT), stats


def _long_clips(predictions: Predictions, found: Mapping[str, Arrays]) -> Manifest:
    """Found by their features, since opening every file first would cost a pass over them all."""
    clips, clip_seconds = predictions.clips, predictions.predictor.clip_seconds
    # They may be of only a part of the clip, but then of its middle.
    lengths = (found[row.key]["span"].sum() - 2 * (row.start or 0) for row in clips)
    is_cut = clips.has_windows
    return clips.where(np.array([is_long(n, clip_seconds) and not is_cut for n in lengths], bool))


def _segments(
    predictor: Predictor,
    windows: WindowSettings,
    clips: Manifest,
    measured: Mapping[str, Contents],
    spans: Mapping[str, np.ndarray],
    stored: StoredClips,
) -> Iterator[tuple[str, Segment]]:
    """`stored` has the result of each of `clips`. Only one recording's are in memory at a time."""
    results = filter(None, (clip[RESULT] for clip in stored))
    for _, own in groupby(zip(clips, results, strict=True), lambda pair: pair[0].row):
        found = {row.start: (row, one) for row, one in own}
        row, classes = next(iter(found.values()))[0], len(predictor.classes)
        key = str(row.recording)
        tops = (found[at][1] if at in found else None for at in spans[key][:, 0].tolist())
        answers = (
            Answer(all_probabilities(t["top"][0], classes), t[DOUBT][0]) if t else None
            for t in tops
        )
        stretch = measured[key].stretch(clips.sources[key])
        for segment in find_segments(predictor, windows, spans[key], stretch, answers):
            yield row.path, segment
