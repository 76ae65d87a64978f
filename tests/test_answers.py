"""When an answer is unsure, and why."""

import av
import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dancerec import InMemoryClip, Recognizer
from dancerec.cli import display
from dancerec.config.settings import Settings
from dancerec.inference.answers import Doubt, combine, sample_windows
from dancerec.media.recording import Recording
from dancerec.media.source import SAMPLE_RATE, SoundRequest
from dancerec.pipeline.label import label
from dancerec.pipeline.train import train
from dancerec.storage import spreadsheet, stat
from tests import files
from tests.commands import rows
from tests.skeletons import dance, save

QUICK = {"search.candidates": 5, "resources.gpus": False}
DANCES = ["cha-cha", "rumba", "waltz"]


def samples_of(path):
    recording = Recording(stat(str(path)))
    return recording.samples(SoundRequest(0, recording.contents.seconds))


def heard(samples):
    return InMemoryClip(samples=samples, sample_rate=SAMPLE_RATE)


def table_of(paths, location):
    listed = [[path, path.parent.name, path.name.rpartition("-")[0]] for path in paths]
    spreadsheet.write(str(location), ["path", "label", "group"], listed)
    return str(location)


@pytest.fixture(scope="module")
def ballroom(data, ray_cluster, tmp_path_factory):
    """A model that has not heard the second song of each dance."""
    out = tmp_path_factory.mktemp("ballroom")
    paths = [path for path in data.glob("ballroom-music/*/*") if "-02-" not in path.name]
    settings = Settings().changed(QUICK | {"streams": "rhythm,whisper", "cross_validate": 0})
    train(table_of(paths, out / "songs.csv"), out=str(out / "out"), settings=settings)
    return Recognizer.load(out / "out")


def test_three_dances_in_one_file_are_mixed_to_predict_and_to_label(
    ballroom, data, tmp_path, capsys
):
    songs = [samples_of(data / f"ballroom-music/{d}/{d}-03-20s.m4a") for d in DANCES]
    show = np.concatenate([np.resize(song, 100 * SAMPLE_RATE) for song in songs])
    path = files.write(
        tmp_path / "archive/show.wav",
        seconds=300,
        video=None,
        audio="pcm_s16le",
        sample_rate=SAMPLE_RATE,
        play=lambda times: show[np.rint(times * SAMPLE_RATE).astype(int)],
    )
    answer = ballroom.predict(path)
    assert (answer.unsure, answer.reason) == (True, "mixed")
    assert answer.shares == pytest.approx(dict.fromkeys(DANCES, 1 / 3), abs=0.12)
    display.prediction("show.wav", answer)
    assert "timeline" in capsys.readouterr().out
    label(ballroom.choice, str(path.parent), out=str(tmp_path), settings=Settings().changed(QUICK))
    [row] = rows(tmp_path / "predictions.csv")
    assert row["reason"] == "mixed"
    assert float(row["confidence"]) == pytest.approx(answer.confidence, abs=0.01)
    assert ballroom.predict(heard(show[-100 * SAMPLE_RATE :])).label == "waltz"


@pytest.mark.parametrize("name", ["macarena", "belly_dancing", "salsa", "serbian_folk"])
def test_other_music_is_unfamiliar(name, ballroom, data):
    assert ballroom.predict(data / f"in-the-wild/{name}.mp4").reason == "unfamiliar"


def test_new_songs_are_sure_but_not_their_first_three_seconds(ballroom, data):
    paths = sorted(data.glob("ballroom-music/*/*-02-*"))
    whole = [ballroom.predict(path) for path in paths]
    assert [answer.label for answer in whole] == [path.parent.name for path in paths]
    assert np.mean([answer.unsure for answer in whole]) < 0.5
    assert all(ballroom.predict(path, end_seconds=3).unsure for path in paths)


def test_copies_of_one_clip_get_one_answer_from_their_music(ballroom, data):
    names = ["clean.mp4", "browser-recording.webm", "surround-48k.mp4", "sound-only.m4a"]
    first, *others = (ballroom.predict(data / "same-clip" / name) for name in names)
    for other in others:
        assert other.probabilities == pytest.approx(first.probabilities, abs=0.1)


def test_few_clips_get_probabilities_that_mean_something(data, ray_cluster, tmp_path):
    paths = [p for name in DANCES for p in data.glob(f"ballroom-music/{name}/*-0[1-7]-20s*")][:19]
    settings = Settings().changed(QUICK | {"streams": "rhythm", "cross_validate": 3})
    metrics = train(table_of(paths, tmp_path / "few.csv"), out=str(tmp_path), settings=settings)
    answers = rows(tmp_path / "predictions.csv")
    mean = np.mean([float(row["confidence"]) for row in answers])
    assert mean == pytest.approx(metrics["test"]["model"]["accuracy"], abs=0.15)
    assert sum(row["reason"] == "unfamiliar" for row in answers) <= 3


@pytest.fixture(scope="module")
def zero_shot():
    return Recognizer.load(
        "zero-shot", labels=["bachata", "salsa", "tango", "waltz", "ballet", "hip hop"]
    )


def test_a_title_card_and_a_frozen_frame_are_no_dance(zero_shot, data, capsys):
    card = np.zeros((224, 400, 3), np.uint8)
    cv2.putText(card, "Salsa Night", (20, 130), cv2.FONT_HERSHEY_DUPLEX, 2, (255, 255, 255), 3)
    with av.open(data / "in-the-wild/salsa.mp4") as video:
        frame = next(video.decode(video=0)).to_ndarray(format="rgb24")
    panned = [frame[:200, n : n + 260] for n in range(20)]
    for frames in ([card // 2, *[card] * 19], [frame] * 20, panned):
        answer = zero_shot.predict(InMemoryClip(frames=np.array(frames), frame_rate=5))
        assert (answer.label, answer.unsure, answer.reason) == (None, True, "no dance")
    display.prediction("card.mp4", answer)
    assert capsys.readouterr().out == "card.mp4: unsure, no dance\n"


def test_zero_shot_is_not_sure_that_bachata_is_the_dance_that_it_was_trained_on(zero_shot, data):
    answer = zero_shot.predict(data / "bachata/basic/basic.mp4")
    assert answer.unsure or answer.label == "bachata"
    ballet = zero_shot.predict(data / "in-the-wild/ballet.mp4")
    assert (ballet.label, ballet.unsure) == ("ballet", False)


def test_a_trained_model_finds_no_dance_in_a_frozen_pose(ray_cluster, tmp_path):
    for number in range(8):
        move = ["left", "right"][number % 2]
        save(tmp_path / f"corpus/{move}/{number}.npz", dance(move, number))
    save(tmp_path / "corpus/frozen.npz", dance("left")[[30] * 120])
    settings = Settings().changed(QUICK | {"streams": "movement"})
    metrics = train(str(tmp_path / "corpus"), out=str(tmp_path / "out"), settings=settings)
    assert metrics["cross_validation"] == {"folds": 5}
    [frozen] = [row for row in rows(tmp_path / "out/predictions.csv") if not row["label"]]
    assert (frozen["predicted"], frozen["unsure"], frozen["reason"]) == ("", "true", "no dance")


def test_a_title_card_within_a_recording_takes_no_part_in_its_answer():
    windows = np.array([[0.1, 0.9], [0.1, 0.9], [0.8, 0.2]])
    answer = combine(windows, np.array([Doubt.NO_DANCE, Doubt.NO_DANCE, Doubt.NONE]), 0.6)
    assert (answer.probabilities.tolist(), answer.doubt) == ([0.8, 0.2], Doubt.NONE)


@given(st.floats(0, 100), st.floats(20, 80_000), st.floats(0, 8))
def test_a_long_clips_windows_are_few_apart_and_across_it(start, seconds, clip_seconds):
    spans = sample_windows(start, start + seconds, clip_seconds) - start
    assert 2 <= len(spans) <= 9
    assert (np.diff([0, *spans.ravel(), seconds]) > -1e-9).all()
    assert spans[0, 0] < seconds / 4 < seconds * 3 / 4 < spans[-1, 1]
