"""The jobs that learn, top to bottom."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from dancerec import metrics, report, storage
from dancerec.config import Settings
from dancerec.corpus.splits import assign_splits, merge_groups
from dancerec.distributed.cluster import Cluster
from dancerec.errors import DancerecError, UsageError
from dancerec.learning import Learner
from dancerec.model import Model
from dancerec.pipeline import evidence, figures, outputs
from dancerec.pipeline.intake import Intake
from dancerec.pipeline.plan import Plan
from dancerec.progress import Stopwatch
from dancerec.store import Store, Stored
from dancerec.streams import make_streams, weights_for
from dancerec.streams.base import Fitting
from dancerec.streams.words import Words
from dancerec.verdicts import ScoredJudge, Verdict, methods_of

log = logging.getLogger(__name__)


def run(corpus: str, *, out: str, store: str | None = None, settings: Settings) -> dict[str, Any]:
    """Extracts, trains, fuses and scores. Returns what it writes to OUT/metrics.json."""
    clock = Stopwatch()
    with extracted(corpus, out, store, settings, clock) as (intake, cluster, stored):
        settings = intake.settings
        plan = Plan.of(intake.clips, stored, settings)
        learner = Learner(settings, plan.classes, storage.join(out, "work", "fits"), cluster)
        with clock("train"):
            fits = learner.fit_streams(plan.lessons)
        with clock("score"):
            # Each fold's streams score all the folds at one go. No label is looked at.
            folded = stored.take(np.flatnonzero(plan.answerer < len(fits) - 1))
            for (_, panel, _), lesson in zip(fits[:-1], plan.lessons, strict=False):
                cluster.keep(f"Scoring{lesson.title}", panel, folded, light=panel.is_light)
        with clock("search"):
            models, searches = zip(*map(learner.fuse, fits), strict=True)
        with clock("score"):
            verdicts = _judge(cluster, models, stored, plan.answerer)
        model, search = models[-1], searches[-1]
        model.save(storage.join(out, "model"))

        answerer = plan.answerer[[verdict is not None for verdict in verdicts]]
        judged = intake.settle(verdicts, model.settings)
        outputs.write_predictions(out, model, judged)
        scores = figures.score_test_clips(model, judged)
        with clock("report"):
            is_tested = [clip.is_tested for clip, _ in judged]
            shown = evidence.gather(cluster, models, figures.tested(judged), answerer[is_tested])
            shown["tried"] = search.pop("tried")

    counts = intake.counts()
    if settings.cross_validate:
        counts["train"], scores["cross_validation"] = counts["test"], {"folds": len(models) - 1}
    record = {
        "clips": counts,
        **scores,
        "model": model.fusion.method,
        "search": search,
        "published": settings.published,
        "seconds": clock.read(),
    }
    outputs.write_record(out, settings, record)
    report.save_evidence(out, shown)
    report.write(out)
    return record


def words_table(
    corpus: str, *, out: str, store: str | None = None, settings: Settings
) -> list[dict[str, Any]]:
    """Table 2 of the Graph-of-Words paper: a row an encoding, each with its own best C."""
    if settings.cross_validate:
        raise UsageError("words-table scores on the test split. Leave cross_validate out.")
    settings, store = settings.changed({"streams": "words"}), store or outputs.store_of(out)
    out = outputs.aside(out, "words-table")
    with extracted(corpus, out, store, settings, Stopwatch()) as (intake, cluster, stored):
        classes, [lesson], _ = Plan.of(intake.clips, stored, intake.settings)
        indices = [index for index, clip in enumerate(intake.clips) if clip.is_tested]
        if not (indices and lesson.train.can_be_folded):
            raise DancerecError("Too few clips have a picture to train and test words on.")
        fitting = Fitting("Training words", lesson.train, lesson.val, len(classes), "", cluster)
        compared = list(Words(settings).compare(fitting, stored.take(indices)))
    test = [intake.clips[index] for index in indices]
    truth, groups = np.array([clip.label for clip in test]), [clip.group for clip in test]
    rows = []
    for choice, predicted in compared:
        right = np.array(classes)[predicted] == truth
        scores = {"accuracy": right.mean(), "accuracy_ci95": metrics.interval(right, groups)}
        rows.append(
            choice.encoding._asdict() | {"C": choice.cost, "training": choice.accuracy} | scores
        )
    outputs.write_json(storage.join(out, "words-table.json"), rows)
    return rows


@contextmanager
def extracted(
    corpus: str, out: str, store: str | None, settings: Settings, clock: Stopwatch
) -> Iterator[tuple[Intake, Cluster, Stored]]:
    """A cluster, and a corpus whose clips have their features and their splits."""
    intake = Intake.of(corpus, settings, out)
    store = store or outputs.store_of(out)
    intake.require_most_usable()
    assign_splits([replace(clip) for clip in intake.clips], settings)  # refuses early
    with intake.cluster(out, store, weights_for(make_streams(settings).values())) as cluster:
        with clock("extract"):
            stored = intake.extract(cluster, Store(store))
        intake.require_most_usable()
        merge_groups(intake.clips, stored.digests)
        for remark in assign_splits(intake.clips, settings):
            log.info(remark)
        yield intake, cluster, stored


def _judge(
    cluster: Cluster, models: Sequence[Model], stored: Stored, answerer: np.ndarray
) -> list[Verdict | None]:
    methods = methods_of(models[-1].settings.streams)
    verdicts: list[Verdict | None] = [None] * len(stored)
    for number, model in enumerate(models):
        clips, judge = np.flatnonzero(answerer == number), ScoredJudge(model, methods)
        scored = cluster.keep(
            "Scoring", model.panel, stored.take(clips), light=model.panel.is_light
        )
        results = cluster.read("Fusing", judge, scored, light=True)
        for clip, verdict in zip(clips, judge.verdicts(results), strict=True):
            verdicts[clip] = verdict
    return verdicts
