"""Features made up by a test, put in a real store."""

from itertools import islice
from tempfile import TemporaryDirectory

import numpy as np

from dancerec.features.store import Store, StoredClips, Writer
from dancerec.streams.base import RESULT, Examples, FitRequest
from dancerec.streams.vector import VectorStream


class Here:
    """`Executor` for a few made-up clips, in this process."""

    def __init__(self):
        self._folder = TemporaryDirectory()

    def search(self, identity, title, evaluate, trials):
        return list(map(evaluate, trials))

    def transform(self, title, transform, clips):
        [table] = self.results(transform).values()
        due = clips.of(list(StoredClips.find(clips.keys, {RESULT: table}).lacking()))
        keys, features = iter(due.keys), iter(due)
        while part := list(islice(keys, 2000)):
            results = transform(list(islice(features, len(part))))
            table.write(part[0], list(zip(part, part, results, strict=True)))
        return StoredClips.find(clips.keys, {RESULT: table})

    def results(self, transform):
        return {RESULT: Store(self._folder.name).table("results", transform.identity)}

    def call(self, work):
        return work("cpu")


class Given(VectorStream):
    """Its description is its feature."""

    reads = ("x",)

    def describe(self, clip):
        return clip["x"]["x"]


def fitted(stream, train, classes):
    state = stream.fit(FitRequest("Training", train, classes, Here()))
    return state, stream.scorer(state, classes, "cpu")


def stored_examples(folder, clips, labels, name="train"):
    keys = [f"{name}-{number}" for number in range(len(clips))]
    tables = {feature: Store(str(folder)).table(feature, "made up") for feature in clips[0]}
    writer = Writer(tables, keys)
    for key, clip in zip(keys, clips, strict=True):
        writer.add(key, key, clip)
    writer.commit()
    return Examples(StoredClips.find(keys, tables), np.array(labels), np.arange(len(clips)))


def tones(folder, count, name="train"):
    """Spectrograms with broad stripes in one class and thin ones in the other."""
    rng, labels = np.random.default_rng(len(name)), np.arange(count) % 2
    stripes = [np.arange(128)[:, None] // (8, 1)[label] % 2 * 150 for label in labels]
    clips = [
        {"mel": {"levels": (s + rng.integers(0, 100, (128, 30))).astype("u1")}} for s in stripes
    ]
    return stored_examples(folder, clips, labels, name)
