"""`evaluate`: a saved model's figures and report on labelled clips, perhaps beside another's."""

import json
from dataclasses import replace
from typing import Any

import numpy as np

from dancerec.config.settings import Settings
from dancerec.corpus import related
from dancerec.corpus.clip import tidy
from dancerec.corpus.manifest import LEAKING, Manifest
from dancerec.corpus.reader import Corpus
from dancerec.errors import DancerecError, first_few
from dancerec.evaluation.figures import compare, score_test_clips, seen_before
from dancerec.evaluation.report import render_report
from dancerec.evaluation.report.data import report_data
from dancerec.inference import zero_shot
from dancerec.inference.model import Model, Predictor, digest_numbers
from dancerec.inference.predictions import Predictions, TopK, methods_of
from dancerec.inference.recognizer import ModelChoice, open_predictor
from dancerec.pipeline import results
from dancerec.pipeline.job import Job, read_manifest, require_usable
from dancerec.pipeline.label import predict, settings_for, start
from dancerec.utils.progress import Stopwatch


def evaluate(
    model: ModelChoice,
    corpus: Corpus,
    *,
    out: str,
    store: str | None = None,
    settings: Settings,
    against: ModelChoice | None = None,
) -> dict[str, Any]:
    clock, listed = Stopwatch(), _test_clips(read_manifest(corpus, settings))
    predictors = [_open(one, listed) for one in (model, against) if one]
    own = settings_for(predictors[0], settings)
    with start(predictors, listed, corpus, out, store, own) as (job, _):
        job.folder.require_replaceable("report.json", "report.html")
        with clock("score"):
            manifest, predictions, caveats = _test(job, predictors[0], listed, bool(store))
            figures = {"clips": results.counts(manifest), **score_test_clips(predictions)}
            if against:
                other = replace(job, settings=settings_for(predictors[1], settings))
                _, rival, more = _test(other, predictors[1], listed, bool(store))
                # Without its folders, since the report may be shared.
                name = against[0].rstrip("/").removesuffix("/model").rpartition("/")[2]
                figures["comparison"] = {"against": name, **compare(predictions, rival)}
                caveats += [f"Of {name}: {caveat}" for caveat in more if caveat not in caveats]
        with clock("report"):
            test = predictions.where(predictions.clips.is_tested)
            shown = report_data(test, lambda some: some.sketches.astype(float), job.thumbnails)
        figures |= {"published": settings.published, "caveats": caveats, "seconds": clock.read()}
        files = {
            "report.json": json.dumps(shown | {"related": related.summary(manifest)[:200]}).encode()
        }
        files |= job.record_files(manifest, figures)
        page = render_report(out.rpartition("/")[2], files, settings.families)
        job.folder.commit(
            (results.prediction_files(predictions) | {"report.html": page} | files).items()
        )
    return figures


def _test_clips(manifest: Manifest) -> Manifest:
    """The corpus's test split if it lists one, and else all that has a label."""
    is_test = manifest.table["label"].is_valid().to_numpy()
    if not is_test.any():
        raise DancerecError(
            "The corpus has no labels to score against. `dancerec label` needs none."
        )
    if "test" in manifest.listed_splits:
        is_test = is_test & (manifest["split"] == "test")
    return manifest.where(is_test).with_columns(split=["test"] * is_test.sum())


def _open(choice: ModelChoice, clips: Manifest) -> Predictor:
    name, labels, unsure_below = choice
    if name == zero_shot.NAME and labels is None:
        labels = sorted(set(clips["label"]))
    predictor = open_predictor(name, labels, unsure_below)
    if not {_spelling(one) for one in predictor.classes} & set(map(_spelling, clips["label"])):
        raise DancerecError(
            f"{name} knows {first_few(predictor.classes)}, and the corpus has none of them. "
            "The setting corpus.rename can give its classes those names."
        )
    if isinstance(predictor, Model):  # the report shows every stream that it still has
        predictor.ensemble.skips_spare = False
    return predictor


def _test(
    job: Job, predictor: Predictor, listed: Manifest, keeps_features: bool
) -> tuple[Manifest, Predictions, list[str]]:
    """Clips that the model has learnt from are leaking, with their groups. Also gives caveats."""
    classes = {_spelling(name): name for name in predictor.classes}
    listed = listed.with_columns(
        label=[classes.get(_spelling(one), one) for one in listed["label"]]
    )
    methods = ["model"]
    if isinstance(predictor, Model):
        is_whole = all(predictor.ensemble.members.values())  # as its SVM needs it
        methods = [
            one for one in methods_of(predictor.settings.streams) if is_whole or one != "svm"
        ]
    manifest, predictions, _ = predict(
        job, job.clips_of(listed), TopK(predictor, methods), keeps_features
    )
    require_usable(manifest, folder=job.folder)
    manifest, _ = job.group(manifest)
    caveats, status = seen_before(manifest, predictor.settings), manifest["status"]
    if isinstance(predictor, Model) and predictor.trained_on is None:
        caveats.append("This model does not record its training clips, so some may be among these.")
    elif isinstance(predictor, Model):
        usable = manifest.usable
        is_seen = np.isin(digest_numbers(usable["digest"]), predictor.trained_on)  # type: ignore[arg-type]
        is_leaking = np.isin(usable["group"], usable["group"][is_seen])
        seen = f"The model was trained on the files of {is_seen.sum():,} of {len(usable):,} clips"
        if is_leaking.all():
            caveats.append(
                f"{seen}, and none is of another group. These figures are too high for new clips."
            )
        elif is_leaking.any():
            caveats.append(f"{seen}. They and their groups are left out of the figures.")
            status[np.flatnonzero(manifest.is_usable)[is_leaking]] = LEAKING
    if unknown := set(manifest["label"]) - set(predictor.classes):
        caveats.append(
            f"The model does not know {first_few(sorted(unknown))}, so those clips count as wrong."
        )
    manifest = manifest.with_columns(status=status)
    return manifest, replace(predictions, clips=manifest.usable), caveats


def _spelling(label: str) -> str:
    return tidy(label).casefold()
