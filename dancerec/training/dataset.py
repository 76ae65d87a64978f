"""Training clips in the store -> augmented batches, through torch's DataLoader."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from dancerec import storage
from dancerec.streams.base import Examples
from dancerec.streams.network import Inputs, NetworkStream

_THREADS = 8  # they mostly wait for storage, or decode outside the interpreter's lock

Draw = tuple[int, list[int]]  # a clip, and the seed of its view and its augmentation


class TrainingViews(Dataset):
    def __init__(self, stream: NetworkStream, clips: Examples) -> None:
        self._stream, self._clips = stream, clips

    def __getitem__(self, draw: Draw) -> tuple[Inputs, int]:
        index, seed = draw
        clip, rng = self._clips.stored.load(index), np.random.default_rng(seed)
        view = int(rng.integers(self._stream.views(clip)))
        return self._stream.example(clip, view, rng), int(self._clips.labels[index])

    def __getitems__(self, draws: Sequence[Draw]) -> list[tuple[Inputs, int]]:
        with ThreadPoolExecutor(_THREADS) as pool:
            return list(pool.map(self.__getitem__, draws))


def make_loader(
    stream: NetworkStream, clips: Examples, batches: Iterable[Any], device: str
) -> DataLoader:
    """`batches` are lists of draws."""
    # On a CPU, loading ahead from a local disk only takes cores from the step.
    loads_ahead = device != "cpu" or clips.stored.is_remote
    processes = max(torch.get_num_threads() // 2, 1) if loads_ahead else 0
    return DataLoader(
        TrainingViews(stream, clips),
        batch_sampler=batches,
        num_workers=processes,
        multiprocessing_context="fork" if processes else None,
        worker_init_fn=lambda _: storage.s3.client.cache_clear(),  # connections cannot be shared
        pin_memory=device != "cpu",
        generator=torch.Generator(),  # or starting it would draw on the network's random numbers
    )
