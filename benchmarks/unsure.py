"""How often a class that the model never saw comes out as unsure, and how often a known one does.

python -m benchmarks.unsure CORPUS OUT [SPLIT]

Each class is left out in turn. The networks would take hours, so only the other streams are used.
"""

import sys

import numpy as np

from benchmarks.common import isolate
from dancerec import storage
from dancerec.config.settings import Settings
from dancerec.inference.model import Model
from dancerec.pipeline.job import open_out
from dancerec.pipeline.train import extract_and_split, read_labelled, start_training
from dancerec.streams.base import RESULT
from dancerec.training.fit import Fitter
from dancerec.training.folds import TrainingSet, classes_of, training_sets

SETTINGS = Settings().changed(
    {"streams": "rhythm,kinematics,xclip", "fusion.method": "weighted", "search.candidates": 1}
)
THRESHOLDS = (0.4, 0.5, 0.6, 0.7, 0.8, 0.9)


def main(corpus: str, out: str, split: str = "test") -> None:
    out, known, unknown = storage.absolute(out), [], []
    manifest, settings = read_labelled(corpus, SETTINGS)
    with open_out(out, corpus) as folder, start_training(manifest, settings, folder, None) as job:
        manifest, stored = extract_and_split(job, manifest, {})
        [(train, *_)], classes = training_sets(manifest, stored, settings), classes_of(manifest)
        asked = manifest.where(manifest.is_labelled & (manifest["split"] == split))
        labels = asked["label"]
        for number, left_out in enumerate(classes):
            rest = train.where(train.labels != number)
            rest.labels[rest.labels > number] -= 1
            others = [name for name in classes if name != left_out]
            fitter = Fitter(settings, others, folder.path("work/fits"), job.cluster)
            [fitted] = fitter.fit_streams([TrainingSet(rest, rest.none())])
            model = Model(settings, others, fitted.ensemble, fitter.fit_fusion(fitted)[0], 0)
            scores = job.cluster.transform("Scoring", model.ensemble, stored.of(asked.keys))
            answers = model.fuse(scores.load_all(RESULT))
            confidence = np.array([answer["model"].max() for answer in answers])
            known += confidence[labels != left_out].tolist()
            unknown += confidence[labels == left_out].tolist()
    print(f"unsure below   known classes ({len(known)})   left out ({len(unknown)})")
    for threshold in THRESHOLDS:
        shares = (np.mean(np.array(one) < threshold) for one in (known, unknown))
        print("{:12}   {:17.0%}   {:12.0%}".format(threshold, *shares))


if __name__ == "__main__":
    isolate("benchmarks.unsure")
    main(*sys.argv[1:])
