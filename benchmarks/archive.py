"""How good search, suggestions and suspects are, on a labelled corpus; and how quick search is.

python -m benchmarks.archive hits CORPUS INDEX [--apart REGEX]     after `dancerec index CORPUS`
python -m benchmarks.archive labelling CORPUS STORE                after `dancerec run CORPUS`
python -m benchmarks.archive speed
"""

import argparse
import re
import tempfile
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

import dancerec
from dancerec.config.settings import Settings
from dancerec.corpus.manifest import Manifest
from dancerec.corpus.reader import read_corpus
from dancerec.features.store import Store, StoredClips
from dancerec.inference.model import Model
from dancerec.inference.predictions import Predictions, TopK
from dancerec.inference.suggestions import suggest, suspects
from dancerec.streams import features_for, make_streams
from dancerec.streams.base import Examples
from dancerec.training.fit import FittedFusion, Fitter
from dancerec.training.folds import TrainingSet
from tests.examples import Here

SEEDS, FIRST, ROUND = range(5), 40, 20


def hits(corpus: str, out: str, apart: str) -> None:
    """Each file's first window is a query. Hits in the query's own group do not count."""
    clips = {row.path: row for row in read_corpus(corpus, Settings().corpus)}
    groups = {path: re.match(apart, row.group)[0] for path, row in clips.items()}
    index, table = dancerec.Index.load(out), pd.read_parquet(f"{out}/embeddings.parquet")
    for kind in index.kinds:
        shares = []
        for path, vector in (
            table[["path", kind]].dropna().drop_duplicates("path").itertuples(False)
        ):
            found = (
                hit
                for hit in index.nearest(kind, vector, top=len(clips))
                if groups[hit.path] != groups[path]
            )
            shares += [clips[hit.path].label == clips[path].label for hit in list(found)[:5]]
        print(f"by {kind}: {np.mean(shares):.1%} of the top five are of the query's class")


class Trial:
    """A corpus's training clips as the pool, and the product's own fitting without Ray."""

    def __init__(self, corpus: str, store: str, folder: str) -> None:
        self.settings = Settings(streams=("kinematics", "movement"), search={"candidates": 1})
        self.clips, self.executor = read_corpus(corpus, self.settings.corpus), Here()
        self.stored = StoredClips.find(
            self.clips.keys, Store(store).tables(features_for(self.settings))
        )
        classes, self.labels = np.unique(self.clips["label"], return_inverse=True)
        self.fitter = Fitter(self.settings, classes.tolist(), folder, self.executor)
        self.pool = np.flatnonzero(self.clips["split"] == "train")
        streams = make_streams(self.settings).values()
        self.described = [
            clip | {s.inputs_name: s.inputs(clip) for s in streams} for clip in self.stored
        ]

    def fit(self, chosen: Sequence[int], labels: np.ndarray) -> tuple[Predictions, FittedFusion]:
        groups = np.unique(self.clips["group"][chosen], return_inverse=True)[1]
        train = Examples(self.stored.take(chosen), labels[chosen], groups)
        [fitted] = self.fitter.fit_streams([TrainingSet(train, train.none())])
        fusion = self.fitter.fit_fusion(fitted, self.stored, is_final=False)
        top = TopK(Model(self.settings, self.fitter.classes, fitted.ensemble, fusion.fusion, 1))
        results = dict(zip(self.clips.keys, top(self.described), strict=True))
        return Predictions.of(self.clips, results, top), fusion

    def accuracy(self, predictions: Predictions) -> float:
        return np.mean(
            (predictions.by("model")[0] == self.clips["label"])[self.clips["split"] == "test"]
        )


def labelling(corpus: str, store: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        trial, random, suggested, found = Trial(corpus, store, folder), [], [], []
        clips, pool = trial.clips, trial.pool
        places = {(row.path, row.start): number for number, row in enumerate(clips)}
        for rng in map(np.random.default_rng, SEEDS):
            changed, labels = rng.choice(pool, len(pool) // 20, replace=False), trial.labels.copy()
            classes = np.array(trial.fitter.classes, object)
            labels[changed] = (labels[changed] + rng.integers(1, len(classes), len(changed))) % len(
                classes
            )
            noisy: Manifest = clips.with_columns(label=classes[labels]).take(pool)
            ranked = suspects(noisy, trial.fit(pool, labels)[1].held_out, classes)
            found.append(
                np.isin(changed, [places[one[:2]] for one in ranked[: len(pool) // 10]]).mean()
            )

            order = rng.permutation(pool).tolist()
            random.append(
                [trial.accuracy(trial.fit(order[:n], trial.labels)[0]) for n in (140, 200)]
            )
            chosen = order[:FIRST]
            while len(chosen) < 140:
                is_open = np.isin(np.arange(len(clips)), np.setdiff1d(pool, chosen))
                chosen += [
                    places[one[:2]]
                    for one in suggest(trial.fit(chosen, trial.labels)[0].where(is_open))[:ROUND]
                ]
            suggested.append(trial.accuracy(trial.fit(chosen, trial.labels)[0]))
    print("random labels: {:.1%} with 140, {:.1%} with 200".format(*np.mean(random, axis=0)))
    print(f"{FIRST} random and 100 suggested, {ROUND} at a time: {np.mean(suggested):.1%}")
    print(f"of the changed labels, {np.mean(found):.1%} are in the first tenth of the suspects")


def speed(windows: int = 1_000_000, width: int = 512) -> None:
    vectors = np.random.default_rng(0).standard_normal(windows * width, np.float32) / width**0.5
    looks = pa.ListArray.from_arrays(
        np.arange(windows + 1, dtype="i4") * width, vectors.astype("f2")
    )
    starts, paths = np.arange(windows) % 900 * 4.0, [f"{n // 900}.mp4" for n in range(windows)]
    table = pa.table({"path": paths, "start": starts, "end": starts + 8, "look": looks})
    index, times = dancerec.Index(table, Settings(preset="quick"), {}), []
    for query in vectors.reshape(windows, width)[:6]:
        started = time.perf_counter()
        index.nearest("look", query)
        times.append(time.perf_counter() - started)
    print(
        f"{windows:,} windows: {times[0]:.2f} s for the first search, then "
        f"{np.median(times[1:]):.2f} s"
    )


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.archive", description=__doc__)
    parser.add_argument("part", choices=["hits", "labelling", "speed"])
    parser.add_argument("locations", nargs="*")
    parser.add_argument("--apart", default=".*", help="the part of a group's name that must differ")
    options = parser.parse_args()
    parts: dict[str, Callable[..., Any]] = {"labelling": labelling, "speed": speed}
    parts["hits"] = lambda *locations: hits(*locations, options.apart)
    parts[options.part](*options.locations)


if __name__ == "__main__":
    main()
