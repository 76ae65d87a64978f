"""The Python API, and the examples in the docs."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
import ray

import dancerec
from tests import commands, files

DOCS = Path(__file__).parents[1] / "docs"


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


@pytest.fixture
def videos(tmp_path):
    return files.dances(tmp_path / "videos", 5)


def test_the_python_page_runs(videos, tmp_path):
    shutil.copy(videos[1], tmp_path / "clip.mp4")
    shutil.copy(videos[1], tmp_path / "show.mp4")
    script = "\n".join(examples("python.md", "python"))
    done = subprocess.run(
        [sys.executable, "-c", script],
        cwd=tmp_path,
        capture_output=True,
        env=os.environ | commands.ONE_CPU,
    )
    assert done.returncode == 0, done.stderr.decode()
    assert b"kick" in done.stdout
    assert len(commands.rows(tmp_path / "runs/labels/predictions.csv")) == 10


def test_it_trains_off_the_main_thread_on_the_callers_ray_and_leaves_all_else_alone(
    videos, ray_cluster, tmp_path, capfd, caplog
):
    def state():
        return dict(os.environ), signal.getsignal(signal.SIGINT), sys.stdout, os.fstat(1).st_ino

    table = pd.DataFrame({"file": videos, "dance": [Path(path).parent.name for path in videos]})
    settings = {"resources.gpus": False, "search.candidates": 30}  # so many go to Ray Tune
    job = {"out": tmp_path / "out", "streams": ["rhythm"], "settings": settings}
    before = state()
    with ThreadPoolExecutor() as pool, caplog.at_level("INFO", "dancerec"):
        running = pool.submit(dancerec.train, pa.Table.from_pandas(table), **job)
        while not running.done():
            assert state() == before
            time.sleep(0.5)
    result = running.result()
    assert "Joining the Ray cluster" in caplog.text
    assert ray.get(ray.put(7)) == 7
    assert capfd.readouterr().out == ""
    assert result.metrics == json.loads((tmp_path / "out/metrics.json").read_text())
    assert result.model.predict(videos[0]).label == "wave"
    for model in (result.out, result.model):  # a loaded model heeds the call's options too
        with pytest.raises(dancerec.DancerecError, match="Labels go with zero-shot"):
            dancerec.timeline(model, videos[0], labels=["salsa", "tango"])


def test_a_stream_from_another_package_and_a_users_backbone_train(videos, tmp_path, monkeypatch):
    [module], [job] = examples("extending.md", "python"), examples("extending.md", "yaml")[-1:]
    (tmp_path / "brightness.py").write_text(module)
    (info := tmp_path / "brightness-1.dist-info").mkdir()  # as pip would leave it
    (info / "METADATA").write_text("Name: brightness\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[dancerec.streams]\nbrightness = brightness:Brightness")
    (tmp_path / "job.yaml").write_text(job)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    options = ["--config", tmp_path / "job.yaml", "--set", "search.candidates=5"]
    commands.dancerec(
        "run", tmp_path / "videos", "--out", tmp_path / "out", *options, env=commands.ONE_CPU
    )
    figures = json.loads((tmp_path / "out/metrics.json").read_text())["test"]
    assert figures.keys() >= {"brightness", "looks"}
    assert figures["brightness"]["accuracy"] == 1
    with pytest.raises(dancerec.DancerecError, match=r"not installed.*no stream 'brightness'"):
        dancerec.Recognizer.load(tmp_path / "out")
    monkeypatch.syspath_prepend(tmp_path)
    assert dancerec.Recognizer.load(tmp_path / "out").predict(videos[1]).label == "kick"


def test_a_wrong_call_is_refused_before_any_work(tmp_path):
    with pytest.raises(TypeError, match="Did you mean 'streams'"):
        dancerec.train("videos", out=tmp_path, stream="rhythm")
    with pytest.raises(dancerec.DancerecError, match="not a dict"):
        dancerec.train({"a.mp4": 1}, out=tmp_path)
    with pytest.raises(dancerec.DancerecError, match=r"The model decides vision\.epochs"):
        dancerec.label("model", "videos", out=tmp_path, settings={"vision.epochs": 1})
