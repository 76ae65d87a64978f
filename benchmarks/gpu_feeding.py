"""Whether CPUs can keep GPUs busy. It needs no GPU.

python -m benchmarks.gpu_feeding VIDEOS     as root
"""

import pickle
import resource
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import psutil
import ray

from benchmarks.common import check, isolate
from dancerec.config.settings import ResourceSettings, Settings
from dancerec.distributed.cluster import Cluster
from dancerec.distributed.connection import private_cluster
from dancerec.features.base import Arrays, NetworkFeature
from dancerec.features.extractor import Extractor
from dancerec.features.store import Store
from dancerec.media.source import Contents, FrameRequest, Frames
from dancerec.streams import features_for
from dancerec.utils import hardware
from tests import files

GPUS, CLIPS, WAIT_SECONDS = 4, 640, 0.25  # the wait is per clip


def cpu_half(videos: Sequence[Path]) -> None:
    def used() -> float:
        children = (sum(child.cpu_times()[:2]) for child in psutil.Process().children())
        return sum(resource.getrusage(resource.RUSAGE_SELF)[:2]) + sum(children)

    hardware.keep_freed_memory()
    hardware.use_threads(1)
    extractor = Extractor(features_for(Settings()), device="cpu", timeout_seconds=60)
    extractor.prepare(files.source(videos[-1]))
    started = used()
    sizes = [len(pickle.dumps(extractor.prepare(files.source(video)), 5)) for video in videos]
    cost = (used() - started) / len(videos)
    check(
        cost <= 1.5,
        f"the CPU half of `default` costs {cost:.2f} core-s, and hands on "
        f"{np.mean(sizes) / 1e6:.0f} MB, per clip",
    )


class Waiting(NetworkFeature):
    """Takes 5 MB of frames, and notes when its batch was on which GPU."""

    def request(self, contents: Contents, start: float, end: float) -> FrameRequest:
        return FrameRequest(np.arange(8)[None], 360)

    def compute_batch(self, clips: Sequence[Frames]) -> list[Arrays | None]:
        started = time.time()
        time.sleep(WAIT_SECONDS * len(clips))
        return [{"batch": np.array([int(ray.get_gpu_ids()[0]), started, time.time()])}] * len(clips)


def busy_share(folder: Path) -> None:
    video = files.write(folder / "clip.mp4", seconds=1, audio=None)
    clips = files.manifest([files.source(video, n / 10_000) for n in range(CLIPS)])
    with (
        private_cluster(num_cpus=2, num_gpus=GPUS, log_to_driver=False),
        Cluster.open(ResourceSettings(cuda=False), out=str(folder)) as cluster,
    ):
        stored, _ = cluster.extract(
            "Extracting", clips, {"wait": Waiting()}, Store(f"{folder}/store")
        )
    gpu, starts, ends = np.unique([one["batch"] for one in stored.load_all("wait")], axis=0).T
    # From when the last GPU has begun until the first has had its last batch.
    first = max(starts[gpu == one].min() for one in set(gpu))
    last = min(ends[gpu == one].max() for one in set(gpu))
    share = (ends.clip(first, last) - starts.clip(first, last)).sum() / (last - first) / GPUS
    check(
        share >= 0.9,
        f"with a wait of {WAIT_SECONDS} s per clip, {GPUS} GPUs are busy {share:.1%} of "
        f"{last - first:.0f} s",
    )


def main() -> None:
    isolate(__spec__.name)
    ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])
    with tempfile.TemporaryDirectory() as folder:
        busy_share(Path(folder))
    cpu_half(sorted(Path(sys.argv[1]).rglob("*.mp4")))


if __name__ == "__main__":
    main()
