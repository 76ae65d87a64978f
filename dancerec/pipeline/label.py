"""`label`: a model's answer for each clip of a corpus, or each recording's timeline."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa

from dancerec.config.settings import Settings, WindowSettings
from dancerec.corpus.manifest import Manifest
from dancerec.corpus.reader import Corpus
from dancerec.distributed.map import Stats
from dancerec.errors import DancerecError
from dancerec.features.base import Arrays
from dancerec.features.store import StoredClips
from dancerec.inference.answers import DOUBT, Answer, is_long
from dancerec.inference.model import Model, Predictor
from dancerec.inference.predictions import Predictions, TopK, all_probabilities
from dancerec.inference.recognizer import ModelChoice, open_predictor
from dancerec.inference.timeline import Segment, find_segments, sliding
from dancerec.pipeline import pilot, results
from dancerec.pipeline.job import Job, aside, open_out, read_manifest
from dancerec.pipeline.output_folder import MODEL
from dancerec.streams import weights_for
from dancerec.streams.base import RESULT
from dancerec.utils.progress import Stopwatch

_WINDOWS_AT_ONCE = 50_000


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
    top = TopK(predictor)
    with _start(predictor, corpus, out, store, settings, sample) as (job, whole, prefix):
        whole = job.clips_of(whole)
        manifest, found, stats = _answer(job, whole, top, keeps_features=bool(store), sample=sample)
        manifest, predictions = job.predictions(manifest, found, top)
        if long := _long_clips(predictions, found):
            predictions = _by_windows(job, predictions, long, keeps_features=bool(store))
        figures: dict[str, Any] = {"clips": results.counts(manifest)}
        if sample:
            figures["pilot"] = pilot.project(stats, len(whole.usable), job.cluster.capacity)
        files = results.prediction_files(predictions)
        return job.finish(manifest, figures | {"seconds": clock.read()}, files, prefix)


def label_segments(
    model: ModelChoice,
    corpus: Corpus,
    *,
    out: str,
    settings: Settings,
    window_seconds: float | None = None,
    step_seconds: float | None = None,
    sample: int | None = None,
) -> dict[str, Any]:
    clock, predictor = Stopwatch(), open_predictor(*model)
    top = TopK(predictor, of_windows=True)
    windows = sliding(predictor, window_seconds, step_seconds)
    with _start(predictor, corpus, out, None, settings, sample) as (job, whole, prefix):
        manifest = pilot.choose(whole, (), sample, settings.seed) if sample else whole
        manifest, cuts = job.cut(job.revised(manifest), windows, "timeline-windows")
        manifest, stored, stats = job.extract(manifest, predictor.features, top)
        manifest = _without_silent_windows(manifest, stats)
        segments = _segments(predictor, windows, manifest.usable, cuts, stored)
        figures: dict[str, Any] = {"clips": results.counts(_by_recording(manifest))}
        if sample:
            per_clip, capacity = len(manifest.usable) / len(cuts), job.cluster.capacity
            figures["pilot"] = pilot.project(stats, len(whole.usable), capacity, per_clip)
        files = results.segment_files(segments)
        return job.finish(manifest, figures | {"seconds": clock.read()}, files, prefix)


def _answer(
    job: Job, clips: Manifest, top: TopK, *, keeps_features: bool, sample: int | None = None
) -> tuple[Manifest, dict[str, Arrays], Stats]:
    features = top.predictor.features
    clips, stored, stats = job.extract(
        clips, features, None if keeps_features else top, sample, keeps_stills=True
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


def _by_windows(
    job: Job, predictions: Predictions, long: Manifest, *, keeps_features: bool
) -> Predictions:
    """With the `long` clips answered as `predict` answers them."""
    top = TopK(predictions.predictor, of_windows=True)
    windows = job.sample_windows(long, top.predictor.clip_seconds)
    windows, found, _ = _answer(job, windows, top, keeps_features=keeps_features)
    _, answers = job.predictions(windows, found, top)
    return predictions.updated(answers.by_recording()) if found else predictions


@contextmanager
def _start(
    predictor: Predictor,
    corpus: Corpus,
    out: str,
    store: str | None,
    settings: Settings,
    sample: int | None,
) -> Iterator[tuple[Job, Manifest, str]]:
    """The job, the corpus's manifest, and what the names of its files start with."""
    # The model decides the rest.
    own = settings.model_dump(include={"corpus", "resources"}, exclude_none=True)
    settings = predictor.settings.changed(own).changed({"corpus.published_images": False})
    manifest = read_manifest(corpus, settings)
    weights = weights_for(predictor.features.values(), manifest)
    members = predictor.ensemble.members.values() if isinstance(predictor, Model) else ()
    with open_out(out, corpus) as folder:
        if folder.has(MODEL):
            raise DancerecError(f"{out} holds a training run's results. Choose another --out.")
        prefix = aside(folder, "pilot") if sample else ""
        folder.require_replaceable(f"{prefix}metrics.json")
        inputs = [files[0] for files in members][:1]
        with Job.start(manifest, settings, folder, store, weights, inputs) as job:
            yield job, manifest, prefix


def _without_silent_windows(manifest: Manifest, stats: Stats) -> Manifest:
    """A window without the model's input is a gap. It is a failure only if all its recording is."""
    is_damaged = np.array([key in stats.failures for key in manifest.keys])
    has_answers = np.isin(manifest["row"], manifest["row"][manifest.is_usable])
    is_first = np.diff(manifest["row"], prepend=-1) > 0
    return manifest.where(manifest.is_usable | is_damaged | (~has_answers & is_first))


def _by_recording(manifest: Manifest) -> Manifest:
    """One row for each recording that has answers, and every failure."""
    usable = manifest.usable
    recordings = usable.recordings()[0] if len(usable) else usable
    failed = manifest.where(~manifest.is_usable)
    return replace(manifest, table=pa.concat_tables([recordings.table, failed.table]))


def _segments(
    predictor: Predictor,
    windows: WindowSettings,
    clips: Manifest,
    cuts: Mapping[str, Arrays],
    stored: StoredClips,
) -> Iterator[tuple[str, Segment]]:
    """`stored` has the result of each of `clips`. Only a part of them is in memory at a time."""
    positions = np.arange(len(stored))
    parts = np.array_split(positions, len(positions) // _WINDOWS_AT_ONCE + 1)
    tops = (one for part in parts for one in filter(None, stored.take(part).load_all(RESULT)))
    for _, own in groupby(zip(clips, tops, strict=True), lambda pair: pair[0].row):
        answers = {
            row.start: (row, Answer(all_probabilities(one["top"][0]), one[DOUBT][0]))
            for row, one in own
        }
        row = next(iter(answers.values()))[0]
        spans, stretch = (cuts[str(row.recording)][name] for name in ("seconds", "stretch"))
        rows = (answers[start][1] if start in answers else None for start in spans[:, 0].tolist())
        for segment in find_segments(predictor, windows, spans, stretch.tolist(), rows):
            yield row.path, segment
