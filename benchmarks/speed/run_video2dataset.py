"""Runs in video2dataset's environment, and ends by printing the seconds that it took."""

import math
import sys
import time
from pathlib import Path

from video2dataset import video2dataset
from video2dataset.subsamplers import FrameSubsampler, ResolutionSubsampler

# Version 1.3.0 reads an attribute that it never sets, and changes a dictionary that it is walking.
ResolutionSubsampler.encode_formats = {"video": "mp4"}
subsample = FrameSubsampler.__call__
FrameSubsampler.__call__ = lambda self, streams, metadata: subsample(self, {**streams}, metadata)

if __name__ == "__main__":
    folder, cores, height, rate, *files = sys.argv[1:]
    listing, out = Path(folder, "files.txt"), Path(folder, "out")
    listing.write_text("\n".join(files))
    config = {
        "subsampling": {
            "ResolutionSubsampler": {"args": {"resize_mode": "scale", "height": int(height)}},
            "FrameSubsampler": {"args": {"frame_rate": float(rate)}},
        },
        "reading": {"yt_args": {}, "timeout": 60, "sampler": None},
        "storage": {
            "number_sample_per_shard": math.ceil(len(files) / int(cores)),
            "oom_shard_count": 5,
            "captions_are_subtitles": False,
        },
        "distribution": {
            "processes_count": int(cores),
            "thread_count": 2,
            "subjob_size": 1000,
            "distributor": "multiprocessing",
        },
    }
    started = time.perf_counter()
    video2dataset(str(listing), str(out), "files", "txt", tmp_dir=folder, config=config)
    elapsed = time.perf_counter() - started
    assert len(list(out.glob("*/*.mp4"))) == len(files), "some clips failed"
    print(elapsed)
