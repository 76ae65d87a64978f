"""How often a class that the model never saw comes out as unsure, and how often a known one does.

python -m benchmarks.unsure CORPUS OUT [STORE]

Each class is left out in turn. The networks would take hours, so only the other streams are used.
A corpus without listed splits is tested in five folds.
"""

import sys
from itertools import product

import numpy as np

from benchmarks.common import isolate
from dancerec import storage
from dancerec.config.settings import Settings
from dancerec.corpus.splits import cross_validated_if_small
from dancerec.inference.answers import DOUBT, reason_for
from dancerec.inference.model import Model
from dancerec.pipeline.job import open_out
from dancerec.pipeline.train import extract_and_split, read_labelled, start_training
from dancerec.streams.base import RESULT
from dancerec.training.fit import Fitter
from dancerec.training.folds import TrainingSet, classes_of, training_sets

SETTINGS = Settings(preset="quick").changed({"fusion.method": "weighted", "search.candidates": 1})
THRESHOLDS = (0.5, 0.6, 0.7, 0.8, 0.9)


def main(corpus: str, out: str, store: str | None = None) -> None:
    out, known, unknown = storage.absolute(out), [], []
    manifest, settings = read_labelled(corpus, SETTINGS)
    settings, _ = cross_validated_if_small(manifest, settings)
    with open_out(out, corpus) as folder, start_training(manifest, settings, folder, store) as job:
        manifest, stored, _ = extract_and_split(job, manifest, {})
        sets, classes = training_sets(manifest, stored, settings), classes_of(manifest)
        tested = manifest.where(manifest.is_tested)
        for fold, (number, left_out) in product(np.unique(tested.folds), enumerate(classes)):
            train = sets[fold].with_spare or sets[fold].train
            asked = tested.where(tested.folds == fold)
            rest = train.where(train.labels != number)
            rest.labels[rest.labels > number] -= 1
            others = [name for name in classes if name != left_out]
            fitter = Fitter(settings, others, folder.path("work/fits"), job.cluster)
            [fitted] = fitter.fit_streams([TrainingSet(rest, rest.none())])
            own = settings.changed({"streams": list(fitted.ensemble.streams)})
            model = Model(own, others, fitted.ensemble, fitter.fit_fusion(fitted)[0], 0)
            scores = job.cluster.transform("Scoring", model.ensemble, stored.of(asked.keys))
            for label, one in zip(asked["label"], model.fuse(scores.load_all(RESULT)), strict=True):
                (unknown if label == left_out else known).append(
                    (one["model"].max(), one[DOUBT][0])
                )
    print(f"unsure below   known classes ({len(known)})   left out ({len(unknown)})")
    for threshold in THRESHOLDS:
        shares = (
            np.mean([bool(reason_for(*one, threshold)) for one in own]) for own in (known, unknown)
        )
        print("{:12}   {:17.0%}   {:12.0%}".format(threshold, *shares))


if __name__ == "__main__":
    isolate("benchmarks.unsure")
    main(*sys.argv[1:])
