"""`run`: a labelled corpus -> a model, its figures and its report."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dancerec.config.settings import Settings
from dancerec.corpus import related
from dancerec.corpus.manifest import Manifest
from dancerec.corpus.reader import Corpus
from dancerec.corpus.splits import (
    EarlierSplits,
    assign_splits,
    cross_validated_if_small,
    untested_classes,
    untested_remark,
)
from dancerec.evaluation.figures import score_test_clips, seen_before
from dancerec.evaluation.report.data import advice_data, curves, fused_vectors, report_data
from dancerec.features.base import Arrays
from dancerec.features.store import StoredClips
from dancerec.inference.model import Model, digest_numbers
from dancerec.inference.predictions import FusedTopK, Predictions, methods_of
from dancerec.inference.suggestions import Advice, suggest, suspects
from dancerec.pipeline import pilot, results
from dancerec.pipeline.earlier_run import earlier_splits
from dancerec.pipeline.job import (
    Job,
    aside,
    open_out,
    read_manifest,
    require_usable,
    with_published_images,
)
from dancerec.pipeline.output_folder import OutputFolder
from dancerec.streams import features_for, make_streams, stream_of, training_weights
from dancerec.streams.base import RESULT
from dancerec.streams.ensemble import Ensemble
from dancerec.training.fit import FittedFusion, FittedStreams, Fitter
from dancerec.training.folds import classes_of, training_sets
from dancerec.training.recipe import with_batches_for
from dancerec.utils.progress import Stopwatch

log = logging.getLogger(__name__)


def train(
    corpus: Corpus,
    *,
    out: str,
    store: str | None = None,
    settings: Settings,
    overwrite: bool = False,
    sample: int | None = None,
) -> dict[str, Any]:
    """Returns what it writes to OUT/metrics.json."""
    clock = Stopwatch()
    listed, settings = read_labelled(corpus, settings)
    with open_out(out, corpus) as folder:
        earlier = {} if sample else earlier_splits(folder, listed, settings, overwrite=overwrite)
        settings, remarks = (
            (settings, []) if earlier else cross_validated_if_small(listed, settings)
        )
        with start_training(listed, settings, folder, store) as job:
            clips = job.clips_of(listed)
            job = replace(job, settings=with_batches_for(clips.is_labelled.sum(), settings))
            if sample:
                return _pilot(job, clips, sample, clock)
            with clock("extract"):
                manifest, stored, caveats = extract_and_split(job, clips, earlier, remarks)
            fitter = Fitter(
                job.settings, classes_of(manifest), folder.path("work/fits"), job.cluster
            )
            with clock("train"):
                fitted = fitter.fit_streams(training_sets(manifest, stored, settings))
            with clock("score"):
                scored = fitter.score(fitted, stored)
            with clock("search"):
                fusions = [
                    fitter.fit_fusion(one, scored, is_final=one is fitted[-1]) for one in fitted
                ]
            models = _models(fitter, fitted, fusions, manifest)
            untested = untested_classes(manifest, settings)
            with clock("score"):
                manifest, predictions = _predict(job, models, manifest, scored, untested)
            with clock("report"):
                advice = _advice(predictions, fusions[-1], untested)
                shown = _report_data(job, models, predictions, scored, advice) | {
                    "tried": fusions[-1].search.pop("tried")
                }
            model = models[-1]
            figures = {"clips": results.counts(manifest), **score_test_clips(predictions)}
            figures |= {"search": fusions[-1].search, "model": model.fusion.method}
            figures |= {
                "spare": model.ensemble.spare,
                "untested": untested,
                "published": settings.published,
            }
            figures["caveats"] = caveats + seen_before(manifest, model.settings)
            figures["caveats"] += [f"{untested_remark(untested, settings)}."] if untested else []
            figures["seconds"] = clock.read()
            folder.commit(_files(job, model, listed, manifest, predictions, figures, shown, advice))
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
    manifest, stored, _ = job.extract(manifest, features_for(job.settings))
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


def _pilot(job: Job, whole: Manifest, sample: int, clock: Stopwatch) -> dict[str, Any]:
    prefix = aside(job.folder, "pilot")
    job.folder.require_replaceable(f"{prefix}metrics.json")
    manifest, stored, stats = job.extract(whole, features_for(job.settings), sample=sample)
    labels = whole["label"][whole.is_labelled]
    hours = pilot.project_training(job.settings, stored, len(labels), len(set(labels)), job.cluster)
    training = {"hours": hours, "worker": "GPU" if job.cluster.capacity.uses_gpus else "node"}
    figures = {"clips": results.counts(manifest), "pilot": job.project(whole, manifest, stats)}
    return job.finish(
        manifest, figures | {"training": training, "seconds": clock.read()}, {}, prefix
    )


def _models(
    fitter: Fitter,
    fitted: Sequence[FittedStreams],
    fusions: Sequence[FittedFusion],
    manifest: Manifest,
) -> list[Model]:
    """One for each fold, and then the one to save."""
    models, typical = [], fitter.typical_clip(fitted[-1].train)
    is_learnt = manifest.is_labelled & np.isin(manifest["split"], ["train", "val"])
    trained_on = np.unique(digest_numbers(manifest["digest"][is_learnt]))
    # With too few groups for a test, the folds share scenes, and would favour the look.
    may_skip = manifest.is_held_out.any()
    for (_, own, _), (fusion, spare, *_) in zip(fitted, fusions, strict=True):
        changes = {"streams": list(dict.fromkeys(map(stream_of, own.streams)))}
        settings = fitter.settings.changed(
            changes | {"vision.from_tracks": fitter.settings.vision_uses_tracks}
        )
        ensemble = Ensemble(own.streams, own.members, own.classes, spare if may_skip else {})
        models.append(Model(settings, fitter.classes, ensemble, fusion, *typical, trained_on))
    return models


def _predict(
    job: Job,
    models: Sequence[Model],
    manifest: Manifest,
    scored: StoredClips,
    untested: Sequence[str],
) -> tuple[Manifest, Predictions]:
    """Each clip by its own fold's model or, if it has no fold or is untested, by the last."""
    is_untested = pc.is_in(manifest.table["label"], pa.array(untested, pa.string()))
    manifest = manifest.with_columns(fold=pc.if_else(is_untested, None, manifest.table["fold"]))
    usable = manifest.usable
    found: dict[str, Arrays] = {}
    for fold in np.unique(usable.folds):
        top = FusedTopK(models[fold], methods_of(models[-1].settings.streams))
        clips = scored.of(usable.where(usable.folds == fold).keys)
        found |= job.cluster.transform("Fusing", top, clips).load_by_key(RESULT)
    return job.predictions(manifest, found, top)


def _advice(predictions: Predictions, fusion: FittedFusion, untested: Sequence[str]) -> Advice:
    clips = predictions.clips
    learnt = clips.where(clips.is_labelled & np.isin(clips["split"], ["train", "val"]))
    places = pc.index_in(learnt.table["key"], pa.array(fusion.keys)).fill_null(-1).to_numpy()
    is_judged = (places >= 0) & ~np.isin(learnt["label"], np.array(untested, object))
    held_out, classes = fusion.held_out[places[is_judged]], predictions.predictor.classes
    to_label = suggest(predictions.where(~clips.is_labelled))
    return Advice(to_label, suspects(learnt.where(is_judged), held_out, classes))


def _report_data(
    job: Job, models: Sequence[Model], predictions: Predictions, scored: StoredClips, advice: Advice
) -> dict[str, Any]:
    def vectors_of(test: Predictions) -> np.ndarray:
        return fused_vectors(models, test.clips.folds, scored.of(test.clips.keys).load_all(RESULT))

    test = predictions.where(predictions.clips.is_tested)
    shown = report_data(test, vectors_of, job.thumbnails) | {"curves": curves(models[-1])}
    return shown | advice_data(advice, predictions.clips, job.thumbnails)


def _files(
    job: Job,
    model: Model,
    listed: Manifest,
    manifest: Manifest,
    predictions: Predictions,
    figures: dict[str, Any],
    shown: dict[str, Any],
    advice: Advice,
) -> Iterator[tuple[str, bytes | None]]:
    yield from ((f"model/{name}", data) for name, data in model.files())
    yield from results.prediction_files(predictions).items()
    yield "to-label.csv", results.to_label_csv(advice.to_label)
    yield "suspects.csv", results.suspects_csv(advice.suspects)
    yield "groups.csv", results.groups_csv(manifest, listed)
    yield from job.report_files(manifest, figures, shown).items()  # metrics.json comes last
