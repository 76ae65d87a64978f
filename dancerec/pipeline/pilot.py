"""A few clips first, and from them the hours and bytes for the whole corpus."""

from typing import Any

import numpy as np

from dancerec.distributed.capacity import Capacity
from dancerec.distributed.extract import Tally


def choose(due: np.ndarray, clips: int, count: int, seed: int, in_a_row: bool) -> np.ndarray:
    """`count` random clips, of those with work still `due` if there are any.

    Windows are taken `in_a_row`, since they share their work with their neighbours.
    """
    pool, rng = due if len(due) else np.arange(clips), np.random.default_rng(seed)
    if in_a_row:
        return pool[rng.integers(max(len(pool) - count, 0) + 1) :][:count]
    return np.sort(rng.permutation(pool)[:count])


def project(tally: Tally, clips: int, capacity: Capacity) -> dict[str, Any] | None:
    """None if too few clips were timed: a worker's first one also loads the models."""
    if not tally.timed_clips:
        return None
    cpu_hours = tally.cpu_seconds / tally.timed_clips * clips / 3600
    gpu_hours = tally.gpu_seconds / tally.timed_clips * clips / 3600
    gpus = capacity.gpu_pool() if gpu_hours else None
    cpus = capacity.cpu_pool(beside=gpus)
    return {
        "timed_clips": tally.timed_clips,
        "corpus_clips": clips,
        "cpu_hours": cpu_hours,
        "gpu_hours": gpu_hours,
        "hours": max(cpu_hours / cpus.most, gpu_hours / gpus.most if gpus else 0),
        "bytes": round(tally.bytes_written / (tally.clips - len(tally.failures)) * clips),
    }
