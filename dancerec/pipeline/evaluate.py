"""`evaluate`: a saved model's figures and report on labelled clips, perhaps beside another's."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from dancerec.config.settings import Settings
from dancerec.corpus.clip import tidy
from dancerec.corpus.manifest import LEAKING, Manifest
from dancerec.corpus.reader import Corpus
from dancerec.corpus.related import Grouping
from dancerec.errors import DancerecError, first_few
from dancerec.evaluation.figures import compare, score_test_clips, seen_before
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
    clock = Stopwatch()
    listed, training = _split(read_manifest(corpus, settings))
    predictors = [_open(one, listed) for one in (model, against) if one]
    own = settings_for(predictors[0], settings)
    with start(predictors, listed, corpus, out, store, own) as (job, _):
        job.folder.require_replaceable("report.json", "report.html")
        test = partial(_test, listed, training, keeps_features=bool(store), compares=bool(against))
        with clock("score"):
            manifest, predictions, caveats = test(job, predictors[0])
            figures = {"clips": results.counts(manifest), **score_test_clips(predictions)}
            if against:
                other = replace(job, settings=settings_for(predictors[1], settings))
                _, rival, more = test(other, predictors[1])
                # Without its folders, since the report may be shared.
                name = against[0].rstrip("/").removesuffix("/model").rpartition("/")[2]
                figures["comparison"] = {"against": name, **compare(predictions, rival)}
                caveats += [f"Of {name}: {caveat}" for caveat in more if caveat not in caveats]
        with clock("report"):
            tested = predictions.where(predictions.clips.is_tested)
            shown = report_data(tested, lambda some: some.sketches.astype(float), job.thumbnails)
        figures |= {"published": settings.published, "caveats": caveats, "seconds": clock.read()}
        files = results.prediction_files(predictions) | job.report_files(manifest, figures, shown)
        job.folder.commit(files.items())
    return figures


def _split(manifest: Manifest) -> tuple[Manifest, Manifest]:
    """The test clips, and those listed for training. With no test split, all are test clips."""
    labelled = manifest.where(manifest.table["label"].is_valid().to_numpy())
    if not len(labelled):
        raise DancerecError(
            "The corpus has no labels to score against. `dancerec label` needs none."
        )
    is_test = (labelled["split"] == "test") | ("test" not in manifest.listed_splits)
    return labelled.where(is_test), labelled.where(~is_test)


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
    listed: Manifest,
    training: Manifest,
    job: Job,
    predictor: Predictor,
    *,
    keeps_features: bool,
    compares: bool,
) -> tuple[Manifest, Predictions, list[str]]:
    """Also gives any caveats."""
    classes = {_spelling(name): name for name in predictor.classes}
    listed, training = (
        clips.with_columns(label=[classes.get(_spelling(one), one) for one in clips["label"]])
        for clips in (listed, training)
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
    manifest, caveats = _with_leaks(job, manifest, training, predictor, compares=compares)
    caveats += seen_before(manifest, predictor.settings)
    if unknown := set(manifest["label"]) - set(predictor.classes):
        caveats.append(
            f"The model does not know {first_few(sorted(unknown))}, so those clips count as wrong."
        )
    return manifest, replace(predictions, clips=manifest.usable), caveats


def _with_leaks(
    job: Job, test: Manifest, training: Manifest, predictor: Predictor, *, compares: bool
) -> Grouping:
    """A test clip leaks if its group has one that is listed for training, or was trained on."""
    tables = [test.table, training.table] if isinstance(predictor, Model) else [test.table]
    both, caveats = job.group(replace(test, table=pa.concat_tables(tables)))
    is_test = np.arange(len(both)) < len(test)
    is_seen, groups = ~is_test, both["group"]
    if isinstance(predictor, Model) and predictor.trained_on is not None:
        digests = digest_numbers(test.usable["digest"])
        is_seen[np.flatnonzero(test.is_usable)] = np.isin(digests, predictor.trained_on)
    caveats = caveats if is_seen.any() else []  # they are about related clips that stay apart
    if isinstance(predictor, Model) and predictor.trained_on is None:
        caveats.append("This model does not record its training clips, so some may be among these.")
    is_leaking = np.isin(groups[is_test], groups[is_seen]) & test.is_usable
    leaks, usable = is_leaking.sum(), test.is_usable.sum()
    seen = f"Of {usable:,} clips, {leaks:,} were trained on or share a group with a training clip"
    status = test["status"]
    if leaks == usable and compares:
        raise DancerecError(f"{seen}. A comparison takes clips that are new to both models.")
    if leaks == usable:
        caveats.append(f"{seen}. These figures are too high for new clips.")
    elif leaks:
        caveats.append(f"{seen}. They are left out of the figures.")
        status[is_leaking] = LEAKING
    return Grouping(
        both.where(is_test).with_columns(status=status, split=["test"] * len(test)), caveats
    )


def _spelling(label: str) -> str:
    return tidy(label).casefold()
