"""The streams that are one vector and a kernel ridge classifier."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

from dancerec.classifiers import kernel_ridge
from dancerec.classifiers.kernel_ridge import HELD_OUT
from dancerec.classifiers.novelty import fit_novelty, novelty_of
from dancerec.config.settings import Settings
from dancerec.corpus.folds import make_folds
from dancerec.features import make_features
from dancerec.features.pose.features import Tracks
from dancerec.media.source import Sound
from dancerec.pipeline import demo
from dancerec.streams import vector
from dancerec.streams.base import FitRequest
from dancerec.streams.kinematics import Kinematics
from dancerec.streams.rhythm import Rhythm, find_beats
from tests import files
from tests.examples import Given, Here, fitted, stored_examples
from tests.test_features import extract

SETTINGS = Settings()


def heard(samples):
    features = make_features(Rhythm.reads, SETTINGS)
    return {name: one.compute(Sound(samples.astype("f4"), 0)) for name, one in features.items()}


def tune(name, seed, beat_seconds=None):
    rng = np.random.default_rng(seed)
    return heard(demo.play(name, beat_seconds or rng.uniform(0.45, 0.55), rng, seconds=8))


def test_the_beat_is_found():
    tempo, beats = find_beats(tune("waltz", 0, beat_seconds=0.5)["onsets"])
    assert tempo == pytest.approx(120, abs=4)
    assert np.diff(beats[1:-1]) * 512 / 22050 == pytest.approx(0.5, abs=0.05)


def test_rhythm_tells_metres_at_one_tempo_and_finds_applause_strange(tmp_path):
    labels, names = np.arange(45) % 3, ["waltz", "march", "swing"]
    clips = [tune(names[label], seed) for seed, label in enumerate(labels)]
    _, score = fitted(Rhythm(SETTINGS), stored_examples(tmp_path, clips[:30], labels[:30]), 3)
    logits, novelty, _ = score(clips[30:])
    assert (logits.argmax(axis=1) == labels[30:]).all()
    rng = np.random.default_rng(0)
    claps = np.convolve(
        rng.random(176_400) < 0.002, rng.normal(size=300) * np.geomspace(1, 0.01, 300)
    )
    assert score([heard(claps)]).novelty[0] > 3 > 1 > np.median(novelty)
    assert np.isfinite(score([heard(np.ones(10)), heard(np.ones(50_000))]).logits).all()


def test_rhythm_knows_a_metre_at_a_tempo_that_it_has_only_heard_from_another(tmp_path):
    labels, names = np.arange(12) % 2, ["waltz", "swing"]
    clips = [tune(names[label], seed, (0.5, 0.46)[label]) for seed, label in enumerate(labels)]
    _, score = fitted(Rhythm(SETTINGS), stored_examples(tmp_path, clips, labels), 2)
    swapped = [tune("waltz", 20, 0.46), tune("swing", 21, 0.5)]
    assert score(swapped).logits.argmax(axis=1).tolist() == [0, 1]


def test_rhythm_hears_the_treble_and_knows_when_it_was_cut_off():
    rng = np.random.default_rng(0)
    march = demo.play("march", 0.5, rng, seconds=8)
    spectrum = np.fft.rfft(march)
    spectrum[3700 * 8 :] = 0
    whole, cut = (Rhythm(SETTINGS).describe(heard(one)) for one in (march, np.fft.irfft(spectrum)))
    assert np.isfinite(whole[-1]).all()
    assert np.isnan(cut[-1]).all()
    np.testing.assert_allclose(np.concatenate(cut[1:-1]), np.concatenate(whole[1:-1]), atol=0.1)


@pytest.fixture(scope="module")
def couple(data):
    return extract(data / "bachata/basic/basic.mp4", ["tracks"], "tracks.max_seconds=4")["tracks"]


@given(st.floats(0.3, 3), st.floats(-1, 1), st.floats(-1, 1), st.booleans())
def test_kinematics_ignores_place_size_and_order(couple, scale, x, y, swap):
    order = [1, 0] if swap else [0, 1]
    moved = {
        "keypoints": (couple["keypoints"] * np.array([scale, scale, 1]) + (x, y, 0))[:, :, order],
        "bodies": couple["bodies"][:, :, order],
    }
    before, after = (Kinematics(SETTINGS).describe({"tracks": one}) for one in (couple, moved))
    assert np.isfinite(before).all()
    np.testing.assert_allclose(after, before, atol=1e-6)


def test_a_clip_with_nobody_in_it_has_no_tracks(tmp_path):
    empty = files.write(tmp_path / "empty.mp4", seconds=0.3, audio=None)
    assert extract(empty, ["tracks"])["tracks"] is None


def test_tracks_of_unequal_pieces_join_and_even_one_frame_is_described(couple):
    first, short = ({name: rows[:, :n] for name, rows in couple.items()} for n in (40, 1))
    joined = Tracks(SETTINGS.tracks, SETTINGS.pose).window([first, short], 0, 8)
    assert joined["bodies"].shape[:2] == (2, 1)
    assert np.isfinite(Kinematics(SETTINGS).describe({"tracks": joined})[:155]).all()


def blobs(labels, seed, apart=3):
    return apart * np.eye(8)[labels] + np.random.default_rng(seed).normal(size=(len(labels), 8))


def fit(vectors, labels):
    folds = make_folds(labels, np.arange(len(labels)), 10, seed=0)
    return kernel_ridge.fit_kernel_ridge(vectors, labels, folds, labels.max() + 1, 0)


@pytest.mark.parametrize("landmarks", [1500, 60])
def test_a_rare_class_is_learnt(landmarks, monkeypatch):
    monkeypatch.setattr(kernel_ridge, "LANDMARKS", landmarks)
    labels = np.repeat([0, 1, 2], [200, 200, 12])
    logits = kernel_ridge.kernel_ridge_logits(
        fit(blobs(labels, 0, 5), labels), blobs(np.full(200, 2), 1, 5)
    )
    assert np.mean(logits.argmax(axis=1) == 2) > 0.9


def test_a_class_that_was_left_out_is_novel():
    labels, unseen = np.arange(300) % 3, np.arange(800) % 4
    folds = make_folds(labels, np.arange(300), 10, seed=0)
    found = novelty_of(fit_novelty(blobs(labels, 0, 5), labels >= 0, folds), blobs(unseen, 1, 5))
    assert np.mean(found[unseen == 3] > 2.25) > 0.9
    assert np.mean(found[unseen < 3] > 2.25) < 0.1


def test_held_out_scores_know_nothing_of_their_own_labels():
    labels = np.arange(200) % 4
    state = fit(blobs(labels, 0, apart=0), labels)
    assert np.mean(state[HELD_OUT].argmax(axis=1) == labels) < 0.35


def test_with_many_classes_the_classifier_learns_from_clips_beyond_its_sample(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(vector, "_KERNEL_ALONE", 1000)
    rng, labels = np.random.default_rng(0), np.arange(8000) % 100
    vectors = 0.55 * rng.normal(size=(100, 40))[labels] + rng.normal(size=(8000, 40))
    vectors += rng.normal(size=(8000, 3)) @ rng.normal(0, 2, (3, 40))  # real ones are correlated
    clips, stream = [{"x": {"x": one}} for one in vectors], Given(Settings())
    whole = stored_examples(tmp_path, clips[:6000], labels[:6000])
    sample = whole.where(np.arange(6000) < 400)
    state = stream.fit(FitRequest("", sample, 100, Here(), whole))
    ours, alone = (
        np.mean(score(clips[6000:]).logits.argmax(axis=1) == labels[6000:])
        for score in (stream.scorer(state, 100, "cpu"), fitted(stream, sample, 100)[1])
    )
    rival = (
        LogisticRegression(max_iter=2000)
        .fit(vectors[:6000], labels[:6000])
        .score(vectors[6000:], labels[6000:])
    )
    assert ours > max(rival - 0.01, alone + 0.1)
    assert state["held_out"].shape == (400, 100)
