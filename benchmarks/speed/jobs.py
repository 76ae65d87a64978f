"""A job's steady rate, apart from its start-up."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from benchmarks.speed.bench import CORES, Bench
from benchmarks.speed.sheet import seconds
from dancerec.distributed.extract import Order
from dancerec.features.base import Feature
from dancerec.recognizer import source_at
from dancerec.store import Store


class Pace(NamedTuple):
    start_up: float
    a_clip: float


def pace(bench: Bench, job: Callable[[list[str]], float], repeats: int) -> Pace:
    """From two runs: of a clip a core, and of those and then all the clips `repeats` times."""
    more = repeats * len(bench.clips)
    files = bench.copies(CORES + more)
    short, long = job(files[:CORES]), job(files)
    a_clip = (long - short) / more
    return Pace(short - CORES * a_clip, a_clip)


def extraction_job(bench: Bench, features: Mapping[str, Feature]) -> Callable[[list[str]], float]:
    """The seconds that Ray Data takes to put files' features in a new store."""

    def job(files: list[str]) -> float:
        orders = [Order(source_at(file), tuple(features)) for file in files]

        def extract() -> None:
            tally = cluster.extract(orders, features, Store(str(bench.folder())))
            assert tally.clips == len(files) and not tally.failures, tally

        with bench.cluster() as cluster:
            return seconds(extract)

    return job
