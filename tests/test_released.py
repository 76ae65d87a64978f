"""What a released dancerec saved, opened by today's. The release is taken from git's history."""

import io
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow.parquet as pq
import pytest

from dancerec import Recognizer
from dancerec.config.job_files import load_settings
from dancerec.features.store.table import Place, Table
from dancerec.inference.model import Model
from dancerec.pipeline.output_folder import OutputFolder
from dancerec.pipeline.train import train
from dancerec.utils.jit import compile_librosa
from tests import files
from tests.commands import ONE_CPU, rows

RELEASE = "cfff52d"  # store format 1, model format 2
JOB = """
preset: small
streams: vision,audio,words,rhythm,kinematics,xclip
vision: {epochs: 1, min_steps: 2, batch_size: 2, tune_from: fc}
audio: {epochs: 1, min_steps: 10, batch_size: 4, crop_seconds: 0.5}
words: {small: 5, large: 10, folds: 2, encoding: bag-large}
pose: {size: 360, people: 1}
tracks: {max_seconds: 1, people: 1}
embedding: {max_views: 1}
trajectories: {size: 60}
fusion: {members: 1}
search: {candidates: 10}
resources: {gpus: false}
"""


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """The OUT of a run with every stream."""
    folder = tmp_path_factory.mktemp("released")
    git = ["git", "-C", Path(__file__).parents[1], "archive", RELEASE, "dancerec"]
    archive = subprocess.run(git, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this copy's history does not reach {RELEASE}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as code:
        code.extractall(folder / "code", filter="data")
    corpus, out, job = folder / "corpus", folder / "out", folder / "job.yaml"
    files.dances(corpus, 4)
    files.write(corpus / "seeks.avi", seconds=2, options={"g": "10", "bf": "0"})
    opposed = lambda times: np.stack([files.sweep(times), -files.sweep(times)])  # noqa: E731
    files.write(
        corpus / "cancels.wav",
        video=None,
        audio="pcm_s16le",
        layout="stereo",
        play=lambda t: opposed(t) + 0.001 * files.sweep(t + 9),
    )
    job.write_text(JOB)
    compile_librosa(with_beats=True)  # the release would do so without the lock
    subprocess.run(
        [sys.executable, "-m", "dancerec", "run", corpus, "--out", out, "--config", job],
        cwd=folder / "code",
        env=os.environ | ONE_CPU | {"PYTHONPATH": str(folder / "code")},
        check=True,
    )
    return SimpleNamespace(
        corpus=corpus,
        out=out,
        # What has become the default since would give other features.
        settings=load_settings(
            job_file=str(job),
            assignments=[
                "pose.keep_apart=false",
                "embedding.framing=centre",
                "vision.from_tracks=false",
            ],
        ),
        model=json.loads((out / "model/model.json").read_text()),
        predictions=rows(out / "predictions.csv"),
        copy=shutil.copytree(out, folder / "copy", ignore=shutil.ignore_patterns("fits")),
    )


def test_its_model_gives_the_same_answers(released):
    assert len(released.model["members"]) == 6
    recognizer = Recognizer.load(released.copy / "model")
    for row in [row for row in released.predictions if row["label"]][::2]:
        answer = recognizer.predict(row["path"])
        assert answer.label == row["predicted"]
        # The release flattened an unfamiliar clip's probabilities, where today gives a reason.
        assert answer.unsure == (row["unsure"] == "true")
        if answer.reason != "unfamiliar":
            assert answer.confidence == pytest.approx(float(row["confidence"]), abs=0.02)


def test_every_table_of_its_store_is_read(released):
    tables = [Table(str(path)) for path in (released.copy / "features").glob("*-*")]
    assert len(tables) == 8
    for table in tables:
        places = table.index().to_pylist()
        assert len(places) == len(released.predictions)
        for place in places:
            [arrays] = table.read([Place(*map(place.get, Place._fields))])
            assert ("seconds" in arrays) if place["present"] else arrays is None


def test_its_model_takes_on_no_later_setting(released):
    """If this fails, mark the new setting as `Added`."""
    recipe = json.loads(dict(Model.load(str(released.copy)).files())["model.json"])["settings"]
    assert recipe == released.model["settings"]


def test_its_run_resumes_and_extracts_again_only_what_it_misread(released, ray_cluster, caplog):
    with caplog.at_level("INFO", "dancerec"):
        train(str(released.corpus), out=str(released.out), settings=released.settings)
    manifest = pq.read_table(released.out / "manifest.parquet").to_pylist()
    names = {row["key"]: Path(row["path"]).name for row in manifest}
    for table in (released.copy / "features").glob("*-*"):
        then, now = (Table(str(f)).index() for f in (table, released.out / "features" / table.name))
        added = set(now["key"].to_pylist()) - set(then["key"].to_pylist())
        assert (len(now), {names[key] for key in added}) == (12, {"seeks.avi", "cancels.wav"})
    assert re.findall(r"Training (\w+): already done", caplog.text) == ["vision", "audio"]
    for then, now in zip(released.predictions, rows(released.out / "predictions.csv"), strict=True):
        if then["label"]:
            assert (now["split"], now["predicted"]) == (then["split"], then["predicted"])
    assert not list(released.out.glob("*-2.*"))


def test_a_table_that_was_corrected_since_is_not_taken_for_its_own(released):
    with (released.copy / "predictions.csv").open("a") as table:
        table.write("new.mp4,,,,salsa,,,\n")
    with OutputFolder.open(str(released.copy)) as folder:
        names = ["predictions.csv", "config.yaml", "report.html", "model/model.json"]
        assert list(map(folder.is_replaceable, names)) == [False, True, True, True]
