"""From an unlabelled archive to a model: docs/archive.md, and what its commands promise."""

import json
import re
import shlex
import shutil
from contextlib import chdir
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pympi import Eaf

import dancerec
from dancerec.config.settings import Settings
from dancerec.features.store import Store
from dancerec.media.encode import encode_mp4
from dancerec.pipeline import demo
from dancerec.pipeline.evaluate import evaluate
from dancerec.pipeline.extract import extract
from dancerec.pipeline.index import index
from dancerec.pipeline.label import label_segments
from dancerec.pipeline.train import train
from dancerec.storage import spreadsheet
from tests import commands, files, skeletons
from tests.browser import assert_quiet, find
from tests.commands import json_lines, rows

HOSTILE = "<b>=kick</b>"
ACTS = {"wave": ("wave", "waltz"), HOSTILE: ("kick", "swing")}
ON_CPUS = {"resources.gpus": False, "search.candidates": 5}


def label_at(seconds):
    return list(ACTS)[int(seconds // 8)]


@pytest.fixture(scope="module")
def walk(tmp_path_factory):
    """Runs the page's commands. Between them it does what the page asks of a person."""
    folder, outputs = tmp_path_factory.mktemp("archive"), []
    (folder / "archive").mkdir()
    for name in ("archive/a&b.mp4", "archive/2.mp4", "example.mp4"):
        rng, acts = np.random.default_rng(len(name)), list(ACTS.values())[name == "example.mp4" :]
        images = [image for move, _ in acts for image in demo.draw_dancer(move, 0.5, rng, 8)]
        samples = np.concatenate([demo.play(tune, 0.5, rng, 8) for _, tune in acts])
        (folder / name).write_bytes(encode_mp4(images, demo.FRAME_RATE, samples))

    def fill_in_labels():
        listed = [
            (r["path"], float(r["start"]), float(r["end"]))
            for r in rows("runs/archive/to-label.csv")
        ]
        labelled = [(*one, label_at((one[1] + one[2]) / 2)) for one in listed]
        spreadsheet.write("labels.csv", ("path", "start", "end", "label"), labelled)

    def correct_in_elan():
        document = Eaf(file := "corrections/2.mp4.eaf")
        [tier] = document.get_tier_names()
        document.remove_all_annotations_from_tier(tier)
        document.add_annotation(tier, 500, 7000, "bow")
        Path(file).unlink()
        document.to_file(file)

    page = (Path(__file__).parents[1] / "docs/archive.md").read_text()
    script = "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL)).replace("\\\n", "")
    with chdir(folder):
        for line in script.splitlines():
            program, *words = shlex.split(line, comments=True)
            assert program == "dancerec"
            outputs.append((words, commands.dancerec(*words, env=commands.ONE_CPU)))
            {"index": fill_in_labels, "export": correct_in_elan}.get(words[0], list)()
    return SimpleNamespace(folder=folder, outputs=outputs, runs=folder / "runs")


def test_after_the_index_no_command_decodes_the_archive(walk):
    counts = [re.search(r"(\d+) extracted", done.stdout) for _, done in walk.outputs]
    assert [int(found[1]) for found in counts if found] == [2, 0, 0, 0]


def test_an_edit_in_elan_is_in_the_next_model_which_says_that_it_is_untested(walk):
    assert dancerec.Recognizer.load(walk.runs / "second").classes == sorted([*ACTS, "bow"])
    metrics = json.loads((walk.runs / "second/metrics.json").read_text())
    assert (metrics["test"], "bow" in metrics["untested"]) == ({}, True)
    assert "model-labelled" in (walk.folder / "corrections/a&b.mp4.eaf").read_text()


def test_a_model_that_could_not_be_tested_skips_no_stream(walk):
    assert not json.loads((walk.runs / "second/metrics.json").read_text())["spare"]


def test_the_archive_is_labelled(walk):
    segments = pd.read_parquet(walk.runs / "labelled/segments.parquet")
    assert set(segments["label"]) == set(ACTS)
    assert all(one.label == label_at((one.start + one.end) / 2) for one in segments.itertuples())


def test_hits_are_of_the_examples_dance_and_play(walk, browser):
    for by in ("movement", "music"):
        hits = dancerec.search(walk.runs / "archive", walk.folder / "example.mp4", by=by, top=2)
        assert [(hit.start > 3, hit.end > 15) for hit in hits] == [(True, True)] * 2
    browser.get((walk.folder / "hits.html").as_uri())
    assert "a&b.mp4" in find(browser, "ol")[0].text
    assert (
        browser.execute_async_script(
            "const [v, done] = [document.querySelector('video'), arguments[0]];"
            "v.muted = true; v.play().then(() => done(v.currentTime))"
        )
        >= 0
    )


def test_pandas_reads_the_embeddings_and_the_features_with_their_places(walk):
    table = pd.read_parquet(walk.runs / "archive/embeddings.parquet")
    assert list(table) == ["path", "start", "end", "look", "movement", "music"]
    assert np.stack(table["look"]).shape == (6, 512)
    features = dancerec.load_features(walk.runs / "first", "embedding")
    assert len(features) == len(rows(walk.folder / "labels.csv"))
    assert all(one.start < one.seconds.mean() < one.end for one in features.itertuples())


@given(st.lists(st.floats(-1, 1), min_size=1, max_size=40), st.integers(1, 5))
def test_hits_never_touch_and_the_best_window_is_in_the_first(scores, top):
    starts = 4.0 * np.arange(len(scores))
    table = pa.table(
        {
            "path": ["a"] * len(scores),
            "start": starts,
            "end": starts + 8,
            "look": [[s] for s in scores],
        }
    )
    hits = dancerec.Index(table, Settings(), {}).nearest("look", np.ones(1), top=top)
    assert hits[0].score == pytest.approx(max(scores), abs=1e-6)
    assert [hit.score for hit in hits] == sorted((hit.score for hit in hits), reverse=True)
    in_order = sorted(hits, key=lambda hit: hit.start)
    assert all(a.end < b.start for a, b in pairwise(in_order))


@pytest.fixture(scope="module")
def moves(ray_cluster, tmp_path_factory):
    """Skeletons of three moves with one wrong label, a rare fourth, and some without a label."""
    folder, table = tmp_path_factory.mktemp("moves"), []
    for seed, move in enumerate(["left", "right", "both"] * 14 + ["throw"]):
        path = skeletons.save(folder / f"clips/{seed}.npz", skeletons.dance(move, seed))
        table.append((path, "" if 36 <= seed < 42 else move.replace("both", HOSTILE)))
    table[0] = table[0][0], "right"
    spreadsheet.write(f"{folder}/a.csv", ("path", "label"), table[:20])
    spreadsheet.write(f"{folder}/b.csv", ("path", "label"), table[20:])
    settings = Settings(streams="kinematics,movement").changed(
        ON_CPUS | {"corpus.find_related": False, "cross_validate": 3}
    )
    metrics = train([f"{folder}/a.csv", f"{folder}/b.csv"], out=f"{folder}/out", settings=settings)
    return SimpleNamespace(folder=folder, out=folder / "out", metrics=metrics, settings=settings)


def test_an_extraction_beside_a_model_finds_its_features(moves):
    done = extract(f"{moves.folder}/a.csv", out=str(moves.out), settings=moves.settings)
    assert done["folder"] == f"{moves.out}/extract"
    assert len(dancerec.load_features(done["folder"], "tracks")) == 20


def test_a_rare_class_is_learnt_and_reported_as_untested(moves):
    assert (moves.metrics["untested"], moves.metrics["test"]["model"]["clips"]) == (["throw"], 36)
    assert "throw" in dancerec.Recognizer.load(moves.out).classes


def test_the_report_lists_the_wrong_label_and_what_to_label(moves, browser):
    assert rows(moves.out / "suspects.csv")[0]["path"].endswith("/0.npz")
    assert len(rows(moves.out / "to-label.csv")) == 6
    browser.get((moves.out / "report.html").as_uri())
    assert "labelled right" in find(browser, "#suspects .card")[0].text
    assert HOSTILE in find(browser, "#to-label")[0].text
    assert_quiet(browser, moves.out / "report.html")


def test_evaluate_leaves_out_what_the_model_has_seen_and_compares_two(moves, tmp_path, browser):
    for seed, move in enumerate(["left", "right"] * 3):
        skeletons.save(
            tmp_path / f"new/{move.upper()}/{seed}.npz", skeletons.dance(move, 100 + seed)
        )
    shutil.copy(moves.folder / "clips/3.npz", tmp_path / "new/LEFT/renamed.npz")
    model = (str(moves.out), None, None)
    job = {"out": f"{tmp_path}/out", "settings": moves.settings}
    metrics = evaluate(model, f"{tmp_path}/new", against=model, **job)
    assert (metrics["test"]["model"]["clips"], metrics["test"]["model"]["accuracy"]) == (6, 1)
    assert "Of 7 clips, 1 were trained on" in metrics["caveats"][0]
    assert (metrics["comparison"]["clips"], metrics["comparison"]["difference_ci95"]) == (6, [0, 0])
    browser.get((tmp_path / "out/report.html").as_uri())
    assert "+0.0 points" in find(browser, "#comparison")[0].text
    assert str(moves.folder) not in browser.page_source
    assert_quiet(browser, tmp_path / "out/report.html")


def test_evaluate_leaves_out_the_groups_that_the_corpus_lists_for_training(moves, tmp_path):
    table = [(moves.folder / "clips/3.npz", "left", "first", "train")]
    for seed, (move, dancer) in enumerate([("left", "first"), ("right", "second")], 100):
        clip = skeletons.save(tmp_path / f"{seed}.npz", skeletons.dance(move, seed))
        table.append((clip, move, dancer, "test"))
    model = (str(moves.out), None, None)
    job = {"out": f"{tmp_path}/out", "settings": moves.settings}
    spreadsheet.write(file := f"{tmp_path}/clips.csv", ("path", "label", "group", "split"), table)
    metrics = evaluate(model, file, **job)
    assert [metrics[name]["model"]["clips"] for name in ("test", "test_as_published")] == [1, 2]
    spreadsheet.write(file, ("path", "label", "group", "split"), table[:2])
    with pytest.raises(dancerec.DancerecError, match="new to both models"):
        evaluate(model, file, against=model, **job)


def test_a_moved_archive_is_not_extracted_again_and_its_tables_still_work(moves, tmp_path, s3):
    show = np.concatenate([skeletons.dance(move, 300, seconds=8) for move in ("left", "right")])
    skeletons.save(tmp_path / "here/archive/show.npz", show)
    job = {"store": f"{tmp_path}/store", "settings": moves.settings}
    assert (
        index(f"{tmp_path}/here/archive", out=f"{tmp_path}/index", **job)["clips"]["extracted"] == 1
    )
    dancerec.storage.write_bytes(
        f"{s3}/copy.npz", (tmp_path / "here/archive/show.npz").read_bytes()
    )
    for corpus, out in ((s3, "uploaded"), (f"{tmp_path}/here/archive", "here/runs/labels")):
        counts = label_segments(
            (str(moves.out), None, None), corpus, out=f"{tmp_path}/{out}", **job
        )["clips"]
        assert (counts["extracted"], counts["reused"]) == (0, 1)
    assert len(Store(job["store"]).table("lengths", 1).index()) == 1
    (tmp_path / "here").rename(tmp_path / "there")
    found = dancerec.check(tmp_path / "there/runs/labels/segments.csv").clips
    assert [(c["path"], c["label"]) for c in found] == [
        (f"{tmp_path}/there/archive/show.npz", m) for m in ("left", "right")
    ]


def test_two_dancers_in_one_file_get_their_own_answers(moves, tmp_path, browser):
    couple = np.hstack(
        [
            skeletons.dance("right", 200, seconds=6) + np.array([1, 0, 0]),
            skeletons.dance("left", 201, seconds=6),
        ]
    )
    clip, page = skeletons.save(tmp_path / "<i>.npz", couple), tmp_path / "page.html"
    answers = json_lines(
        commands.dancerec("predict", moves.out, clip, "--dancers", "--json", "--html", page)
    )
    assert [(one["dancer"], one["label"]) for one in answers] == [(1, "left"), (2, "right")]
    browser.get(page.as_uri())
    assert find(browser, "h1")[0].text == "<i>.npz"
    assert [table.text.split()[0] for table in find(browser, "table")] == ["hands"] * 2
    assert_quiet(browser, page)
    segments = dancerec.timeline(moves.out, clip, dancers=True)
    assert [(one.dancer, one.label) for one in segments] == [(1, "left"), (2, "right")]
    for name, model in (("plain.png", None), ("named.png", moves.out)):
        dancerec.preview(clip, out=tmp_path / name, model=model)
    assert (tmp_path / "plain.png").read_bytes() != (tmp_path / "named.png").read_bytes()


def test_three_people_in_a_video_are_three_dancers(moves, data):
    found = dancerec.Recognizer.load(moves.out).predict_dancers(
        data / "in-the-wild/gangam_style.mp4"
    )
    hips = np.array([[one.dancer.keypoints(at)[11, 0] for one in found] for at in (1.6, 8.3)])
    assert hips.shape == (2, 3)
    assert (np.diff(hips) > 0.1).all()


def test_label_studio_takes_the_export_and_an_edit_there_trains_a_model(moves, tmp_path):
    from label_studio_sdk.label_interface import LabelInterface

    table = [
        (moves.folder / f"clips/{n}.npz", 0, 4, ["left", "right", HOSTILE][n % 3]) for n in range(6)
    ]
    spreadsheet.write(f"{tmp_path}/segments.csv", ("path", "start", "end", "label"), table)
    tasks, layout = (
        Path(one).read_text()
        for one in dancerec.export(tmp_path, to="label-studio", out=tmp_path / "tasks")
    )
    interface, tasks = LabelInterface(layout), json.loads(tasks)
    interface.validate()
    for task in tasks:
        [prediction] = task["predictions"]
        assert interface.validate_task({"data": task["data"]})
        assert interface.validate_prediction(prediction)
        assert "model-labelled" in prediction["model_version"]
    for task in tasks[:3]:
        task["annotations"] = [{"result": task["predictions"][0]["result"]}]
    edit = interface.get_control("dance").label(label=["right"], start=1, end=3)
    tasks[0]["annotations"][0]["result"] = [edit._dict()]
    (tmp_path / "export.json").write_text(json.dumps(tasks))
    train(f"{tmp_path}/export.json", out=f"{tmp_path}/out", settings=moves.settings)
    learnt = [(r["start"], r["label"]) for r in rows(tmp_path / "out/predictions.csv")]
    assert learnt == [("1.0", "right"), ("0.0", "right"), ("0.0", HOSTILE)]


def test_a_pilot_counts_duration_and_projects_training(ray_cluster, tmp_path):
    for number in range(8):
        seconds = 3 if number % 4 else 9
        play = lambda times, shift=number: files.sweep(times + shift)  # noqa: E731
        files.write(
            tmp_path / f"in/{number % 2}/{number}.wav",
            seconds=seconds,
            video=None,
            audio="pcm_s16le",
            play=play,
        )
    settings = Settings(streams="audio").changed(ON_CPUS | {"resources.extract_workers": 1})
    metrics = train(f"{tmp_path}/in", out=f"{tmp_path}/out", settings=settings, sample=5)
    assert metrics["pilot"]["corpus_hours"] * 3600 == pytest.approx(36, abs=0.1)
    assert metrics["training"]["hours"]["audio"] > 0
    assert not (tmp_path / "out/model").exists()
