"""The classifier and the fusion at Kinetics size, on made-up vectors, beside fits on everything.

python -m benchmarks.many_classes
"""

import tempfile
import time

import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from benchmarks.common import check
from benchmarks.speed.scores import made_up_scores
from dancerec.config.settings import Settings
from dancerec.corpus.folds import stratified_sample
from dancerec.features.store import Store, StoredClips
from dancerec.fusion.weighted import WeightedFusion
from dancerec.streams.base import Examples, FitRequest
from tests.examples import Given, Here

CLIPS, CLASSES, WIDTH, NEW_CLIPS = 500_000, 700, 128, 20_000


def classifier(folder: str) -> None:
    """The classes are Gaussians that share a skewed covariance, so LDA is the best linear rival."""
    rng, labels = np.random.default_rng(0), np.arange(CLIPS + NEW_CLIPS) % CLASSES
    mixing = np.linalg.qr(rng.normal(size=(WIDTH, WIDTH)))[0] * np.geomspace(1, 0.1, WIDTH)[:, None]
    vectors = 0.3 * rng.normal(size=(CLASSES, WIDTH))[labels] + rng.normal(
        size=(len(labels), WIDTH)
    )
    vectors, new = np.split((vectors @ mixing).astype(np.float32), [CLIPS])
    table, keys = Store(folder).table("x", "made up"), list(map(str, range(CLIPS)))
    for first in range(0, CLIPS, 2000):
        table.write(
            f"{first:08}", [(keys[n], "", {"x": vectors[n]}) for n in range(first, first + 2000)]
        )
    whole = Examples(StoredClips.find(keys, {"x": table}), labels[:CLIPS], np.arange(CLIPS))
    stream = Given(Settings())
    sample = whole.where(stratified_sample(whole.labels, stream.max_clips, 0))
    started = time.monotonic()
    state = stream.fit(FitRequest("", sample, CLASSES, Here(), whole))
    took = time.monotonic() - started
    scores = stream.scorer(state, CLASSES, "cpu")([{"x": {"x": x}} for x in new])
    ours = np.mean(scores.logits.argmax(axis=1) == labels[CLIPS:])
    rival = (
        LinearDiscriminantAnalysis(solver="lsqr")
        .fit(vectors, whole.labels)
        .score(new, labels[CLIPS:])
    )
    check(
        ours > rival - 0.01,
        f"ours has {ours:.1%}, after {took:.0f} s. LDA on all the clips has {rival:.1%}",
    )


def fusion() -> None:
    skills, most = (2.5, 1.0, 0.5, 1.5, 3.0), Settings().search.max_clips
    truth, accuracies = np.arange(NEW_CLIPS) % CLASSES, []
    new = made_up_scores(truth, CLASSES, skills, seed=1)
    for count in (most, 6 * most):
        labels = np.arange(count) % CLASSES
        fitted = WeightedFusion.fit(made_up_scores(labels, CLASSES, skills, seed=0), labels)
        probabilities = fitted.probabilities(new)
        accuracies.append(np.mean(probabilities.argmax(axis=1) == truth))
        print(
            f"from {count:,} clips: {accuracies[-1]:.1%} right, "
            f"{probabilities.max(axis=1).mean():.1%} sure"
        )
    check(
        accuracies[0] > accuracies[1] - 0.005, "the fusion's sample is as good as six times as many"
    )


if __name__ == "__main__":
    fusion()
    with tempfile.TemporaryDirectory() as scratch:
        classifier(scratch)
