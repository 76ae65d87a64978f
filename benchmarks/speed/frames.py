"""Decoding, resizing and storing frames, beside video2dataset."""

import subprocess
from functools import partial
from pathlib import Path

from benchmarks.speed.bench import CORES, Bench
from benchmarks.speed.jobs import extraction_job, pace
from benchmarks.speed.sheet import Line
from dancerec.config.settings import Settings
from dancerec.features import make_features

_RIVAL, _UNIT = "video2dataset 1.3.0", "s per clip"
_LINES = {
    Line("frames: all, at 15 per second", _RIVAL, 2, _UNIT): {"chunks.count": 256},
    Line("frames: `default`'s three chunks", f"{_RIVAL}, which keeps all", 2, _UNIT): {},
}


def measure(bench: Bench) -> None:
    if not bench.video2dataset:
        print("Skipping frames: there is no --video2dataset")
        return
    for _ in bench.rounds:
        theirs = pace(bench, partial(_video2dataset, bench), repeats=1)
        bench.sheet.note("start-up of video2dataset, s", theirs.start_up)
        for line, changes in _LINES.items():
            features = make_features(["frames"], Settings().changed(changes))
            ours = pace(bench, extraction_job(bench, features), repeats=3)
            bench.sheet.compare(line, ours=ours.per_clip, theirs=theirs.per_clip)
            bench.sheet.note("start-up of the frames' workers, s", ours.start_up)


def _video2dataset(bench: Bench, files: list[str]) -> float:
    settings, script = Settings(), Path(__file__).with_name("run_video2dataset.py")
    arguments = [bench.folder(), CORES, settings.frames.size, settings.chunks.rate, *files]
    done = subprocess.run(
        map(str, [bench.video2dataset, script, *arguments]), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return float(done.stdout.split()[-1])
