"""`extract`: features alone, of a whole corpus or of a pilot's sample."""

from typing import Any

from dancerec.config.settings import Settings
from dancerec.corpus.reader import Corpus
from dancerec.pipeline import results
from dancerec.pipeline.job import Job, aside, open_out, read_manifest, with_published_images
from dancerec.streams import features_for, weights_for
from dancerec.utils.progress import Stopwatch


def extract(
    corpus: Corpus,
    *,
    out: str,
    store: str | None = None,
    settings: Settings,
    sample: int | None = None,
) -> dict[str, Any]:
    clock, manifest = Stopwatch(), read_manifest(corpus, settings)
    settings = with_published_images(settings, manifest)
    features = features_for(settings)
    with open_out(out, corpus) as folder:
        prefix, store = aside(folder, "extract"), store or folder.path("features")
        folder.require_replaceable(f"{prefix}metrics.json")
        weights = weights_for(features.values(), manifest)
        with Job.start(manifest, settings, folder, store, weights) as job:
            with clock("extract"):
                whole = job.clips_of(manifest)
                manifest, _, stats = job.extract(whole, features, sample=sample)
            figures: dict[str, Any] = {"clips": results.counts(manifest)}
            if sample:
                figures["pilot"] = job.project(whole, manifest, stats)
            return job.finish(manifest, figures | {"seconds": clock.read()}, {}, prefix)
