"""dancerec's speed beside what one would use instead. docs/performance.md has the method."""

import argparse
import logging
import tempfile
from collections import Counter
from pathlib import Path

import torch

from benchmarks.speed import extraction, frames, fusion, growth, index, release, search, training
from benchmarks.speed.bench import CORES, Bench, pin_cores
from benchmarks.speed.sheet import Sheet
from dancerec.networks.speedups import fast_dtype

PARTS = {
    part.__name__.rpartition(".")[2]: part.measure
    for part in (release, growth, index, frames, extraction, training, search, fusion)
} | {"run": release.measure_run, "memory": growth.measure_memory}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    parser.add_argument(
        "corpus", type=Path, help="one subfolder per class, with a dozen MP4s in all"
    )
    parser.add_argument("--video2dataset", metavar="PYTHON", help="of its own environment")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--model", type=_absolute, help="a default model of the clips' own corpus")
    parser.add_argument("--released-model", type=_absolute, help="any default one of the release")
    parser.add_argument("--many", type=int, help="also time `label` on this many clips")
    options = parser.parse_args()
    corpus = options.corpus.absolute()
    clips = sorted(corpus.rglob("*.mp4"))
    sizes = Counter(clip.parent for clip in clips).values()
    if (len(sizes) < 2 or min(sizes) < 3) and not options.model and options.only != ["run"]:
        parser.error(
            f"{corpus} needs two or more subfolders, each with at least three MP4s. Name another: "
            "make bench CLIPS=videos"
        )
    pin_cores()
    logging.getLogger("ray").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as scratch:
        rounds, sheet = range(options.rounds), Sheet()
        bench = Bench(
            corpus,
            clips,
            Path(scratch),
            rounds,
            sheet,
            options.video2dataset,
            options.model,
            options.released_model,
            options.many,
        )
        for name in options.only:
            PARTS[name](bench)
    print(
        f"\n{len(clips)} clips, {len(rounds)} rounds, {CORES} cores with "
        f"{torch.backends.cpu.get_cpu_capability()}, computing in {fast_dtype('cpu')}\n"
    )
    print(sheet)
    if torch.cuda.is_available():
        print("\nThere is a GPU. `python -m benchmarks.gpu` measures it.")


def _absolute(path: str) -> Path:
    return Path(path).absolute()


if __name__ == "__main__":
    main()
