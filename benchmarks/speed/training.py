"""An epoch of `vision` on Ray Train, beside a plain loop and beside its own bare step."""

from pathlib import Path

import numpy as np
import torch

from benchmarks.speed import epochs
from benchmarks.speed.bench import CORES, Bench
from benchmarks.speed.sheet import Line, new_process, seconds
from dancerec.config.settings import Settings
from dancerec.features.store import Store, StoredClips
from dancerec.inference.recognizer import source_at
from dancerec.networks.speedups import fast_dtype
from dancerec.streams.base import Examples
from dancerec.streams.vision import Vision
from dancerec.training.trainer import Trainer, WorkerGroup
from tests.files import manifest

_STEPS = 3
_WORK, _UNIT = "an epoch of `vision`", "s per step"


def measure(bench: Bench) -> None:
    target = 2.5 if fast_dtype("cpu") == torch.bfloat16 else None
    plain = Line(_WORK, "a plain fp32 loop with a DataLoader", target, _UNIT)
    in_memory = Line(_WORK, "our own step on a batch in memory", 0.9, _UNIT)
    without_ray = Line(_WORK, "the same loop without Ray", None, _UNIT)
    training = _training(bench)
    for _ in bench.rounds:
        result = bench.folder() / "seconds"
        with bench.cluster() as cluster:
            whole = seconds(
                cluster.train,
                "Training",
                [_Timed(**vars(training) | {"folder": str(result.parent)})],
            )
        ours = float(result.read_text())
        bench.sheet.note("start-up of training's worker, s", whole - 2 * _STEPS * ours)
        for line, *rival in (
            (plain, epochs.plain_loop, training, "cpu", CORES),
            (in_memory, epochs.our_step, training, "cpu"),
            (without_ray, epochs.our_loop_without_ray, training, "cpu"),
        ):
            with new_process() as process:
                process.submit(torch.set_num_threads, CORES).result()
                bench.sheet.compare(line, ours=ours, theirs=process.submit(*rival).result())


class _Timed(Trainer):
    def run(self, group: WorkerGroup) -> None:
        took = epochs.our_loop(Trainer(**vars(self)), group)
        Path(self.folder, "seconds").write_text(str(took))


def _training(bench: Bench) -> Trainer:
    stream = Vision(Settings().changed({"vision.min_steps": 0}))
    features, store = stream.features(), Store(str(bench.folder()))
    sources = [source_at(clip) for clip in bench.clips]
    with bench.cluster() as cluster:
        cluster.extract("Extracting", manifest(sources), features, store)
    clips = np.arange(_STEPS * stream.training.batch_size) % len(sources)
    stored = StoredClips.find([sources[n].key for n in clips], store.tables(features))
    train = Examples(stored, clips % 2, clips)
    return Trainer(stream, train, train.none(), 2, folder="")
