"""Long recordings cut into windows, and the second paper's protocol from end to end."""

import json
import re
from pathlib import Path
from types import SimpleNamespace

import av
import cv2
import numpy as np
import pytest

from dancerec import ClipError, Recognizer
from dancerec.cli import display
from dancerec.config.job_files import load_settings
from dancerec.config.settings import Settings
from dancerec.features import make_features
from dancerec.features.extractor import Extractor
from dancerec.features.frames import decompress
from dancerec.media.decoder import Decoder
from dancerec.media.source import FrameRequest
from dancerec.media.windows import cut, own_pieces, shared_pieces
from dancerec.pipeline import demo
from dancerec.pipeline.train import train
from dancerec.pipeline.words_table import words_table
from tests import files, skeletons
from tests.commands import dancerec, json_lines, rows

JOB = str(Path(__file__).parents[1] / "jobs/folk-dances.yaml")
SMALLER = [
    "windows={length: 25, overlap: 20}",
    "words={small: 10, large: 40, folds: 2}",
    "trajectories.size=60",
    "search={candidates: 10, folds: 2}",
    "resources.gpus=false",
]
SETTINGS = load_settings(job_file=JOB, assignments=SMALLER)


def sweep(path, names, settings):
    extractor = Extractor(make_features(names, settings), device="cpu", timeout_seconds=60)
    source = files.source(path)
    contents = extractor.contents(source)
    spans = cut(contents, *contents.stretch(source), settings.windows)
    edges = own_pieces(contents.stretch(source), spans)
    return spans, list(extractor.sweep(source, spans, edges)), extractor


def test_windows_are_slices_of_one_pass_over_the_recording(tmp_path, monkeypatch):
    decoded, read = [], Decoder.read

    def counting(self, source, contents, requests):
        if isinstance(request := requests.get("trajectories"), FrameRequest):
            decoded.extend(request.indices.ravel())
        return read(self, source, contents, requests)

    monkeypatch.setattr(Decoder, "read", counting)
    images = list(demo.draw_dancer("jump", 0.5, np.random.default_rng(0), seconds=20))
    path = files.write(tmp_path / "long.mp4", seconds=10, draw=lambda t: images[round(t * 30)])
    settings = load_settings(job_file=JOB, assignments=["trajectories.size=60"])
    spans, windows, extractor = sweep(path, ["trajectories", "frames", "mel"], settings)
    np.testing.assert_allclose(spans * 30, np.arange(11)[:, None] * 20 + (0, 100), atol=0.01)
    assert decoded == list(range(300))

    whole = extractor.extract(files.source(path)).features["trajectories"]
    for (start, end), window in zip(spans, windows, strict=True):
        inside = (whole["seconds"][:, 0] >= start) & (whole["seconds"][:, 1] < end)
        assert inside.any()
        assert np.array_equal(window["trajectories"]["histograms"], whole["histograms"][inside])
        assert window["mel"]["seconds"][[0, -1]] == pytest.approx([start, end], abs=0.05)
        for chunk, seconds in enumerate(window["frames"]["seconds"]):
            assert start <= seconds.mean() < end
            image = decompress(window["frames"], chunk)[0]
            expected = cv2.resize(images[round(seconds[0] * 30)], image.shape[1::-1])
            assert np.percentile(cv2.absdiff(image, expected), 99) < 40


def test_a_short_recording_is_one_window_and_sound_is_cut_too(tmp_path):
    short = files.write(tmp_path / "short.mp4", seconds=0.5)
    song = files.write(tmp_path / "song.wav", seconds=1.2, video=None, audio="pcm_s16le")
    assert sweep(short, ["mel"], SETTINGS)[0].tolist() == [[0, 0.5]]
    spans, windows, _ = sweep(song, ["mel", "frames"], SETTINGS)
    assert len(spans) == 3
    assert all(window["mel"] and not window["frames"] for window in windows)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.avi"])
@pytest.mark.parametrize("b_frames", ["0", "2"])
def test_damage_costs_only_the_windows_that_hold_it(name, b_frames, tmp_path):
    options = {"g": "15", "bf": b_frames}
    path = files.write(tmp_path / name, seconds=13, options=options)
    with av.open(path) as container:
        packets = [(p.dts * p.time_base, p.pos, p.size) for p in container.demux(video=0) if p.dts]
    data = bytearray(path.read_bytes())
    for _, position, size in (one for one in packets if 4.3 < one[0] - packets[0][0] < 5.4):
        first, last = {"a.mp4": (0, size), "a.ts": (32, 188)}.get(name, (8, max(size, 8)))
        data[position + first : position + last] = bytes(last - first)  # the framing stays
    path.write_bytes(data)
    settings = load_settings(assignments=["windows.length=2", "frames.size=108"])
    extractor = Extractor(
        make_features(["frames", "mel"], settings), device="cpu", timeout_seconds=60
    )
    spans = np.arange(0, 12, 2)[:, None] + (0, 2)
    windows = list(extractor.sweep(files.source(path), spans, own_pieces((0, 13), spans)))
    assert name != "a.mp4" or isinstance(windows[2], ClipError)
    for window in windows[:2] + windows[3:]:
        frames = window["frames"]
        shown = decompress(frames, 0)[7].astype(int)
        assert np.abs(shown - files.scene(frames["seconds"][0, 7])).mean() < 5


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    """One recording of each dance to learn from, and one to test on."""
    folder = tmp_path_factory.mktemp("archive")
    for seed, name in enumerate(["train/wave", "train/kick", "test/wave", "test/kick"]):
        seconds = 12 if "train" in name else 4
        images = list(demo.draw_dancer(name[-4:], 0.45, np.random.default_rng(seed), seconds))
        draw = lambda t, images=images: images[round(t * 15)]  # noqa: E731
        files.write(folder / name / "show.mp4", seconds=seconds, rate=15, draw=draw, audio=None)
    return folder


@pytest.fixture(scope="module")
def job(archive, ray_cluster, tmp_path_factory):
    out = tmp_path_factory.mktemp("out")
    metrics = train(str(archive), out=str(out), settings=SETTINGS.changed({"words.power": 2}))
    return SimpleNamespace(out=out, metrics=metrics)


def test_check_counts_the_windows_of_each_class(archive):
    options = ["--config", JOB, "--set", SMALLER[0]]
    assert re.search(
        r"Windows +train +test +all\n.*\nkick +32 +8 +40",
        dancerec("check", archive, *options).stdout,
    )
    lines = json_lines(dancerec("check", archive, *options, "--json"))
    assert [line["windows"] for line in lines] == [8, 8, 32, 32]


def test_one_training_recording_a_class_is_scored_by_window_and_by_recording(job):
    assert (job.metrics["clips"]["train"], job.metrics["clips"]["test"]) == (64, 16)
    assert job.metrics["test"]["words"]["accuracy"] > 0.8
    assert job.metrics["test_by_recording"]["model"].items() >= {"clips": 2, "accuracy": 1}.items()
    windows = rows(job.out / "windows.csv")
    assert len(windows) == 80
    assert all(f"/{row['split']}/" in row["path"] for row in windows)


def test_predict_gives_a_recording_the_answer_of_its_windows(job):
    recognizer = Recognizer.load(job.out)
    for row in rows(job.out / "predictions.csv")[:2]:
        answer = recognizer.predict(row["path"])
        assert answer.label == row["predicted"] == row["label"]
        assert answer.confidence == pytest.approx(float(row["confidence"]), abs=0.01)


def test_the_papers_table_has_its_17_rows(job, archive, capsys):
    table = words_table(str(archive), out=str(job.out), settings=SETTINGS)
    assert table == json.loads((job.out / "words-table/words-table.json").read_text())
    assert table[1]["accuracy"] > 0.8
    capsys.readouterr()
    display.words_table(table, 10, 40, 5)
    lines = capsys.readouterr().out.strip().splitlines()[2:]
    assert [line.split("  ")[0] for line in lines] == [
        "BoW 10", "BoW 40", *["GoW 10"] * 5, *["GoW 40"] * 5, *["GoW 10 through 40"] * 5,
    ]  # fmt: skip


@pytest.mark.parametrize("span", [(0, 8), (2.6, 10.6), (7.3, 13)])
def test_sound_and_skeletons_that_are_sliced_from_pieces_are_those_of_the_window(span, tmp_path):
    tune = demo.play("swing", 0.5, np.random.default_rng(0), seconds=13) * np.geomspace(
        0.1, 1, 13 * 22_050
    )
    song = files.write(
        tmp_path / "song.wav", seconds=13, video=None, audio="pcm_s16le", sample_rate=22_050,
        play=lambda t: tune[np.round(t * 22_050).astype(int)].astype("f4"),
    )  # fmt: skip
    dancer = skeletons.save(tmp_path / "dancer.npz", skeletons.dance("left", seconds=13))
    extractor = Extractor(
        make_features(["mel", "onsets", "tracks"], Settings()), device="cpu", timeout_seconds=60
    )
    [heard], [seen] = (
        extractor.sweep(files.source(p), np.array([span]), shared_pieces(13))
        for p in (song, dancer)
    )
    np.testing.assert_equal(
        seen["tracks"], extractor.extract(files.source(dancer, *span)).features["tracks"]
    )
    whole = extractor.extract(files.source(song)).features
    for name, array in (("mel", "levels"), ("onsets", "strength")):
        columns = whole[name]["seconds"].searchsorted(heard[name]["seconds"] - 0.005)
        assert (np.diff(columns) == 1).all()
        assert heard[name]["seconds"][[0, -1]] == pytest.approx(span, abs=0.05)
        assert (
            np.corrcoef(heard[name][array].ravel(), whole[name][array][:, columns].ravel())[0, 1]
            > 0.99
        )
