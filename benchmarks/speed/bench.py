"""The cores, clips and scratch space that all the measurements share."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.speed.sheet import Sheet
from dancerec.config.settings import ResourceSettings
from dancerec.distributed.cluster import Cluster
from dancerec.distributed.connection import private_cluster

CORES = 2


@dataclass
class Bench:
    corpus: Path
    clips: list[Path]
    scratch: Path
    rounds: range
    sheet: Sheet
    video2dataset: str | None  # the Python of its environment
    model: Path | None
    released_model: Path | None
    many: int | None  # clips, for a second and larger `label`

    def folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def copies(self, count: int) -> list[str]:
        """The clips over and over, each under a name of its own."""
        folder, clips = self.folder(), self.clips * count
        return [str(shutil.copyfile(clips[n], folder / f"{n:04}.mp4")) for n in range(count)]

    @contextmanager
    def cluster(self) -> Iterator[Cluster]:
        """A new one each time, so that Ray takes nothing from the rivals' cores."""
        with (
            private_cluster(num_cpus=CORES, num_gpus=0, log_to_driver=False),
            Cluster.open(ResourceSettings(), out=str(self.folder())) as cluster,
        ):
            yield cluster


def pin_cores() -> None:
    """Holds this process and all that it starts to `CORES` cores."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
