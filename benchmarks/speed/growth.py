"""Each command on a small input and on ten times as much, and a timeline's memory."""

import subprocess
from itertools import cycle, islice
from pathlib import Path

from benchmarks.common import DANCEREC, peak_memory
from benchmarks.speed.bench import Bench
from benchmarks.speed.release import joined
from benchmarks.speed.sheet import seconds
from tests import files

_SMALL = 2  # clips


def measure(bench: Bench) -> None:
    """It runs once. The figures are whole commands, with their start-up."""
    model, times = bench.model or "zero-shot", {}
    for count in (_SMALL, 10 * _SMALL):
        clips, index = bench.copies(count), bench.folder()
        corpus = Path(clips[0]).parent
        show = joined(list(islice(cycle(bench.clips), count)), index / "show.mp4")
        commands = {
            "check": [corpus],
            "predict": [model, *clips],
            "timeline": [model, show],
            "label": [model, corpus, "--out", bench.folder()],
            "index": [corpus, "--out", index],
            "search": [index, clips[0]],
        }
        for name, arguments in commands.items():
            times.setdefault(name, []).append(seconds(_run, name, *arguments))
    for name, (small, large) in times.items():
        bench.sheet.note(f"`{name}` of {_SMALL} clips, s", small)
        bench.sheet.note(
            f"`{name}` of ten times as many takes this many times as long", large / small
        )


def measure_memory(bench: Bench) -> None:
    for minutes in (6, 60):
        show = files.write(
            bench.folder() / "show.mp4", seconds=60 * minutes, rate=5, sample_rate=8000
        )
        with peak_memory() as peak:
            took = seconds(_run, "timeline", bench.model or "zero-shot", show)
        bench.sheet.note(f"`timeline` of {minutes} minutes, MB", peak[0] / 1e6)
        bench.sheet.note(f"`timeline` of {minutes} minutes, s", took)


def _run(*arguments: object) -> None:
    subprocess.run([*DANCEREC, *map(str, arguments)], check=True, capture_output=True)
