"""How often a class that the model never saw comes out as unsure, and how often a known one does.

python -m benchmarks.unsure CORPUS OUT [SPLIT]

Each class is left out in turn. The networks would take hours, so only the light streams are used.
"""

import sys

import numpy as np

from benchmarks.common import isolate
from dancerec import storage
from dancerec.config import Settings
from dancerec.learning import Learner, Lesson
from dancerec.pipeline.plan import Plan
from dancerec.pipeline.training import extracted
from dancerec.progress import Stopwatch

SETTINGS = Settings().changed(
    {"streams": "rhythm,kinematics,xclip", "fusion.method": "weighted", "search.candidates": 1}
)
THRESHOLDS = (0.4, 0.5, 0.6, 0.7, 0.8, 0.9)


def main(corpus: str, out: str, split: str = "test") -> None:
    out, known, unknown = storage.absolute(out), [], []
    with extracted(corpus, out, None, SETTINGS, Stopwatch()) as (intake, cluster, stored):
        classes, [(train, *_)], _ = Plan.of(intake.clips, stored, SETTINGS)
        asked = [index for index, clip in enumerate(intake.clips) if clip.split == split]
        labels = np.array([intake.clips[index].label for index in asked])
        for number, left_out in enumerate(classes):
            rest = train.where(train.labels != number)
            rest.labels[rest.labels > number] -= 1
            others = [name for name in classes if name != left_out]
            learner = Learner(SETTINGS, others, storage.join(out, "work", "fits"), cluster)
            model, _ = learner.fuse(*learner.fit_streams([Lesson(rest, rest.none())]))
            answers = model.fuse(cluster.read("", model.panel, stored.take(asked), light=True))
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
