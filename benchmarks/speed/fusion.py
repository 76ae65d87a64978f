"""The whole fusion of five streams at Kinetics size. It runs once, since it has no rival."""

import time
from functools import partial

import numpy as np

from benchmarks.speed.bench import Bench
from benchmarks.speed.scores import made_up_scores
from dancerec.config.settings import Settings
from dancerec.corpus.folds import make_folds, stratified_sample
from dancerec.fusion import fit_fusion

_SIZES = {10_000: 400, 100_000: 700}  # vectors -> classes
_SKILLS = (2.5, 1.0, 0.5, 1.5, 3.0)
_NEW_CLIPS, _CLIPS_AT_ONCE = 300, 5


def measure(bench: Bench) -> None:
    settings = Settings()
    for count, classes in _SIZES.items():
        labels = np.arange(count) % classes
        scores = made_up_scores(labels, classes, _SKILLS, seed=0)
        with bench.cluster() as cluster:
            started = time.perf_counter()
            chosen = np.flatnonzero(stratified_sample(labels, settings.search.max_clips, 0))
            folds = make_folds(labels[chosen], chosen, settings.search.folds, seed=0)
            search = partial(cluster.search, "")
            fusion, _ = fit_fusion(scores[chosen], labels[chosen], folds, settings, search)
            fitted = time.perf_counter()
        truth = np.arange(_NEW_CLIPS) % classes
        new = made_up_scores(truth, classes, _SKILLS, seed=1)
        began = time.perf_counter()
        parts = np.split(new, _NEW_CLIPS // _CLIPS_AT_ONCE)
        answers = np.vstack([fusion.probabilities(part)["model"] for part in parts])
        figures = {
            "s to fit": fitted - started,
            "ms to answer a clip": 1000 * (time.perf_counter() - began) / _NEW_CLIPS,
            "% right": 100 * np.mean(answers.argmax(axis=1) == truth),
            "% right by its best stream": 100 * (truth == new.argmax(axis=2).T).mean(axis=1).max(),
        }
        for name, value in figures.items():
            bench.sheet.note(f"fusion of {count:,} vectors in {classes} classes: {name}", value)
