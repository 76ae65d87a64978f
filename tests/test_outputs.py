"""OUT: nobody's file is lost, results change together, and one job has it at a time."""

import os
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from dancerec import DancerecError, Recognizer, storage
from dancerec.config.settings import Settings
from dancerec.pipeline.earlier_run import earlier_splits
from dancerec.pipeline.job import read_manifest
from dancerec.pipeline.label import label
from dancerec.pipeline.output_folder import OutputFolder
from dancerec.pipeline.train import train
from dancerec.storage import lease
from tests import files
from tests.commands import rows
from tests.servers import wait_until

SETTINGS = Settings(
    streams="rhythm", cross_validate=0, search={"candidates": 5}, resources={"gpus": False}
)
FIRST = {"model/model.json": b"1", "report.html": b"1", "a.csv": b"1", "metrics.json": b"1"}
SECOND = dict.fromkeys(FIRST, b"2")


@pytest.fixture(params=["local", "s3"])
def out(request, tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "RENEW_SECONDS", 0.5)
    return f"{tmp_path}/out" if request.param == "local" else request.getfixturevalue("s3")


def commit(out, contents, inputs=()):
    with OutputFolder.open(out, inputs) as folder:
        folder.commit(contents.items())


def contents(out):
    names = (file.location[len(str(out)) + 1 :] for file in storage.walk(str(out)))
    shown = (name for name in names if not name.startswith((".", "work/", "features/")))
    return {name: storage.read_bytes(f"{out}/{name}") for name in shown if name[-1] != "/"}


def test_only_our_own_unchanged_files_are_replaced(out):
    storage.write_bytes(f"{out}/config.yaml", b"mine")
    commit(out, {"config.yaml": b"1", "a.csv": b"1", "b.csv": b"1", "c.csv": b"1", "d.csv": b"1"})
    storage.write_bytes(f"{out}/a.csv", b"corrected")
    again = {"config.yaml": b"2", "a.csv": b"2", "b.csv": b"2", "c.csv": b"2", "d.csv": None}
    commit(out, again, inputs=[f"{out}/b.csv"])
    commit(out, again)  # what was once an input is the user's for good
    assert contents(out) == {
        "config.yaml": b"mine", "a.csv": b"corrected", "b.csv": b"1",
        "config-2.yaml": b"2", "a-2.csv": b"2", "b-2.csv": b"2", "c.csv": b"2",
    }  # fmt: skip


@pytest.mark.parametrize("writes", range(11))
def test_a_job_that_dies_at_any_write_never_leaves_old_and_new_together(
    writes, tmp_path, monkeypatch
):
    out, done = str(tmp_path), []
    commit(out, FIRST)

    def dying(operation):
        def call(*arguments):
            done.append(operation)
            if len(done) > writes:
                raise SystemExit
            operation(*arguments)

        return call

    with monkeypatch.context() as patch, suppress(SystemExit):
        for name in ("write_bytes", "move"):
            patch.setattr(storage, name, dying(getattr(storage, name)))
        commit(out, SECOND)
    assert len(set(contents(out).values())) == 1
    with OutputFolder.open(out):
        assert contents(out) == (SECOND if writes > len(SECOND) else FIRST)
    commit(out, FIRST)
    assert contents(out) == FIRST


def test_a_second_job_is_refused_and_a_killed_one_is_in_nobodys_way(out):
    script = f"""
from dancerec import storage
storage.lease.RENEW_SECONDS = 0.2
with storage.locked("{out}/.dancerec-lock"):
    print("locked")
    input()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-uc", script], **pipes) as first:
        first.stdout.readline()
        with pytest.raises(DancerecError, match="Another job is writing to"):
            commit(out, FIRST)
        first.kill()
    commit(out, SECOND)
    assert contents(out) == SECOND
    assert storage.stat(f"{out}/.dancerec-lock") is None


def test_a_users_folders_of_the_same_names_keep_their_files(tmp_path):
    theirs = [
        f"{tmp_path}/{name}" for name in ("work/drafts/a.doc", "model/b.safetensors", ".lock")
    ]
    for path in theirs:
        storage.write_bytes(path, b"mine")
    commit(str(tmp_path), FIRST)
    assert list(map(storage.read_bytes, theirs)) == [b"mine"] * 3


def test_a_job_that_has_lost_its_lock_commits_nothing(s3):
    with OutputFolder.open(s3) as folder:
        storage.write_bytes(f"{s3}/.dancerec-lock", b"another job's")
        with pytest.raises(DancerecError, match="Another job"):
            folder.commit(FIRST.items())
    assert contents(s3) == {}


@pytest.fixture(scope="module")
def finished(ray_cluster, tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    files.dances(folder / "corpus", 8)
    (folder / "out").mkdir()
    (folder / "out/config.yaml").write_text("# mine\n")
    train(f"{folder}/corpus", out=f"{folder}/out", settings=SETTINGS)
    return folder


@pytest.fixture
def run(finished, tmp_path):
    """Runs again, on a copy of a finished OUT."""
    shutil.copytree(finished / "out", tmp_path / "out")

    def run(corpus=finished / "corpus", **options):
        return train(str(corpus), out=f"{tmp_path}/out", **{"settings": SETTINGS} | options)

    return run


def test_a_users_config_and_the_runs_own_input_survive(run, tmp_path):
    table = tmp_path / "out/predictions.csv"
    before = table.read_bytes()
    run(table, settings=SETTINGS.changed({"seed": 1}))
    assert (tmp_path / "out/config.yaml").read_text() == "# mine\n"
    assert "seed: 1" in (tmp_path / "out/config-2.yaml").read_text()
    assert table.read_bytes() == before
    assert len(rows(tmp_path / "out/predictions-2.csv")) == 16


def test_corrections_outlast_the_next_label(finished, tmp_path):
    job = (f"{finished}/out", None, None), f"{finished}/corpus"
    places = {"out": str(tmp_path), "store": f"{finished}/out/features", "settings": SETTINGS}
    label(*job, **places)
    corrected = (tmp_path / "predictions.csv").read_bytes().replace(b",kick,", b",krump,")
    (tmp_path / "predictions.csv").write_bytes(corrected)
    label(*job, **places)
    assert (tmp_path / "predictions.csv").read_bytes() == corrected
    assert len(rows(tmp_path / "predictions-2.csv")) == 16


def test_a_refused_run_changes_nothing(run, finished, tmp_path):
    def everything():
        return {
            path: path.is_file() and path.read_bytes() for path in (tmp_path / "out").rglob("*")
        }

    for number, path in enumerate(sorted((finished / "corpus").rglob("*.mp4"))):
        storage.write_bytes(f"{tmp_path}/other/{'ab'[number % 2]}/{number}.mp4", path.read_bytes())
    (tmp_path / "gone.csv").write_text("path,label\ngone.mp4,salsa\n")
    before = everything()
    with pytest.raises(DancerecError, match=r"model of another corpus.*--overwrite"):
        run(tmp_path / "other")
    with pytest.raises(DancerecError, match="No clip can be used"):
        run(tmp_path / "gone.csv")
    assert everything() == before
    (tmp_path / "out/report.html").write_text("my notes")
    with pytest.raises(DancerecError, match=r"report\.html has been changed"):
        run()


def test_a_moved_corpus_is_the_same_one_and_another_may_be_asked_for(finished, tmp_path):
    moved = read_manifest(str(shutil.copytree(finished / "corpus", tmp_path / "moved")), SETTINGS)
    other = moved.with_columns(label=["salsa"] * 16)
    with OutputFolder.open(f"{finished}/out") as folder:
        assert len(earlier_splits(folder, moved, SETTINGS, overwrite=False)) == 16
        earlier_splits(folder, other, SETTINGS, overwrite=True)
        with pytest.raises(DancerecError, match="another corpus"):
            earlier_splits(folder, other, SETTINGS, overwrite=False)


def test_a_run_that_fails_late_leaves_the_earlier_results(run, tmp_path, monkeypatch):
    before = contents(tmp_path / "out") | {"ray.log": None}
    monkeypatch.setattr("dancerec.pipeline.job.render_report", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        run(settings=SETTINGS.changed({"seed": 1}))
    assert contents(tmp_path / "out") | {"ray.log": None} == before


@pytest.mark.parametrize("damaged", ["model/rhythm-*", "model/svm-*", "model/model.json"])
def test_damage_is_found_on_loading_and_mended_by_running_again(damaged, run, tmp_path):
    out = tmp_path / "out"
    whole = contents(out / "model")
    for path in [*out.glob(damaged), *out.glob("work/fits/*.safetensors")]:
        data = path.read_bytes()
        changed = data.replace(b"0.", b"1.") if path.suffix == ".json" else data[:-8] + b"\1" * 8
        path.write_bytes(changed)
    if "svm" in damaged:
        next(out.glob("work/fits/*.json")).write_text("")
    with pytest.raises(DancerecError, match="damaged"):
        Recognizer.load(out)
    run()
    assert contents(out / "model") == whole


def test_a_clip_that_fails_and_returns_moves_no_other(finished, tmp_path):
    def splits():
        train(str(corpus), out=f"{tmp_path}/out", settings=SETTINGS)
        return {row["path"]: row["split"] for row in rows(tmp_path / "out/predictions.csv")}

    corpus = shutil.copytree(finished / "corpus", tmp_path / "corpus")
    first = splits()
    lost = Path(next(path for path, split in first.items() if split == "test"))
    lost.rename(tmp_path / "away")
    lost.touch()
    second = splits()
    (tmp_path / "away").rename(lost)
    for later in (second, splits()):
        assert not [path for path in later if {later[path], first[path]} == {"train", "test"}]
    assert len(second) == 15


def test_a_killed_command_takes_its_job_with_it(finished, tmp_path):
    command = ["run", finished / "corpus", "--out", tmp_path, "--streams", "rhythm"]
    with subprocess.Popen([sys.executable, "-m", "dancerec", *command]) as job:
        wait_until(lambda: (tmp_path / "work/format.json").exists())
        started = psutil.Process(job.pid).children(recursive=True)
        groups = {os.getpgid(one.pid) for one in started}
        job.kill()
    assert len(groups) == 1  # a worker in another would live on, if it had only just started
    alive = psutil.wait_procs(started, timeout=15)[1]
    assert [one.cmdline() for one in alive if one.status() != psutil.STATUS_ZOMBIE] == []
    commit(str(tmp_path), FIRST)
