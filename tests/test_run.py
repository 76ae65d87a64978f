"""The whole job from the command line, on a private cluster of its own."""

import json
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import av
import librosa
import numpy as np
import pytest

from dancerec import ClipError, DancerecError, Recognizer
from dancerec.config.job_files import load_settings
from dancerec.features.mel import Mel
from dancerec.media.encode import encode_mp4
from dancerec.media.source import InMemoryClip
from dancerec.pipeline import demo
from dancerec.storage import spreadsheet
from tests import files
from tests.browser import assert_quiet, find
from tests.commands import dancerec, json_lines, rows

QUICK = [
    *("--preset", "small", "--streams", "vision,audio"),
    *("--set", "fusion.members=1", "--set", "search.candidates=30"),
    *("--set", "vision={epochs: 1, min_steps: 4, batch_size: 4}"),
    *("--set", "audio={epochs: 2, min_steps: 30, batch_size: 4, crop_seconds: 0.5}"),
]
FORMULA, ESCAPE = "=cmd()", "../x"


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    paths = files.dances(folder, 6)
    splits = ["train"] * 6 + ["val"] * 2 + ["test"] * 4
    table = [[path, (FORMULA, ESCAPE)[n % 2], splits[n]] for n, path in enumerate(paths)]
    (folder / "empty.mp4").touch()
    table += [
        [shutil.copy(paths[0], folder / "copy.mp4"), FORMULA, "test"],
        [files.write(folder / "mute.mp4", audio=None), ESCAPE, "train"],
        [files.write(folder / "song.m4a", video=None), "", ""],
        ["empty.mp4", ESCAPE, "train"],
        ["absent.mp4", ESCAPE, "train"],
    ]
    spreadsheet.write(str(folder / "clips.csv"), ["path", "label", "split"], table)
    trace, out = folder / "trace", folder / "out"
    strace = ["strace", "-fqq", "--seccomp-bpf", "-e", "trace=connect,sendto", "-o", trace]
    done = dancerec(
        "run",
        folder / "clips.csv",
        "--out",
        out,
        *QUICK,
        before=strace * bool(shutil.which("strace")),
    )
    metrics = json.loads((out / "metrics.json").read_text())
    predictions = rows(out / "predictions.csv")
    return SimpleNamespace(**locals())


def test_the_figures_follow_the_contract(job):
    assert job.metrics["clips"] == {
        "train": 7, "val": 2, "test": 5, "leaking": 1,
        "extracted": 15, "reused": 0, "failed": 2, "missing": 1,
    }  # fmt: skip
    assert job.metrics["test"].keys() >= {"vision", "audio", "average", "svm", "model"}
    for figures in job.metrics["test"].values():
        assert figures["accuracy_ci95"][0] <= figures["accuracy"] <= figures["accuracy_ci95"][1]
        assert figures["f1"].keys() == {FORMULA, ESCAPE}
    assert job.metrics["test"]["audio"]["accuracy"] == 1
    assert (job.metrics["search"]["candidates"], job.metrics["search"]["folds"]) == (30, 7)
    assert job.metrics["seconds"].keys() >= {"extract", "train", "search", "total"}
    assert re.search(r"all +SVM .*\d%", job.done.stdout)
    assert load_settings(job_file=str(job.out / "config.yaml")).search.candidates == 30


def test_a_copy_of_a_training_clip_is_left_out_of_the_headline(job):
    assert job.metrics["test"]["model"]["clips"] == 4
    assert job.metrics["test_as_published"]["model"]["clips"] == 5
    assert "1 of the 5 test clips share a group" in job.done.stdout


def test_failures_are_listed_and_all_other_clips_predicted(job):
    reasons = {Path(row["path"]).name: row["reason"] for row in rows(job.out / "failures.csv")}
    assert {name: reason[:8] for name, reason in reasons.items()} == {
        "empty.mp4": "is empty",
        "absent.mp4": "does not",
    }
    assert [row["path"] for row in job.predictions] == [str(row[0]) for row in job.table[:-2]]


def test_labels_stay_text(job):
    assert {row["predicted"] for row in job.predictions} == {f"'{FORMULA}", ESCAPE}
    assert not list(job.folder.rglob("x*"))
    assert {path.suffix for path in (job.out / "model").iterdir()} == {".json", ".safetensors"}


def test_the_report_shows_the_run(job, browser):
    page = job.out / "report.html"
    browser.get(page.as_uri())
    assert (
        f"{job.metrics['test']['model']['accuracy']:.1%} of 4 clips" in find(browser, "h1")[0].text
    )
    cell = find(browser, "#matrix button")[0]
    cell.click()
    widths = [image.get_property("naturalWidth") for image in find(browser, "#cell .card img")]
    assert widths == [128] * int(cell.text)
    assert len(find(browser, "#curves svg.chart")) == 4
    assert "empty.mp4" in find(browser, "main")[0].text
    assert_quiet(browser, page)


def test_a_timeline_finds_the_dances_of_a_show_in_order(job, tmp_path):
    rng, acts = np.random.default_rng(0), [("wave", "waltz"), ("kick", "swing")]
    images = [image for move, _ in acts for image in demo.draw_dancer(move, 0.5, rng, seconds=6)]
    samples = np.concatenate([demo.play(tune, 0.5, rng, seconds=6) for _, tune in acts])
    show, vtt, page = (tmp_path / f"show.{suffix}" for suffix in ("mp4", "vtt", "html"))
    show.write_bytes(encode_mp4(images, demo.FRAME_RATE, samples))
    options = ["--json", "--window", 3, "--vtt", vtt, "--html", page]
    segments = json_lines(dancerec("timeline", job.out, show, *options))
    assert [list(one) for one in segments] == [["start", "end", "label", "confidence"]] * 2
    assert [one["label"] for one in segments] == [FORMULA, ESCAPE]
    edges = [one[edge] for one in segments for edge in ("start", "end")]
    assert edges == pytest.approx([0, 6, 6, 12], abs=2)
    assert vtt.read_text().count(" --> ") == page.read_text().count("<button data-start") == 2


def test_rays_chatter_goes_to_its_log(job):
    assert "Started a local Ray instance" in (job.out / "ray.log").read_text()
    assert not re.search(r"INFO|WARN|pid=", job.done.stdout + job.done.stderr)


def test_nothing_leaves_the_machine(job):
    if not job.trace.exists():
        pytest.skip("strace is not installed")
    addresses = set(re.findall(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"', job.trace.read_text()))
    assert "127.0.0.1" in {address.removeprefix("::ffff:") for address in addresses}
    assert addresses <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}


def test_predict_agrees_and_never_imports_ray(job):
    asked = [row for row in job.predictions if row["split"] in ("test", "")]
    paths = [job.folder / "empty.mp4", *(row["path"] for row in asked)]
    done = dancerec(
        "predict", job.out / "model", *paths, "--json", status=1, python=["-Ximporttime"]
    )
    broken, *answers = json_lines(done)
    assert broken.keys() == {"path", "error"}
    for answer, row in zip(answers, asked, strict=True):
        assert (answer["path"], answer["label"]) == (row["path"], row["predicted"].lstrip("'"))
        assert max(answer["probabilities"].values()) == pytest.approx(
            float(row["confidence"]), abs=0.02
        )
        assert sum(answer["probabilities"].values()) == pytest.approx(1)
    imported = set(re.findall(r"\| +(\w+)$", done.stderr, re.MULTILINE))
    assert "torch" in imported
    assert "ray" not in imported


def test_a_model_that_is_moved_still_opens_in_python(job, tmp_path):
    moved = shutil.copytree(job.out / "model", tmp_path / "moved")
    recognizer = Recognizer.load(moved)
    assert recognizer.predict(job.paths[-1]).label == ESCAPE
    with pytest.raises(ClipError, match="does not exist"):
        recognizer.predict(tmp_path / "absent.mp4")
    next(moved.glob("audio-*")).unlink()
    with pytest.raises(DancerecError, match="is missing"):
        Recognizer.load(moved)


def test_clips_in_memory_and_in_batches_get_the_files_answers(job):
    recognizer, path = Recognizer.load(job.out), job.paths[-1]
    with av.open(path) as container:
        frames = np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])
    with av.open(path) as container:
        samples = np.hstack([frame.to_ndarray() for frame in container.decode(audio=0)])
    samples = librosa.resample(samples[0], orig_sr=22050, target_sr=48000)
    clip = InMemoryClip(frames=frames, frame_rate=15, samples=samples, sample_rate=48000)
    in_memory, broken, batched = recognizer.predict_many([clip, job.folder / "empty.mp4", path])
    alone = recognizer.predict(path).probabilities
    assert isinstance(broken, ClipError)
    assert batched.probabilities == pytest.approx(alone, abs=0.01)
    assert in_memory.probabilities == pytest.approx(alone, abs=0.03)
    with pytest.raises(DancerecError, match=r"not \(45, 3, 240, 320\) uint8"):
        InMemoryClip(frames=frames.transpose(0, 3, 1, 2), frame_rate=15)


def test_a_model_records_its_versions_and_one_from_the_future_is_refused(job, monkeypatch):
    assert json.loads((job.out / "model/model.json").read_text())["versions"] == {
        "features": {"frames": 2, "flow": 2, "pose": 2, "mel": 1, "activity": 1},
        "streams": {"vision": 1, "audio": 1},
    }
    monkeypatch.setattr(Mel, "version", 0)
    with pytest.raises(DancerecError, match=r"needs a later dancerec.*version 1 of mel"):
        Recognizer.load(job.out)


def test_real_copies_of_one_clip_get_the_same_answer(job, data):
    recognizer = Recognizer.load(job.out / "model")
    clean = recognizer.predict(data / "same-clip/clean.mp4")
    others = ("cut-", "empty", "error", "half", "no-", "sound-only")
    for path in (data / "same-clip").iterdir():
        if not path.name.startswith(others):
            assert recognizer.predict(path).probabilities == pytest.approx(
                clean.probabilities, abs=0.1
            )


def test_a_second_run_with_other_test_labels_does_no_work_and_gives_the_same_model(job):
    model = (job.out / "model/model.json").read_text()  # its files are named by their hashes
    table = [
        [path, "other" if split == "test" else label, split] for path, label, split in job.table
    ]
    spreadsheet.write(str(job.folder / "relabelled.csv"), ["path", "label", "split"], table)
    done = dancerec("run", job.folder / "relabelled.csv", "--out", job.out, *QUICK)
    metrics = json.loads((job.out / "metrics.json").read_text())
    assert (metrics["clips"]["extracted"], metrics["clips"]["reused"]) == (0, 15)
    assert done.stderr.count("already done") == 2
    assert not re.search("steps|trials|Scoring", done.stderr)
    assert metrics["test"]["model"]["accuracy"] == 0
    assert (job.out / "model/model.json").read_text() == model
