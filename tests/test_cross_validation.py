from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest

from dancerec import Recognizer
from dancerec.config.settings import Settings
from dancerec.pipeline import demo
from dancerec.pipeline.train import train
from dancerec.storage import spreadsheet
from dancerec.training.fit import Fitter
from dancerec.training.folds import cross_validation
from tests import files
from tests.commands import rows
from tests.examples import tones

SETTINGS = Settings().changed(
    {
        "streams": "rhythm,words",
        "cross_validate": 3,
        "search.candidates": 10,
        "resources.gpus": False,
    }
)
TUNES = ["waltz", "march", "swing"]


@pytest.fixture(scope="module")
def songs(tmp_path_factory):
    """Thirty songs of two clips each. A song's clips are nearly alike, so any leak would show."""
    folder, table = tmp_path_factory.mktemp("songs"), []
    for song in range(30):
        rng = np.random.default_rng(song)
        samples = demo.play(TUNES[song % 3], rng.uniform(0.4, 0.6), rng, seconds=5)
        for take in range(2):
            play = lambda t, s=samples * (1 - take / 9): s[np.rint(t * 22050).astype(int)]  # noqa: E731
            path = folder / f"{song}-{take}.wav"
            files.write(
                path, seconds=5, video=None, audio="pcm_s16le", sample_rate=22050, play=play
            )
            table.append([path, song])
    return folder, table


def run(songs, name, labels):
    folder, table = songs
    listed = [[path, labels[song], song] for path, song in table]
    spreadsheet.write(f"{folder}/{name}.csv", ["path", "label", "group"], listed)
    places = {"out": f"{folder}/{name}", "store": f"{folder}/store"}
    return train(f"{folder}/{name}.csv", **places, settings=SETTINGS)


def test_every_clip_is_tested_once_and_the_model_learns_from_all(songs, ray_cluster, caplog):
    with caplog.at_level("INFO", "dancerec"):
        metrics = run(songs, "true", TUNES * 10)
    assert "Skipping words" in caplog.text
    assert metrics["cross_validation"] == {"folds": 3}
    assert metrics["test"]["model"]["clips"] == metrics["clips"]["train"] == 60
    assert metrics["test"]["model"]["accuracy"] > 0.9
    assert [row["split"] for row in rows(songs[0] / "true/predictions.csv")] == ["test"] * 60
    saved = pq.read_table(songs[0] / "true/manifest.parquet")
    assert sorted(saved["fold"].to_pylist()) == [0] * 20 + [1] * 20 + [2] * 20
    recognizer = Recognizer.load(songs[0] / "true")
    assert [recognizer.predict(songs[0] / f"{n}-0.wav").label for n in range(3)] == TUNES


def test_with_shuffled_labels_accuracy_falls_to_chance(songs, ray_cluster):
    metrics = run(songs, "shuffled", np.random.default_rng(0).permutation(TUNES * 10))
    # Thirty songs guessed at one in three stay under 52% in 49 draws out of 50.
    assert max(figures["accuracy"] for figures in metrics["test"].values()) < 0.52
    assert metrics["unsure"]["share"] > 0.7


def test_five_folds_share_five_fits_and_none_sees_its_test_clips(tmp_path):
    clips = tones(tmp_path, 40)
    held = [fold.held for fold in clips.folds(5, seed=0)]
    training_sets = cross_validation(clips, np.argmax(held, axis=0), members=2)
    fits = set()
    for training_set, tested in zip(training_sets, held, strict=False):
        assert not set(training_set.train.groups) & set(clips.groups[tested])
        fits |= {
            training_set.train.where(training_set.blind_member != member).identity
            for member in (0, 1)
        }
    assert len(fits) == 5
    assert len(training_sets[-1].train) == 40


def test_no_network_goes_without_a_class_for_the_sake_of_sharing(tmp_path, monkeypatch):
    learnt = []

    def states(self, due):
        learnt.extend(set(one.train.labels) for _, one in due.values())
        return [(place, {"nothing": np.zeros(1)}) for place in due]

    monkeypatch.setattr(Fitter, "_states", states)
    clips = replace(tones(tmp_path, 12), labels=np.arange(12) // 3)
    settings = Settings(streams="audio", cross_validate=5)
    folds = np.argmax([fold.held for fold in clips.folds(5, seed=0)], axis=0)
    training_sets = cross_validation(clips, folds, members=2)
    Fitter(settings, list("abcd"), f"{tmp_path}/fits", executor=None).fit_streams(training_sets)
    assert {len(classes) for classes in learnt} == {4}
