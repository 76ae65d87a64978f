"""A few clips first, and from them the hours and bytes for the whole corpus."""

import time
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from dancerec.config.settings import Settings
from dancerec.corpus.manifest import Manifest
from dancerec.distributed.capacity import Capacity
from dancerec.distributed.step import Stats
from dancerec.features.store import StoredClips
from dancerec.media.source import Contents
from dancerec.streams import make_streams
from dancerec.streams.base import Examples, Executor
from dancerec.streams.network import NetworkStream

_COSTLY_SECONDS = 2, 20  # a clip that is taken whole costs by its duration only between these
_TIMED_STEPS = 6


def choose(manifest: Manifest, due: Collection[str], count: int, seed: int) -> Manifest:
    """With only `count` random usable clips, of those with work still `due` if there are any.

    Windows are taken in a row, since they share their work with their neighbours.
    """
    usable, rng = manifest.is_usable, np.random.default_rng(seed)
    pool = np.flatnonzero(usable & [key in due or not due for key in manifest.keys])
    if manifest.has_windows:
        chosen = pool[rng.integers(max(len(pool) - count, 0) + 1) :][:count]
    else:
        chosen = rng.permutation(pool)[:count]
    return manifest.where(~usable | np.isin(np.arange(len(manifest)), chosen))


def project(
    stats: Stats,
    whole: Manifest,
    sampled: Manifest,
    measured: Mapping[str, Contents],
    capacity: Capacity,
    *,
    is_cut: bool,
) -> dict[str, Any]:
    """By duration. A file that was not opened is taken to have the sample's bit rate."""
    opened = [n for n, key in enumerate(sampled.keys) if key in measured]
    lengths = [measured[key].seconds for key in sampled.take(np.array(opened, int)).keys]
    seconds_per_byte = sum(lengths) / max(np.nansum(sampled["bytes"][opened]), 1)

    def durations(clips: Manifest) -> np.ndarray:
        guesses = np.nan_to_num(clips["bytes"] * seconds_per_byte, nan=float(np.mean(lengths or 0)))
        ends = [
            measured[k].seconds if k in measured else g
            for k, g in zip(clips.keys, guesses, strict=True)
        ]
        listed = np.where(np.isnan(clips["end"]), ends, clips["end"])
        return np.maximum(listed - np.nan_to_num(clips["start"]), 0.1)

    bounds = (0, np.inf) if is_cut else _COSTLY_SECONDS
    scale = durations(whole).clip(*bounds).sum() / durations(sampled).clip(*bounds).sum()
    cpu_hours, gpu_hours = (own * scale / 3600 for own in (stats.cpu_seconds, stats.gpu_seconds))
    cpus, gpus = capacity.cpu_pool().count, capacity.gpu_pool().count if gpu_hours else 0
    return {
        "timed_clips": min(stats.timed_clips, len(sampled)),
        "corpus_clips": len(whole),
        "corpus_hours": durations(whole).sum() / 3600,
        "cpu_hours": cpu_hours,
        "gpu_hours": gpu_hours,
        "cpus": cpus,
        "gpus": gpus,
        "hours": max(cpu_hours / cpus, gpu_hours / (gpus or 1)),
        "start_up_seconds": max(stats.start_up_seconds, 0),
        "bytes": round(stats.bytes_written * scale),
    }


def project_training(
    settings: Settings, stored: StoredClips, clips: int, classes: int, executor: Executor
) -> dict[str, float]:
    """For each network, the hours that one worker would take: a GPU, or a node's CPUs."""
    numbers, hours = np.arange(len(stored)), {}
    folds, members = settings.cross_validate, settings.fusion.members
    share = (1 - 1 / folds if folds else 0.8) * (1 - 1 / members if members > 1 else 1)
    for name, stream in make_streams(settings).items():
        if not isinstance(stream, NetworkStream):
            continue
        if len(examples := Examples(stored, numbers % classes, numbers).usable_by(stream)):
            steps = stream.steps_per_epoch(round(clips * share * len(examples) / len(stored)))
            seen = steps * stream.training.epochs * stream.training.batch_size
            seconds = executor.call(partial(_seconds_per_example, stream, examples, classes))
            hours[name] = seen * (folds + 1 if folds else members) * seconds / 3600
    return hours


def _seconds_per_example(
    stream: NetworkStream, examples: Examples, classes: int, device: str
) -> float:
    from dancerec.training.trainer import Trainer, WorkerGroup

    batch = min(stream.training.batch_size, 32)
    if stream.name in ("vision", "audio"):
        brief = {"batch_size": batch, "epochs": 1, "min_steps": 2 * _TIMED_STEPS}
        stream = type(stream)(stream.settings.changed({stream.name: brief}), stream.name)
    moments = []

    def report(is_last: bool, figures: Callable[[], object]) -> None:
        figures()  # which waits for a GPU
        moments.append(time.monotonic())
        if len(moments) > _TIMED_STEPS:
            raise InterruptedError

    with TemporaryDirectory() as folder, suppress(InterruptedError):
        Trainer(stream, examples, examples.none(), classes, folder).run(
            WorkerGroup(0, 1, device, report)
        )
    return float(np.median(np.diff(moments))) / stream.training.batch_size
