"""`index` beside a plain loop of decord and transformers, on the same windows and cores."""

import subprocess
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.common import DANCEREC
from benchmarks.speed.bench import Bench
from benchmarks.speed.release import joined
from benchmarks.speed.sheet import Line, new_process, seconds
from dancerec.features.embedding import XCLIP_WEIGHTS

_RIVAL = "a plain loop of decord and transformers"


def measure(bench: Bench) -> None:
    """The loop embeds only the look, so that is what is compared. Both include their start-up."""
    recordings = bench.folder()
    for number, clips in enumerate((bench.clips, bench.clips[::-1])):
        joined(clips, recordings / f"{number}.mp4")
    corpora = {"clips": Path(bench.copies(2 * len(bench.clips))[0]).parent}
    corpora["two recordings of them"] = recordings
    for _, (name, corpus) in product(bench.rounds, corpora.items()):
        command = [*DANCEREC, "index", corpus, "--out", out := bench.folder(), "--streams", "xclip"]
        ours = seconds(lambda: subprocess.run(command, check=True, capture_output=True))  # noqa: B023
        windows = pd.read_parquet(out / "embeddings.parquet")[["path", "start", "end"]]
        with new_process() as process:
            theirs = seconds(process.submit(_plain_loop, windows).result)
        line = Line(f"`index --streams xclip` of {name}", _RIVAL, 2, "s")
        bench.sheet.compare(line, ours=ours, theirs=theirs)


def _plain_loop(windows: pd.DataFrame) -> None:
    """As ours, it has a view of eight frames for every two seconds of a window."""
    import decord
    import torch
    from transformers import VideoMAEImageProcessor, XCLIPModel

    model, processor = XCLIPModel.from_pretrained(XCLIP_WEIGHTS.fetch()), VideoMAEImageProcessor()
    for path, own in windows.groupby("path"):
        video = decord.VideoReader(path)
        for _, start, end in own.itertuples(False):
            times = np.linspace(start, end, 8 * max(round((end - start) / 2), 1), endpoint=False)
            frames = video.get_batch(
                np.minimum(times * video.get_avg_fps(), len(video) - 1).astype(int)
            ).asnumpy()
            with torch.inference_mode():
                pixels = processor(list(frames), return_tensors="pt").pixel_values
                model.get_video_features(pixels.reshape(-1, 8, *pixels.shape[2:]))
