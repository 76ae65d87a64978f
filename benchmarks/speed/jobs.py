"""A job's steady rate, apart from its start-up."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from benchmarks.speed.bench import CORES, Bench
from benchmarks.speed.sheet import seconds
from dancerec.features.base import Feature
from dancerec.features.store import Store
from dancerec.inference.recognizer import source_at
from tests.files import manifest


class Pace(NamedTuple):
    start_up: float
    per_clip: float


def pace(bench: Bench, job: Callable[[list[str]], float], repeats: int) -> Pace:
    """From two runs: of one clip per core, and of those and then all the clips `repeats` times."""
    more = repeats * len(bench.clips)
    files = bench.copies(CORES + more)
    short, long = job(files[:CORES]), job(files)
    per_clip = (long - short) / more
    return Pace(short - CORES * per_clip, per_clip)


def extraction_job(bench: Bench, features: Mapping[str, Feature]) -> Callable[[list[str]], float]:
    """The seconds that Ray Data takes to put files' features in a new store."""

    def job(files: list[str]) -> float:
        clips = manifest(map(source_at, files))

        def extract() -> None:
            _, stats = cluster.extract("Extracting", clips, features, Store(str(bench.folder())))
            assert len(stats.keys) == len(files) and not stats.failures, stats

        with bench.cluster() as cluster:
            return seconds(extract)

    return job
