"""A few clips first, and from them the hours and bytes for the whole corpus."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np

from dancerec.corpus.manifest import Manifest
from dancerec.distributed.capacity import Capacity
from dancerec.distributed.map import Stats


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
    stats: Stats, clips: int, capacity: Capacity, windows_per_clip: float = 1
) -> dict[str, Any] | None:
    """None if too few clips were timed: a worker's first one also loads the models."""
    if not stats.timed_clips:
        return None
    scale = clips * windows_per_clip
    cpu_hours = stats.cpu_seconds / stats.timed_clips * scale / 3600
    gpu_hours = stats.gpu_seconds / stats.timed_clips * scale / 3600
    gpus = capacity.gpu_pool() if gpu_hours else None
    cpus = capacity.cpu_pool(beside=gpus)
    return {
        "timed_clips": math.ceil(stats.timed_clips / windows_per_clip),
        "corpus_clips": clips,
        "cpu_hours": cpu_hours,
        "gpu_hours": gpu_hours,
        "hours": max(cpu_hours / cpus.most, gpu_hours / gpus.most if gpus else 0),
        "bytes": round(stats.bytes_written / (len(stats.keys) - len(stats.failures)) * scale),
    }
