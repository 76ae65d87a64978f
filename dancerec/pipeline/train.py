"""`run`: a labelled corpus -> a model, its figures and its report."""

import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from dancerec.config.settings import Settings
from dancerec.corpus import related
from dancerec.corpus.manifest import Manifest
from dancerec.corpus.reader import Corpus
from dancerec.corpus.splits import EarlierSplits, assign_splits, cross_validated_if_small
from dancerec.evaluation.figures import score_test_clips, seen_before
from dancerec.evaluation.report import render_report
from dancerec.evaluation.report.data import report_data
from dancerec.evaluation.report.thumbnail import thumbnail
from dancerec.features.base import Arrays
from dancerec.features.store import StoredClips
from dancerec.inference.model import Model
from dancerec.inference.predictions import FusedTopK, Predictions, methods_of
from dancerec.pipeline import results
from dancerec.pipeline.earlier_run import earlier_splits
from dancerec.pipeline.job import (
    Job,
    open_out,
    read_manifest,
    require_usable,
    with_published_images,
)
from dancerec.pipeline.output_folder import OutputFolder
from dancerec.streams import features_for, make_streams, stream_of, training_weights
from dancerec.streams.base import RESULT
from dancerec.training.fit import FittedStreams, Fitter
from dancerec.training.folds import classes_of, training_sets
from dancerec.utils.progress import Stopwatch

log = logging.getLogger(__name__)

_SHOWN_GROUPS = 200


def train(
    corpus: Corpus,
    *,
    out: str,
    store: str | None = None,
    settings: Settings,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Returns what it writes to OUT/metrics.json."""
    clock = Stopwatch()
    listed, settings = read_labelled(corpus, settings)
    with open_out(out, corpus) as folder:
        earlier = earlier_splits(folder, listed, settings, overwrite=overwrite)
        settings, remarks = (
            (settings, []) if earlier else cross_validated_if_small(listed, settings)
        )
        with start_training(listed, settings, folder, store) as job:
            with clock("extract"):
                manifest, stored, caveats = extract_and_split(job, listed, earlier, remarks)
            fitter = Fitter(settings, classes_of(manifest), folder.path("work/fits"), job.cluster)
            with clock("train"):
                fitted = fitter.fit_streams(training_sets(manifest, stored, settings))
            with clock("score"):
                _score_folds(job, fitted[:-1], stored.of(manifest.where(manifest.folds >= 0).keys))
            with clock("search"):
                models, search = _fuse(fitter, fitted)
            with clock("score"):
                manifest, predictions = _predict(job, models, manifest, stored)
            scores = score_test_clips(models[-1], predictions)
            with clock("report"):
                shown = _report_data(job, models, predictions) | {"tried": search.pop("tried")}
            figures = {"clips": results.counts(manifest), **scores, "search": search}
            figures |= {"model": models[-1].fusion.method, "published": settings.published}
            figures["caveats"] = caveats + seen_before(manifest, models[-1].settings)
            figures["seconds"] = clock.read()
            folder.commit(_files(job, models[-1], listed, manifest, predictions, figures, shown))
    return figures


def read_labelled(corpus: Corpus, settings: Settings) -> tuple[Manifest, Settings]:
    """Refuses a corpus that cannot be trained on, before any work is done."""
    make_streams(settings)
    manifest = read_manifest(corpus, settings)
    require_usable(manifest, most=True)
    assign_splits(manifest, settings)
    return manifest, with_published_images(settings, manifest)


def start_training(
    manifest: Manifest, settings: Settings, folder: OutputFolder, store: str | None
) -> AbstractContextManager[Job]:
    store = store or folder.path("features")
    return Job.start(manifest, settings, folder, store, training_weights(settings, manifest))


def extract_and_split(
    job: Job, manifest: Manifest, earlier: EarlierSplits, remarks: Sequence[str] = ()
) -> tuple[Manifest, StoredClips, list[str]]:
    """Splits come last, since only extraction finds the broken files. Also gives any caveats."""
    manifest, stored, _ = job.extract(job.clips_of(manifest), features_for(job.settings))
    require_usable(manifest, most=True, folder=job.folder)
    manifest, caveats = job.group(manifest)
    manifest, on_splits = assign_splits(manifest, job.settings, earlier)
    if joined := related.summary(manifest):
        clips = sum(len(group["paths"]) for group in joined)
        log.info(
            "%s related clips are kept in %s groups: see groups.csv",
            f"{clips:,}",
            f"{len(joined):,}",
        )
    for remark in [*remarks, *on_splits]:
        log.info(remark)
    return manifest, stored, caveats


def _score_folds(job: Job, folds: Sequence[FittedStreams], clips: StoredClips) -> None:
    """At one go for each fold, where its fusion and its test would each start workers."""
    for number, fold in enumerate(folds, 1):
        job.cluster.transform(f"Scoring for fold {number}", fold.ensemble, clips)


def _fuse(fitter: Fitter, fitted: Sequence[FittedStreams]) -> tuple[list[Model], dict[str, Any]]:
    """A model for each fold and then the one to save, with the summary of that one's search."""
    models, typical = [], fitter.typical_clip(fitted[-1].train)
    for one in fitted:
        fusion, search = fitter.fit_fusion(one, is_final=one is fitted[-1])
        streams = dict.fromkeys(map(stream_of, one.ensemble.streams))
        settings = fitter.settings.changed({"streams": list(streams)})
        models.append(Model(settings, fitter.classes, one.ensemble, fusion, *typical))
    return models, search


def _predict(
    job: Job, models: Sequence[Model], manifest: Manifest, stored: StoredClips
) -> tuple[Manifest, Predictions]:
    """Each clip by its own fold's model or, if it has no fold, by the last."""
    usable = manifest.usable
    found: dict[str, Arrays] = {}
    for fold in np.unique(usable.folds):
        top = FusedTopK(models[fold], methods_of(models[-1].settings.streams))
        clips = stored.of(usable.where(usable.folds == fold).keys)
        scores = job.cluster.transform("Scoring", models[fold].ensemble, clips)
        found |= job.cluster.transform("Fusing", top, scores).load_by_key(RESULT)
    return job.predictions(manifest, found, top)


def _report_data(job: Job, models: Sequence[Model], predictions: Predictions) -> dict[str, Any]:
    def scores_of(model: Model, keys: Sequence[str]) -> list[Arrays | None]:
        return StoredClips.find(keys, job.cluster.tables({}, model.ensemble)).load_all(RESULT)

    def thumbnails_of(clips: Manifest) -> list[Arrays | None]:
        sources = {row.key: clips.source(row) for row in clips}
        table = job.cluster.work.table("thumbnail", [1])
        found, _ = job.cluster.probe("Drawing thumbnails", thumbnail, sources, table)
        return [found.get(key) for key in clips.keys]

    test = predictions.where(predictions.clips.is_tested)
    return report_data(models, test, scores_of, thumbnails_of)


def _files(
    job: Job,
    model: Model,
    listed: Manifest,
    manifest: Manifest,
    predictions: Predictions,
    figures: dict[str, Any],
    shown: dict[str, Any],
) -> Iterator[tuple[str, bytes | None]]:
    shown |= {"related": related.summary(manifest)[:_SHOWN_GROUPS]}
    files = {
        "report.json": json.dumps(shown).encode(),
        "groups.csv": results.groups_csv(manifest, listed),
    }
    files |= results.record_files(manifest, job.settings, figures)
    page = render_report(job.folder.location.rpartition("/")[2], files, job.settings.families)
    yield from ((f"model/{name}", data) for name, data in model.files())
    yield from results.prediction_files(predictions).items()
    yield from ({"report.html": page} | files).items()  # metrics.json comes last
