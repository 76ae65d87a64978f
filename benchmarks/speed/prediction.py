"""A warm `predict` with the default streams, beside the clips' own length."""

import subprocess
from functools import cache
from pathlib import Path

import torch

from benchmarks.common import DANCEREC
from benchmarks.speed.bench import CORES, Bench
from benchmarks.speed.sheet import Line, new_process, seconds
from dancerec import Recognizer

_LINE = Line("a warm `predict`", "the clip's own length", 2, "s per clip")
# A model costs the same to run however long it was trained.
_HASTY = ["vision.epochs=1", "vision.min_steps=0", "audio.epochs=1", "audio.min_steps=0"]


def measure(bench: Bench) -> None:
    out = bench.folder()
    options = [word for one in [*_HASTY, "search.candidates=5"] for word in ("--set", one)]
    subprocess.run(
        [*DANCEREC, "run", bench.corpus, "--out", out, *options],
        check=True,
        stdout=subprocess.DEVNULL,
    )
    cold = seconds(subprocess.check_output, [*DANCEREC, "predict", out, bench.clips[0]])
    with new_process() as process:
        process.submit(_predict, out, bench.clips[:1]).result()
        for _ in bench.rounds:
            times, lengths = process.submit(_predict, out, bench.clips).result()
            clips = len(times)
            bench.sheet.compare(_LINE, ours=sum(times) / clips, theirs=sum(lengths) / clips)
            worst = min(length / took for length, took in zip(lengths, times, strict=True))
            bench.sheet.note("speed of `predict` on its worst clip", worst)
    bench.sheet.note("start-up of `predict`, s", cold - times[0])


@cache
def _recognizer(model: Path) -> Recognizer:
    torch.set_num_threads(CORES)
    return Recognizer.load(model, device="cpu")


def _predict(model: Path, clips: list[Path]) -> tuple[list[float], list[float]]:
    recognizer = _recognizer(model)
    times = [seconds(recognizer.predict, clip) for clip in clips]
    return times, [recognizer.duration(clip) for clip in clips]
