"""The jobs that go through a corpus without learning from it."""

from collections.abc import Sequence
from typing import Any

from dancerec import storage
from dancerec.config import Settings
from dancerec.distributed.cluster import Cluster
from dancerec.errors import DancerecError
from dancerec.model import Model, Predictor
from dancerec.pipeline import outputs
from dancerec.pipeline.intake import Intake
from dancerec.progress import Stopwatch
from dancerec.recognizer import Segmenter
from dancerec.store import Store
from dancerec.verdicts import Judge


def extract(
    corpus: str,
    *,
    out: str,
    store: str | None = None,
    settings: Settings,
    sample: int | None = None,
) -> dict[str, Any]:
    """Extraction alone, of the whole corpus or of a pilot's `sample` of clips."""
    clock = Stopwatch()
    intake = Intake.of(corpus, settings, outputs.aside(out, "extract"), sample)
    store = store or outputs.store_of(out)
    with intake.cluster(out, store) as cluster, clock("extract"):
        intake.extract(cluster, Store(store))
    return _account(intake, cluster, clock)


def label(
    predictor: Predictor,
    corpus: str,
    *,
    out: str,
    store: str | None = None,
    settings: Settings,
    sample: int | None = None,
) -> dict[str, Any]:
    """Predicts a whole corpus. Of `settings`, only `corpus` and `resources` apply."""
    clock = Stopwatch()
    intake = _intake(predictor, corpus, out, settings, sample)
    with intake.cluster(out, store, inputs=_some_files(predictor)) as cluster:
        verdicts = intake.label(cluster, Judge(predictor), Store(store) if store else None)
    outputs.write_predictions(intake.out, predictor, intake.settle(verdicts, intake.settings))
    return _account(intake, cluster, clock)


def label_segments(
    segmenter: Segmenter, corpus: str, *, out: str, settings: Settings, sample: int | None = None
) -> dict[str, Any]:
    """The timeline of each recording in a corpus."""
    clock = Stopwatch()
    intake = _intake(segmenter.predictor, corpus, out, settings, sample)
    with intake.cluster(out, None, inputs=_some_files(segmenter.predictor)) as cluster:
        found = intake.settle(intake.survey(cluster, segmenter), intake.settings)
    outputs.write_segments(intake.out, ((clip, segmenter.unpack(one)) for clip, one in found))
    return _account(intake, cluster, clock)


def _intake(
    predictor: Predictor, corpus: str, out: str, settings: Settings, sample: int | None
) -> Intake:
    if storage.stat(storage.join(out, "model", "model.json")):
        raise DancerecError(f"{out} holds a training run's results. Choose another --out.")
    settings = predictor.settings.changed(settings.model_dump(include={"corpus", "resources"}))
    settings = settings.changed({"corpus.published_images": False})  # the model has decided
    intake = Intake.of(corpus, settings, outputs.aside(out, "pilot") if sample else out, sample)
    intake.features = predictor.features
    return intake


def _some_files(predictor: Predictor) -> Sequence[str]:
    return next(iter(predictor.panel.members.values()))[:1] if isinstance(predictor, Model) else []


def _account(intake: Intake, cluster: Cluster, clock: Stopwatch) -> dict[str, Any]:
    """What it writes to metrics.json, and the `folder` that this went to."""
    record = {"clips": intake.counts(), **intake.projection(cluster), "seconds": clock.read()}
    outputs.write_record(intake.out, intake.settings, record)
    intake.require_any_usable()
    return record | {"folder": intake.out}
