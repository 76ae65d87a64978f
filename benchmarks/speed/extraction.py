"""Extraction for `vision,audio` on Ray Data, beside loops that have a core each."""

import statistics
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack
from functools import cache

import av

from benchmarks.speed.bench import CORES, Bench
from benchmarks.speed.decoding import decode_for
from benchmarks.speed.jobs import extraction_job, pace
from benchmarks.speed.sheet import Line, new_process, seconds
from dancerec.config.settings import Settings
from dancerec.features.base import Feature
from dancerec.features.extractor import Extractor
from dancerec.features.store import Store, Writer
from dancerec.inference.recognizer import source_at
from dancerec.media.server import Server
from dancerec.streams import features_for
from dancerec.utils import hardware

Loop = Callable[[Sequence[str], str], Counter[str]]  # files and a folder -> seconds, by step

_WORK, _UNIT = "extraction for `vision,audio`", "s per clip"
_FLOOR = Line(_WORK, "its floor: the same calls, with no Ray and no store", 1 / 1.15, _UNIT)
_LOOPS = Line(_WORK, "two independent one-worker loops", 0.9, _UNIT)
_PYAV = Line(_WORK, "only decoding every frame to RGB with PyAV", 0.5, _UNIT)


def measure(bench: Bench) -> None:
    files = [str(clip) for clip in bench.clips]
    rivals = {_FLOOR: _bare_calls, _LOOPS: _one_worker, _PYAV: _decode_everything}
    with ExitStack() as stack:
        processes = [stack.enter_context(new_process()) for _ in range(CORES)]
        for loop in rivals.values():
            _side_by_side(bench, processes, loop, files[:1])  # loads the models
        for _ in bench.rounds:
            ours = pace(bench, extraction_job(bench, features_for(_settings())), repeats=CORES)
            bench.sheet.note("start-up of extraction's workers, s", ours.start_up)
            for line, loop in rivals.items():
                steps = _side_by_side(bench, processes, loop, files)
                bench.sheet.compare(line, ours=ours.per_clip, theirs=sum(steps.values()) / CORES)
                for step in steps if line is _FLOOR else ():
                    bench.sheet.note(f"the floor's {step}, core-s per clip", steps[step])


def _side_by_side(
    bench: Bench, processes: Sequence[Executor], loop: Loop, files: Sequence[str]
) -> dict[str, float]:
    """Each process goes through all the files. Returns the mean seconds per clip, by step."""
    running = [process.submit(loop, files, str(bench.folder())) for process in processes]
    times = [one.result() for one in running]
    return {step: statistics.mean(t[step] for t in times) / len(files) for step in times[0]}


def _settings() -> Settings:
    return Settings().changed({"streams": "vision,audio"})


@cache
def _features() -> dict[str, Feature]:
    hardware.keep_freed_memory()
    hardware.use_threads(1)
    features = features_for(_settings())
    for feature in features.values():
        feature.models = feature.load_models()
    return features


@cache
def _extractor() -> Extractor:
    return Extractor(_features(), device="cpu", timeout_seconds=60)


def _bare_calls(files: Sequence[str], folder: str) -> Counter[str]:
    features, server, steps, media = _features(), Server(), Counter(), {}

    def decode(file: str) -> None:
        media.update(decode_for(features, file, server))

    for file in files:
        steps["decoding"] += seconds(decode, file)
        for name in list(media):
            steps[name] += seconds(features[name].compute, media.pop(name))
    return steps


def _one_worker(files: Sequence[str], folder: str) -> Counter[str]:
    def loop() -> None:
        writer = Writer(Store(folder).tables(_features()), files)
        for source in map(source_at, files):
            extraction = _extractor().extract(source)
            writer.add(source.key, extraction.digest, extraction.features)
        writer.commit()

    return Counter(all=seconds(loop))


def _decode_everything(files: Sequence[str], folder: str) -> Counter[str]:
    def loop() -> None:
        for file in files:
            with av.open(file) as container:
                container.streams.video[0].thread_count = 1
                for frame in container.decode(video=0):
                    frame.to_ndarray(format="rgb24", threads=1)

    return Counter(all=seconds(loop))
