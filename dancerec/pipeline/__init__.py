"""The jobs, top to bottom."""

import logging
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import Any

from dancerec import storage
from dancerec.config import Settings
from dancerec.corpus.splits import assign_splits, merge_groups
from dancerec.distributed.cluster import Cluster
from dancerec.errors import DancerecError
from dancerec.learning import Learner
from dancerec.model import Judge, Model
from dancerec.pipeline import outputs
from dancerec.pipeline.intake import Intake
from dancerec.store import Store
from dancerec.streams import make_streams, weights_for

log = logging.getLogger(__name__)


def run(corpus: str, *, out: str, store: str | None = None, settings: Settings) -> dict[str, Any]:
    """Extracts, trains, fuses and scores. Returns what it writes to OUT/metrics.json."""
    seconds: dict[str, float] = {}
    with _timed(seconds, "total"):
        intake = Intake.of(corpus, settings, out)
        settings, store = intake.settings, store or storage.join(out, "features")
        intake.require_most_usable()
        assign_splits([replace(clip) for clip in intake.clips], settings.seed)  # refuses early
        weights = weights_for([*intake.features.values(), *make_streams(settings).values()])

        with _cluster(intake, out, store, weights) as cluster:
            with _timed(seconds, "extract"):
                stored = intake.extract(cluster, Store(store))
            intake.require_most_usable()
            merge_groups(intake.clips, stored.digests)
            for remark in assign_splits(intake.clips, settings.seed):
                log.info(remark)
            classes, train, val = intake.examples(stored)

            learner = Learner(settings, classes, storage.join(out, "work", "fits"), cluster)
            with _timed(seconds, "train"):
                panel, strangers = learner.fit_streams(train, val)
            with _timed(seconds, "search"):
                model, search = learner.fuse(panel, strangers, train)
            with _timed(seconds, "score"):
                verdicts = cluster.read("Scoring", Judge(model), stored)
        model.save(storage.join(out, "model"))

    judged = intake.settle(verdicts, model.settings)
    outputs.write_predictions(out, model, judged)
    metrics = {
        "clips": intake.counts(),
        **outputs.score_test_clips(model, judged),
        "model": model.fusion.method,
        "search": search,
        "published": settings.published,
        "seconds": seconds,
    }
    outputs.write_record(out, settings, metrics)
    return metrics


def extract(
    corpus: str,
    *,
    out: str,
    store: str | None = None,
    settings: Settings,
    sample: int | None = None,
) -> dict[str, Any]:
    """Extraction alone, of the whole corpus or of a pilot's `sample` of clips."""
    seconds: dict[str, float] = {}
    with _timed(seconds, "total"):
        intake = Intake.of(corpus, settings, _aside(out, "extract"), sample)
        store = store or storage.join(out, "features")
        weights = weights_for(intake.features.values())
        with _cluster(intake, out, store, weights) as cluster, _timed(seconds, "extract"):
            intake.extract(cluster, Store(store))
    return _account(intake, cluster, seconds)


def label(
    model_location: str,
    corpus: str,
    *,
    out: str,
    store: str | None = None,
    settings: Settings,
    sample: int | None = None,
) -> dict[str, Any]:
    """Predicts a whole corpus. Of `settings`, only `corpus` and `resources` apply."""
    if storage.stat(storage.join(out, "model", "model.json")):
        raise DancerecError(f"{out} holds a training run's results. Choose another --out.")
    seconds: dict[str, float] = {}
    with _timed(seconds, "total"):
        model = Model.load(model_location)
        settings = model.settings.changed(settings.model_dump(include={"corpus", "resources"}))
        settings = settings.changed({"corpus.published_images": False})  # the model has decided
        intake = Intake.of(corpus, settings, _aside(out, "pilot") if sample else out, sample)
        weights = weights_for(intake.features.values())
        model_file = next(iter(model.panel.members.values()))[0]
        with _cluster(intake, out, store, weights, model_file) as cluster:
            verdicts = intake.label(cluster, Judge(model), Store(store) if store else None)
        outputs.write_predictions(intake.out, model, intake.settle(verdicts, settings))
    return _account(intake, cluster, seconds)


def _account(intake: Intake, cluster: Cluster, seconds: dict[str, float]) -> dict[str, Any]:
    """Records what a job without training did."""
    metrics = {"clips": intake.counts(), **intake.projection(cluster), "seconds": seconds}
    outputs.write_record(intake.out, intake.settings, metrics)
    intake.require_any_usable()
    return metrics


def _cluster(
    intake: Intake, out: str, store: str | None, weights: list[str], *inputs: str
) -> AbstractContextManager[Cluster]:
    return Cluster.open(
        intake.settings.resources,
        out=out,
        store=store,
        inputs=[*intake.some_files(), *inputs],
        weights=weights,
    )


def _aside(out: str, name: str) -> str:
    """Where a lesser job's files go, so that they never replace a whole job's."""
    if storage.stat(storage.join(out, "predictions.csv")) is None:
        return out
    log.info("%s holds results already, so these go to its folder %s", out, name)
    return storage.join(out, name)


@contextmanager
def _timed(seconds: dict[str, float], stage: str) -> Iterator[None]:
    started = time.monotonic()
    yield
    seconds[stage] = round(time.monotonic() - started, 1)
