"""Features made up by a test, put in a real store."""

import numpy as np

from dancerec.store import Store, Stored, Writer
from dancerec.streams.base import Examples, Fitting


class Here:
    """`Runners` for a few made-up clips, in this process."""

    def search(self, identity, title, judge, trials):
        return list(map(judge, trials))

    def read(self, title, reader, stored, light=False):
        return reader([stored.load(n) for n in range(len(stored))])


def fitted(stream, train, classes):
    state = stream.fit(Fitting("Training", train, train.none(), classes, "", Here()))
    return state, stream.scorer(state, classes, "cpu")


def stored_examples(folder, clips, labels, name="train"):
    keys = [f"{name}-{number}" for number in range(len(clips))]
    tables = {feature: Store(str(folder)).table(feature, "made up") for feature in clips[0]}
    writer = Writer(tables, keys)
    for key, clip in zip(keys, clips, strict=True):
        writer.add(key, key, clip)
    writer.commit()
    return Examples(Stored.find(keys, tables), np.array(labels), np.arange(len(clips)))


def tones(folder, count, name="train"):
    """Spectrograms with broad stripes in one class and thin ones in the other."""
    rng, labels = np.random.default_rng(len(name)), np.arange(count) % 2
    stripes = [np.arange(128)[:, None] // (8, 1)[label] % 2 * 150 for label in labels]
    clips = [
        {"mel": {"levels": (s + rng.integers(0, 100, (128, 30))).astype("u1")}} for s in stripes
    ]
    return stored_examples(folder, clips, labels, name)
