"""`words-table`: Table 2 of the Graph-of-Words paper, with a row for each encoding."""

from typing import Any

import numpy as np

from dancerec.config.settings import Settings
from dancerec.corpus.reader import Corpus
from dancerec.errors import DancerecError, UsageError
from dancerec.evaluation import metrics
from dancerec.pipeline import results
from dancerec.pipeline.job import aside, open_out
from dancerec.pipeline.train import extract_and_split, read_labelled, start_training
from dancerec.streams.base import FitRequest
from dancerec.streams.words import Words
from dancerec.training.folds import classes_of, training_sets


def words_table(
    corpus: Corpus, *, out: str, store: str | None = None, settings: Settings
) -> list[dict[str, Any]]:
    if settings.cross_validate:
        raise UsageError("words-table scores on the test split. Leave cross_validate out.")
    manifest, settings = read_labelled(corpus, settings.changed({"streams": "words"}))
    with open_out(out, corpus) as folder, start_training(manifest, settings, folder, store) as job:
        prefix = aside(folder, "words-table")
        manifest, stored, _ = extract_and_split(job, job.clips_of(manifest), {})
        [(train, *_)], classes = training_sets(manifest, stored, settings), classes_of(manifest)
        test, rows = manifest.where(manifest.is_tested), []
        if not (len(test) and train.can_be_folded):
            raise DancerecError("Too few clips have a picture to train and test words on.")
        request = FitRequest("Training words", train, len(classes), job.cluster)
        for choice, predicted in Words(settings).compare(request, stored.of(test.keys)):
            right = np.array(classes, object)[predicted] == test["label"]
            rows.append(
                choice.encoding._asdict()
                | {"C": choice.cost, "training": choice.accuracy, "accuracy": right.mean()}
                | {"accuracy_ci95": metrics.interval(right, test["group"])}
            )
        files = {"words-table.json": results.to_json(rows)}
        files["failures.csv"] = results.failures_csv(manifest)
        folder.commit((prefix + name, data) for name, data in files.items())
    return rows
