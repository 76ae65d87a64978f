"""Extraction on Ray Data: files -> rows in a store, committed as they are made."""

import logging
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import repeat
from typing import NamedTuple

import numpy as np
import ray

from dancerec.distributed import stages
from dancerec.distributed.capacity import Capacity
from dancerec.distributed.preflight import Needs
from dancerec.errors import ClipError
from dancerec.features.base import Feature
from dancerec.features.extractor import Extraction, Extractor
from dancerec.media.source import Source
from dancerec.progress import Progress
from dancerec.store import Table, Writer
from dancerec.streams.base import RESULT, Reader

log = logging.getLogger(__name__)

_FEW_LIGHT_ORDERS = 100  # done on the driver in less time than workers take to start


class Order(NamedTuple):
    source: Source
    features: tuple[str, ...]
    windows: tuple[Source, ...] = ()  # if there are any, they are stored and the source is not

    @property
    def keys(self) -> list[str]:
        return [source.key for source in self.windows or [self.source]]


@dataclass
class Tally:
    """What became of some orders, and what they cost."""

    clips: int = 0
    failures: dict[str, str] = field(default_factory=dict)  # key -> reason
    bytes_written: int = 0
    timed_clips: int = 0  # all but failures and each worker's first, which loads the models
    cpu_seconds: float = 0
    gpu_seconds: float = 0
    nodes: Counter[str] = field(default_factory=Counter)

    def add(self, other: "Tally") -> None:
        self.failures |= other.failures
        for name in vars(self).keys() - {"failures"}:
            setattr(self, name, getattr(self, name) + getattr(other, name))


class _Begun(NamedTuple):
    key: str
    outcome: Extraction | ClipError
    seconds: float | None


@dataclass
class Extracting:
    """The work itself. With a `reader`, its result is stored in place of the features."""

    features: Mapping[str, Feature]
    tables: Mapping[str, Table]
    timeout_seconds: float
    reader: Reader | None = None
    _extractor: Extractor | None = None

    def whole(self, batches: list[list[Order]], device: str) -> Iterator[Tally]:
        for orders in batches:
            keys = [key for order in orders for key in order.keys]
            writer = Writer(self.tables, keys)
            due = [o for o in orders if not all(writer.has(key, self._kept(o)) for key in o.keys)]
            tally = self._store(self.begin([due], device), writer, device, staged=False)
            tally.clips = len(keys)
            yield tally

    def begin(self, batches: list[list[Order]], device: str) -> Iterator[_Begun]:
        for order in (order for orders in batches for order in orders):
            outcomes = self._outcomes(order, device)
            for key in order.keys:
                is_warm, started = self._extractor is not None, time.monotonic()
                outcome = next(outcomes)
                yield _Begun(key, outcome, time.monotonic() - started if is_warm else None)

    def _outcomes(self, order: Order, device: str) -> Iterator[Extraction | ClipError]:
        source, features, windows = order
        try:
            if windows:
                spans = np.array([(one.start_seconds, one.end_seconds) for one in windows])
                yield from self._on(device).sweep(source, spans, features)
            else:
                yield self._on(device).begin(source, features)
        except ClipError as error:
            yield from repeat(error)

    def finish(self, clips: list[_Begun], device: str) -> Iterator[Tally]:
        writer = Writer(self.tables, [clip.key for clip in clips])
        yield self._store(clips, writer, device, staged=True)

    def _store(
        self, clips: Iterable[_Begun], writer: Writer, device: str, *, staged: bool
    ) -> Tally:
        tally = Tally()
        for key, outcome, begun_in in clips:
            is_warm, started = self._extractor is not None, time.monotonic()
            tally.clips += 1
            try:
                if isinstance(outcome, ClipError):
                    raise outcome
                features = self._on(device).finish(outcome).features
            except ClipError as error:
                tally.failures[key] = str(error)
                continue
            kept = {RESULT: self.reader([features])[0]} if self.reader else features
            writer.add(key, outcome.digest, kept)
            if is_warm and begun_in is not None:
                finished_in = time.monotonic() - started
                tally.timed_clips += 1
                tally.cpu_seconds += begun_in + (0 if staged else finished_in)
                tally.gpu_seconds += finished_in if staged else 0
        writer.commit()
        tally.bytes_written = writer.bytes_written
        context = ray.get_runtime_context()
        tally.nodes[f"{ray.util.get_node_ip_address()}/{context.get_node_id()[:6]}"] = tally.clips
        return tally

    def _kept(self, order: Order) -> tuple[str, ...]:
        return (RESULT,) if self.reader else order.features

    def _on(self, device: str) -> Extractor:
        if self._extractor is None:
            self._extractor = Extractor(
                self.features, device=device, timeout_seconds=self.timeout_seconds
            )
            if self.reader:
                self.reader.use(device)
        return self._extractor


def extract(
    title: str, orders: Sequence[Order], work: Extracting, capacity: Capacity, needs: Needs
) -> Tally:
    total = Tally()
    if not orders:
        return total
    ordered = {name for order in orders for name in order.features}
    if len(orders) <= _FEW_LIGHT_ORDERS and all(work.features[name].is_light for name in ordered):
        return next(work.whole([list(orders)], "cpu"))
    sweeps = any(order.windows for order in orders)
    is_heavy = any(work.features[name].needs_gpu for name in ordered)
    sends_frames = not sweeps and any(work.features[name].wants_gpu for name in ordered)
    if sweeps and is_heavy and capacity.uses_gpus:  # a sweep cannot be handed on half done
        pools = [stages.Stage(work.whole, capacity.gpu_pool())]
    elif (sends_frames or work.reader) and capacity.uses_gpus:
        gpus = capacity.gpu_pool()
        decoders = capacity.cpu_pool(beside=gpus)
        clips_a_call = 2 if is_heavy else 32  # a clip's decoded frames are hundreds of MB
        pools = [stages.Stage(work.begin, decoders), stages.Stage(work.finish, gpus, clips_a_call)]
    else:
        pools = [stages.Stage(work.whole, capacity.cpu_pool())]
    # Stretches of one recording come together, so that it is opened once for them.
    orders = sorted(orders, key=lambda order: order.source.location)
    size = 1 if sweeps else stages.batch_size(len(orders), pools[0].workers)
    batches = [orders[first : first + size] for first in range(0, len(orders), size)]
    clips = sum(len(order.windows) or 1 for order in orders)
    with Progress(title, clips, "windows" if sweeps else "clips") as progress:
        for tally in stages.run(batches, pools, needs):
            total.add(tally)
            progress.advance(tally.clips)
    if len(total.nodes) > 1:
        log.info("Clips by node: %s", ", ".join(f"{n}: {c:,}" for n, c in total.nodes.items()))
    return total
