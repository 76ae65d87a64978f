"""Work on Ray Data that takes a whole long recording and gives one small result."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from dancerec.distributed import stages
from dancerec.distributed.capacity import Capacity
from dancerec.distributed.extract import Tally
from dancerec.distributed.preflight import Needs
from dancerec.errors import ClipError
from dancerec.features.base import Arrays
from dancerec.media.source import Source
from dancerec.progress import Progress
from dancerec.store import Table, Writer
from dancerec.streams.base import RESULT


class Surveyor(Protocol):
    """Cheap to pickle until it is first called."""

    identity: str  # changes whenever the results would

    def __call__(self, source: Source, device: str) -> Arrays: ...


@dataclass
class _Surveying:
    surveyor: Surveyor
    results: Table
    on_gpus: bool
    _is_warm: bool = False  # the first recording also loads the models

    def __call__(self, sources: list[Source], device: str) -> Iterator[Tally]:
        for source in sources:
            writer, started = Writer({RESULT: self.results}, [source.key]), time.monotonic()
            try:
                if not writer.has(source.key, [RESULT]):
                    writer.add(source.key, "", {RESULT: self.surveyor(source, device)})
            except ClipError as error:
                yield Tally(1, {source.key: str(error)})
                continue
            writer.commit()
            tally, seconds = Tally(1, {}, writer.bytes_written), time.monotonic() - started
            if self._is_warm:
                tally.timed_clips = 1
                tally.cpu_seconds = 0 if self.on_gpus else seconds
                tally.gpu_seconds = seconds if self.on_gpus else 0
            self._is_warm = True
            yield tally


def survey(
    title: str,
    surveyor: Surveyor,
    sources: Sequence[Source],
    results: Table,
    capacity: Capacity,
    needs: Needs,
) -> Tally:
    total = Tally()
    if sources:
        workers = capacity.gpu_pool() if capacity.uses_gpus else capacity.cpu_pool()
        stage = stages.Stage(_Surveying(surveyor, results, capacity.uses_gpus), workers)
        with Progress(title, len(sources), "recordings") as progress:
            for tally in stages.run(sources, [stage], needs):
                total.add(tally)
                progress.advance()
    return total
