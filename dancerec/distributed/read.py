"""Scoring stored features on Ray Data."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dancerec.distributed import stages
from dancerec.distributed.capacity import Capacity
from dancerec.distributed.preflight import Needs
from dancerec.progress import Progress
from dancerec.store import Stored, Table, Writer
from dancerec.streams.base import RESULT, Reader

_CLIPS_AT_ONCE = 5  # their three chunks each fill a network's batch
_FEW_LIGHT_CLIPS = 1000  # done on the driver in less time than workers take to start


@dataclass
class _Reading:
    reader: Reader
    results: Table

    def __call__(self, batches: list[Stored], device: str) -> Iterator[int]:
        self.reader.use(device)
        for stored in batches:
            keys, digests = stored.keys, stored.digests
            writer = Writer({RESULT: self.results}, keys)
            due = [n for n, key in enumerate(keys) if not writer.has(key, [RESULT])]
            for first in range(0, len(due), _CLIPS_AT_ONCE):
                clips = due[first : first + _CLIPS_AT_ONCE]
                results = self.reader([stored.load(n) for n in clips])
                for n, result in zip(clips, results, strict=True):
                    writer.add(keys[n], digests[n] or "", {RESULT: result})
            writer.commit()
            yield len(keys)


def read(
    title: str,
    reader: Reader,
    stored: Stored,
    results: Table,
    capacity: Capacity,
    needs: Needs,
    *,
    light: bool,
) -> None:
    """Adds to `results` what `reader` makes of each clip that is not there yet."""
    keys = stored.keys
    lacking = np.flatnonzero(Stored.find(keys, {RESULT: results}).lacks(RESULT))
    due = list({keys[n]: n for n in lacking}.values())
    if not due:
        return
    if light and len(due) <= _FEW_LIGHT_CLIPS:
        list(_Reading(reader, results)([stored.take(due)], "cpu"))
        return
    workers = capacity.gpu_pool() if capacity.uses_gpus and not light else capacity.cpu_pool()
    size = max(stages.batch_size(len(due), workers), _CLIPS_AT_ONCE)
    batches = [stored.take(due[first : first + size]) for first in range(0, len(due), size)]
    with Progress(title, len(due), "clips") as progress:
        for count in stages.run(batches, [stages.Stage(_Reading(reader, results), workers)], needs):
            progress.advance(count)
