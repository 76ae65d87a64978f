"""What a released dancerec saved, opened by today's. The release is taken from git's history."""

import io
import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from dancerec import Recognizer, pipeline
from dancerec.job_files import load_settings
from dancerec.store import Table
from tests import files
from tests.commands import rows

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
    job.write_text(JOB)
    subprocess.run(
        [sys.executable, "-m", "dancerec", "run", corpus, "--out", out, "--config", job],
        cwd=folder / "code",
        env=os.environ | {"PYTHONPATH": str(folder / "code")},
        check=True,
    )
    return SimpleNamespace(
        corpus=corpus,
        out=out,
        settings=load_settings(job_file=str(job)),
        model=json.loads((out / "model/model.json").read_text()),
        predictions=rows(out / "predictions.csv"),
    )


def test_its_model_gives_the_same_answers(released):
    assert len(released.model["members"]) == 6
    recognizer = Recognizer.load(released.out / "model")
    for row in released.predictions[::2]:
        answer = recognizer.predict(row["path"])
        assert answer.label == row["predicted"]
        assert answer.confidence == pytest.approx(float(row["confidence"]), abs=0.02)


def test_every_table_of_its_store_is_read(released):
    tables = [Table(str(path)) for path in (released.out / "features").glob("*-*")]
    assert len(tables) == 8
    for table in tables:
        places = table.index().to_pylist()
        assert len(places) == len(released.predictions)
        for place in places:
            [arrays] = table.read(place["shard"], [place["row"]])
            assert ("seconds" in arrays) if place["present"] else arrays is None


def test_its_run_resumes(released, ray_cluster, caplog):
    with caplog.at_level("INFO", "dancerec"):
        metrics = pipeline.run(
            str(released.corpus), out=str(released.out), settings=released.settings
        )
    assert (metrics["clips"]["extracted"], metrics["clips"]["reused"]) == (0, 8)
    assert caplog.text.count("already done") == 6
    assert rows(released.out / "predictions.csv") == released.predictions
