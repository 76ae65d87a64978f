"""Training clips in the store -> augmented batches.

A small set is read once, and shuffled clip by clip. A large one is read in blocks of clips that are
neighbours in the store. A batch's places are divided into lanes, each of which goes through blocks
of its own, so every batch draws on many blocks and no two workers read the same one.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from dancerec.features.base import ClipFeatures
from dancerec.features.store import StoredClips
from dancerec.streams.network import MOST_LANES, Inputs, NetworkStream

IN_MEMORY_BYTES = 1e9
_BLOCK_BYTES = 48e6
_STEPS_AHEAD = 8  # that blocks are read

Draw = tuple[ClipFeatures, int, list[int]]  # with its label, and the seed of its augmentation


class Blocks:
    def __init__(self, stored: StoredClips, batch_size: int) -> None:
        self._stored, self._lanes = stored, np.arange(batch_size) % MOST_LANES
        size, lanes = stored.bytes_per_clip * len(stored), min(batch_size, MOST_LANES)
        count = max(int(size / _BLOCK_BYTES / lanes), 1) * lanes
        is_small = size <= IN_MEMORY_BYTES or count > len(stored)
        self._blocks = np.array_split(stored.stored_order(), 1 if is_small else count)
        self._block_of = np.empty(len(stored), int)
        for number, block in enumerate(self._blocks):
            self._block_of[block] = number
        self._loaded: dict[int, Future[dict[int, ClipFeatures]]] = {}

    def places(self, rank: int, workers: int) -> np.ndarray:
        """A worker's places in each batch."""
        return np.flatnonzero(self._lanes % workers == rank)

    def shuffled(self, steps: int, rng: np.random.Generator) -> np.ndarray:
        """(steps, batch) positions of clips: all the workers' batches of an epoch."""
        clips, batches = len(self._stored), np.empty((steps, len(self._lanes)), int)
        if len(self._blocks) == 1:
            rounds = [rng.permutation(clips) for _ in range(math.ceil(batches.size / clips))]
            return np.resize(rounds, batches.shape)
        order, lanes = rng.permutation(len(self._blocks)), self._lanes.max() + 1
        for lane in range(lanes):
            own = np.concatenate([rng.permutation(self._blocks[n]) for n in order[lane::lanes]])
            batches[:, self._lanes == lane] = np.resize(own, (steps, np.sum(self._lanes == lane)))
        return batches

    def read(self, batches: np.ndarray) -> Iterator[list[ClipFeatures]]:
        """The features of (steps, places) clips. Only the blocks of the next steps are held."""
        with ThreadPoolExecutor(8) as pool:
            for step, batch in enumerate(batches.tolist()):
                soon = dict.fromkeys(self._block_of[batches[step : step + _STEPS_AHEAD]].flat)
                self._loaded = {n: self._loaded.get(n) or pool.submit(self._load, n) for n in soon}
                yield [self._loaded[self._block_of[clip]].result()[clip] for clip in batch]

    def _load(self, number: int) -> dict[int, ClipFeatures]:
        block = self._blocks[number]
        return dict(zip(block.tolist(), self._stored.load_many(block), strict=True))


class _Augmented(Dataset):
    def __init__(self, stream: NetworkStream) -> None:
        self._stream = stream

    def __getitem__(self, draw: Draw) -> tuple[Inputs, int]:
        clip, label, seed = draw
        rng = np.random.default_rng(seed)
        return self._stream.example(clip, int(rng.integers(self._stream.views(clip))), rng), label


def make_loader(stream: NetworkStream, batches: Iterable[Sequence[Any]], device: str) -> DataLoader:
    """`batches` are lists of draws."""
    # On a CPU, other processes would only take cores from the step.
    processes = max(torch.get_num_threads() - 1, 1) if device != "cpu" else 0
    return DataLoader(
        _Augmented(stream),
        batch_sampler=batches,  # type: ignore[arg-type]
        num_workers=processes,
        multiprocessing_context="fork" if processes else None,
        pin_memory=device != "cpu",
        generator=torch.Generator(),  # or starting it would draw on the network's random numbers
    )
