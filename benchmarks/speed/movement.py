"""The movement stream's transform beside aeon's MultiRocket, on the same signals and one core.

python -m benchmarks.speed.movement TABLE STORE PYTHON     after `dancerec run TABLE --store STORE`

TABLE lists skeleton clips with splits, and PYTHON is that of an environment with aeon.
"""

import os
import subprocess
import sys
import tempfile
import time

import numpy as np

from dancerec.config.settings import Settings
from dancerec.corpus.reader import read_corpus
from dancerec.features.store import Store, StoredClips
from dancerec.media.joints import allowing_missing
from dancerec.streams import movement
from dancerec.streams.base import Examples
from tests.examples import fitted

_RIVAL = """
import sys, time, numpy as np
from aeon.transformations.collection.convolution_based import MultiRocket
from sklearn.linear_model import RidgeClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
signals, labels, learn = np.load(sys.argv[1]).values()
rocket = MultiRocket(random_state=0).fit(signals[learn])
rocket.transform(signals[:2])
started = time.perf_counter()
vectors = np.nan_to_num(rocket.transform(signals))
took = (time.perf_counter() - started) / len(signals)
ridge = make_pipeline(StandardScaler(), RidgeClassifierCV(np.logspace(-3, 5, 9)))
print(took, ridge.fit(vectors[learn], labels[learn]).score(vectors[~learn], labels[~learn]))
"""


def main(table: str, store: str, python: str) -> None:
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    stream = movement.Movement(settings := Settings())
    manifest = read_corpus(table, settings.corpus)
    stored = StoredClips.find(manifest.keys, Store(store).tables(stream.features()))
    labels, groups = (np.unique(manifest[n], return_inverse=True)[1] for n in ("label", "group"))
    clips, learn, started = list(stored), manifest["split"] == "train", time.perf_counter()
    clips = [clip | {stream.inputs_name: stream.inputs(clip)} for clip in clips]
    took = (time.perf_counter() - started) / len(clips)
    _, score = fitted(stream, Examples(stored, labels, groups).where(learn), labels.max() + 1)
    accuracy = np.mean((score(clips).logits.argmax(axis=1) == labels)[~learn])

    def signals(tracks: dict[str, np.ndarray]) -> np.ndarray:
        """Ten seconds, since MultiRocket takes one length. A shorter clip is looped."""
        with allowing_missing():
            rows = movement._signals(next(movement._pieces(tracks, 30))[1], is_solid=True)
        return np.nan_to_num(rows.take(range(300), axis=1, mode="wrap"))

    started = time.perf_counter()
    given = np.stack([signals(clip["tracks"]) for clip in clips])
    preparing = (time.perf_counter() - started) / len(clips)
    with tempfile.NamedTemporaryFile(suffix=".npz") as file:
        np.savez(file.name, given, labels, learn)
        theirs, their_accuracy = map(
            float, subprocess.check_output([python, "-c", _RIVAL, file.name]).split()
        )
    theirs += preparing  # both times then run from the joints to the vector
    print(f"ours: {1000 * took:.1f} ms per clip, {accuracy:.1%} right")
    print(f"MultiRocket: {1000 * theirs:.1f} ms, {their_accuracy:.1%}. Speed: {theirs / took:.1f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
