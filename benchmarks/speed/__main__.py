"""dancerec's speed beside what one would use instead. docs/performance.md has the method."""

import argparse
import logging
import tempfile
from collections import Counter
from pathlib import Path

import torch

from benchmarks.speed import extraction, frames, fusion, prediction, search, training
from benchmarks.speed.bench import CORES, Bench, pin_cores
from benchmarks.speed.sheet import Sheet
from dancerec.utils import hardware

PARTS = {
    part.__name__.rpartition(".")[2]: part.measure
    for part in (frames, extraction, training, search, fusion, prediction)
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    parser.add_argument(
        "corpus", type=Path, help="one subfolder per class, with a dozen MP4s in all"
    )
    parser.add_argument("--video2dataset", metavar="PYTHON", help="of its own environment")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    options = parser.parse_args()
    corpus = options.corpus.absolute()
    clips = sorted(corpus.glob("*/*.mp4"))
    sizes = Counter(clip.parent for clip in clips).values()
    if len(sizes) < 2 or min(sizes) < 3:  # or the last part could not train its model
        parser.error(
            f"{corpus} needs two or more subfolders, each with at least three MP4s. "
            "Name another: make bench CLIPS=videos"
        )
    pin_cores()
    logging.getLogger("ray").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as scratch:
        rounds, sheet = range(options.rounds), Sheet()
        bench = Bench(corpus, clips, Path(scratch), rounds, sheet, options.video2dataset)
        for name in options.only:
            PARTS[name](bench)
    print(
        f"\n{len(clips)} clips, {len(rounds)} rounds, {CORES} cores with "
        f"{torch.backends.cpu.get_cpu_capability()}, computing in {hardware.fast_dtype('cpu')}\n"
    )
    print(sheet)
    if torch.cuda.is_available():
        print("\nThere is a GPU. `python -m benchmarks.gpu VIDEO` measures it.")


if __name__ == "__main__":
    main()
