import numpy as np
import pyarrow.parquet as pq
import pytest

from dancerec import Recognizer
from dancerec.config.settings import CorpusSettings, Settings
from dancerec.corpus.reader import read_corpus
from dancerec.errors import UsageError
from dancerec.inference.recognizer import open_predictor
from dancerec.pipeline.label import label_segments
from tests import files
from tests.commands import dancerec, json_lines, rows

KINETICS = {
    "ballet": "dancing ballet",
    "belly_dancing": "belly dancing",
    "gangam_style": "dancing gangnam style",
    "macarena": "dancing macarena",
    "salsa": "salsa dancing",
}
COLOURS = ["a red screen", "a blue screen"]


def test_kinetics_dances_are_named_and_other_things_are_unsure(data):
    others = sorted(data.glob("ucf7/*/*_g08_c01.mp4"))[:3]
    paths = [data / f"in-the-wild/{name}.mp4" for name in KINETICS]
    answers = json_lines(dancerec("predict", "zero-shot", *paths, *others, "--json"))
    assert (
        sum(one["label"] == name for one, name in zip(answers, KINETICS.values(), strict=False))
        >= 4
    )
    assert [one["unsure"] for one in answers[5:]] == [True] * 3
    assert {len(one["probabilities"]) for one in answers} == {15}


def test_labels_go_with_zero_shot_and_must_be_a_choice(tmp_path):
    with pytest.raises(UsageError, match="but got 1"):
        Recognizer.load("zero-shot", labels=["Salsa", "salsa ", ""])
    with pytest.raises(UsageError, match="classes of its own"):
        Recognizer.load(tmp_path, labels=["salsa", "kathak"])


def test_answers_are_not_reused_when_a_thing_that_is_no_dance_becomes_a_label():
    few, more = (
        open_predictor("zero-shot", ["a", "b", *own]) for own in ([], ["a person talking"])
    )
    assert few.identity != more.identity


def test_an_archive_is_segmented_into_a_table_that_is_a_corpus(tmp_path, ray_cluster):
    def draw(seconds):
        return np.full((108, 192, 3), (220, 0, 0) if seconds < 4 else (0, 0, 220), "u1")

    show = files.write(tmp_path / "archive/show.mp4", seconds=8, rate=5, draw=draw, audio=None)
    (tmp_path / "archive/broken.mp4").touch()
    out, model = tmp_path / "out", ("zero-shot", COLOURS, 0)
    job = {"out": str(out), "settings": Settings(resources={"gpus": False})}
    job |= {"window_seconds": 4, "step_seconds": 4}
    counts = label_segments(model, str(show.parent), **job)["clips"]
    assert (counts["extracted"], counts["failed"]) == (1, 1)
    expected = [(str(show), 0, 4, COLOURS[0]), (str(show), 4, 8, COLOURS[1])]
    assert [
        tuple(row.values())[:4] for row in pq.read_table(out / "segments.parquet").to_pylist()
    ] == expected
    clips = read_corpus(str(out / "segments.csv"), CorpusSettings())
    assert [(clip.path, clip.start, clip.end, clip.label) for clip in clips] == expected

    corrected = (out / "segments.csv").read_text().replace(COLOURS[0], "flamenco")
    (out / "segments.csv").write_text(corrected)
    counts = label_segments(model, str(show), **job)["clips"]
    assert counts["reused"] == 1
    assert (out / "segments.csv").read_text() == corrected
    assert [row["label"] for row in rows(out / "segments-2.csv")] == COLOURS
