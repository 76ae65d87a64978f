"""How time, memory and disk grow with a corpus.

python -m benchmarks.scale [rows] [files] [object] [shards]     as root, with `weed` on the PATH
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import boto3
import numpy as np
import pandas as pd

from benchmarks.common import DANCEREC, check, descendants, isolate, peak_memory
from dancerec import storage
from dancerec.config.settings import Settings
from dancerec.corpus.reader import read_corpus
from dancerec.features.store import Store
from dancerec.storage import spreadsheet
from dancerec.streams import features_for
from tests import files, servers

ROWS, CLASSES, CLIPS_PER_SHARD = 650_000, 700, 64

# The run's own steps, up to where it would train.
UP_TO_TRAINING = """
import resource, sys, time
from dancerec.config.settings import Settings
from dancerec.pipeline.train import train
from dancerec.training.fit import Fitter

def stop(self, training_sets):
    [one] = training_sets
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 // 10**6
    sys.exit(f"{len(one.train):,} to train on: {time.time() - started:.0f} s, {megabytes:,} MB")

Fitter.fit_streams, started = stop, time.time()
train(sys.argv[1], out=sys.argv[2], settings=Settings())
"""


def long_list(folder: Path) -> None:
    """A list the size of Kinetics-700 is read, compared with a full store, and split."""
    rows = [(f"class {n % CLASSES}", f"{n:011d}", 0, 10) for n in range(ROWS)]
    spreadsheet.write(f"{folder}/list.csv", ("label", "youtube_id", "time_start", "time_end"), rows)
    for label, name, *_ in rows:
        os.makedirs(f"{folder}/{label}", exist_ok=True)
        os.mknod(f"{folder}/{label}/{name}_000000_000010.mp4")
    keys = read_corpus(f"{folder}/list.csv", Settings().corpus).keys
    first, *others = Store(f"{folder}/.out/features").tables(features_for(Settings())).values()
    for start in range(0, ROWS, CLIPS_PER_SHARD):
        batch = [(key, key, {"x": np.zeros(1)}) for key in keys[start : start + CLIPS_PER_SHARD]]
        first.write(keys[start][:16], batch)
    for table in others:
        shutil.copytree(first.location, table.location, copy_function=os.link)
    for state in ("never indexed", "indexed"):
        print(f"{ROWS:,} rows, store {state}: ", end="", flush=True)
        subprocess.run(
            [sys.executable, "-c", UP_TO_TRAINING, f"{folder}/list.csv", f"{folder}/.out"]
        )


def many_files(folder: Path) -> None:
    """Extraction of 1,000 and of 10,000 distinct one-second files, less its start-up."""
    second = files.write(
        folder / "second.wav", seconds=1, video=None, audio="pcm_s16le"
    ).read_bytes()
    seconds, memory = {}, {}
    for count in (4, 1000, 10_000):
        (folder / f"{count}").mkdir()
        for number in range(count):
            (folder / f"{count}/{number}.wav").write_bytes(second[:-4] + number.to_bytes(4))
        out = folder / f"out-{count}"
        with peak_memory() as peak:
            command = [
                *DANCEREC,
                "extract",
                folder / f"{count}",
                "--out",
                out,
                "--streams",
                "audio",
            ]
            subprocess.run(command, check=True, capture_output=True)
        seconds[count] = json.loads((out / "metrics.json").read_text())["seconds"]["extract"]
        memory[count] = peak[0]
        print(
            f"{count:,} files: {seconds[count]} s, {memory[count] / 1e6:,.0f} MB in all processes"
        )
    growth = memory[10_000] / memory[1000]
    few, many = ((seconds[count] - seconds[4]) / count for count in (1000, 10_000))
    print(f"Ten times the files: {many / few:.2f}x per clip, {growth:.2f}x memory")


def small_commits(folder: Path) -> None:
    """20,000 clips of 20 kB, committed one or two at a time, and then compacted."""
    table, rng, keys = Store(str(folder)).table("made-up", 1), np.random.default_rng(0), []
    while len(keys) < 20_000:
        keys += (batch := [str(len(keys) + n) for n in range(rng.integers(1, 3))])
        table.write(batch[0], [(key, key, {"x": np.zeros(20_000, "u1")}) for key in batch])
    before, started = len(os.listdir(table.location)), time.time()
    for shards in table.merges():
        table.merge(shards)
    table.index()
    after, took = len(os.listdir(table.location)), time.time() - started
    check(after <= 100, f"{before:,} files became {after} in {took:.0f} s")
    check(
        sorted(pd.read_parquet(table.location)["key"]) == sorted(keys),
        "pandas reads a row per clip",
    )


def large_object(folder: Path) -> None:
    """The decoder's memory and disk for a video of several GB on S3, and for two hours of one."""
    from dancerec.features import make_features
    from dancerec.features.extractor import Extractor

    image = np.zeros((720, 1280, 3), np.uint8)
    videos = {
        "short.mkv": {},
        "two-hours.mkv": {"seconds": 7200, "rate": 2, "audio": "pcm_u8", "sample_rate": 8000},
        "large.mkv": {"seconds": 72, "video": "rawvideo", "draw": lambda seconds: image},
    }
    with servers.seaweedfs(folder) as port:
        os.environ["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{port}"
        storage.s3.client().create_bucket(Bucket="scale")
        for name, recipe in videos.items():
            path = files.write(folder / name, **recipe)
            boto3.client("s3").upload_file(path, "scale", name)  # our client retries no part
            features = make_features(["frames", "mel"], Settings())
            extractor, started = Extractor(features, device="cpu", timeout_seconds=60), time.time()
            with peak_memory("media.server") as peak:
                extractor.extract(files.source(f"s3://scale/{name}"))
            written = descendants("media.server")[0].io_counters().write_bytes
            print(
                f"{name}, {path.stat().st_size / 1e6:,.0f} MB: {time.time() - started:.0f} s, "
                f"{peak[0] / 1e6:,.0f} MB of memory, {written / 1e6:.0f} MB written to disk"
            )
            del extractor


def main() -> None:
    isolate(__spec__.name)
    os.environ |= servers.AWS_ENVIRONMENT | {"RAY_ADDRESS": "local"}
    measurements = {
        "rows": long_list,
        "files": many_files,
        "object": large_object,
        "shards": small_commits,
    }
    for name in sys.argv[1:] or measurements:
        with tempfile.TemporaryDirectory() as folder:
            measurements[name](Path(folder))


if __name__ == "__main__":
    main()
