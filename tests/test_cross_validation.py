from dataclasses import replace

import numpy as np
import pytest

from dancerec import Recognizer, demo, pipeline, spreadsheet
from dancerec.config import Settings
from dancerec.learning import Learner, cross_validation
from dancerec.streams.audio import Audio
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
    return pipeline.run(f"{folder}/{name}.csv", **places, settings=SETTINGS)


def test_every_clip_is_tested_once_and_the_model_learns_from_all(songs, ray_cluster, caplog):
    with caplog.at_level("INFO", "dancerec"):
        metrics = run(songs, "true", TUNES * 10)
    assert "Skipping words" in caplog.text
    assert metrics["cross_validation"] == {"folds": 3}
    assert metrics["test"]["model"]["clips"] == metrics["clips"]["train"] == 60
    assert metrics["test"]["model"]["accuracy"] > 0.9
    assert [row["split"] for row in rows(songs[0] / "true/predictions.csv")] == ["test"] * 60
    recognizer = Recognizer.load(songs[0] / "true")
    assert [recognizer.predict(songs[0] / f"{n}-0.wav").label for n in range(3)] == TUNES


def test_with_shuffled_labels_accuracy_falls_to_chance(songs, ray_cluster):
    metrics = run(songs, "shuffled", np.random.default_rng(0).permutation(TUNES * 10))
    # Thirty songs guessed at one in three stay under 52% in 49 draws out of 50.
    assert max(figures["accuracy"] for figures in metrics["test"].values()) < 0.52
    assert metrics["unsure"]["share"] > 0.7


def test_five_folds_share_five_fits_and_none_sees_its_test_clips(tmp_path):
    clips = tones(tmp_path, 40)
    lessons, held = cross_validation(clips, Settings(cross_validate=5))
    assert (np.sum(held, axis=0) == 1).all()
    fits = set()
    for lesson, tested in zip(lessons, held, strict=False):
        assert not set(lesson.train.groups) & set(clips.groups[tested])
        fits |= {lesson.train.where(lesson.shares != member).identity for member in (0, 1)}
    assert len(fits) == 5
    assert len(lessons[-1].train) == 40


def test_no_network_goes_without_a_class_for_the_sake_of_sharing(tmp_path, monkeypatch):
    learnt = []

    def fit_all(self, fittings):
        learnt.extend(set(fitting.train.labels) for fitting in fittings)
        return [{"nothing": np.zeros(1)} for _ in fittings]

    monkeypatch.setattr(Audio, "fit_all", fit_all)
    clips = replace(tones(tmp_path, 12), labels=np.arange(12) // 3)
    settings = Settings(streams="audio", cross_validate=5)
    lessons, _ = cross_validation(clips, settings)
    Learner(settings, list("abcd"), f"{tmp_path}/fits", runners=None).fit_streams(lessons)
    assert {len(classes) for classes in learnt} == {4}
