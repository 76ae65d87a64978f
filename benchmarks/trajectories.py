"""Dense trajectories in frames a second on one thread, beside OpenCV's own flow alone.

python -m benchmarks.trajectories VIDEO
"""

import statistics
import sys
import time
from collections.abc import Callable
from itertools import pairwise

import cv2

from dancerec.config.settings import Settings
from dancerec.features.trajectories import DenseTrajectories
from dancerec.inference.recognizer import source_at
from dancerec.media.decoder import Decoder


def main(video: str) -> None:
    cv2.setNumThreads(1)
    feature = DenseTrajectories(Settings().trajectories)
    source = source_at(video)
    decoder = Decoder()
    contents = decoder.contents(source)
    request = feature.request(contents, *contents.stretch(source))
    frames = decoder.read(source, contents, {"all": request})["all"]
    greys = [cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in frames.chunk(0)]

    def stock_flow() -> None:
        for a, b in pairwise(greys):
            cv2.calcOpticalFlowFarneback(a, b, None, 0.5**0.5, 3, 10, 2, 7, 1.5, 256)

    def rate(work: Callable[[], object]) -> float:
        started = time.perf_counter()
        work()
        return len(greys) / (time.perf_counter() - started)

    feature.compute(frames)  # compiles
    rates = [(rate(lambda: feature.compute(frames)), rate(stock_flow)) for _ in range(3)]
    ours, ratios = [a for a, _ in rates], [b / a for a, b in rates]
    print(f"{statistics.median(ours):.0f} frames a second ({min(ours):.0f} to {max(ours):.0f})")
    print(f"{statistics.median(ratios):.1f} times the time of one stock Farnebäck flow")


if __name__ == "__main__":
    main(sys.argv[1])
