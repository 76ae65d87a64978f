"""A checked cluster, and all that a job can ask of it."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from dancerec import storage
from dancerec.config import ResourceSettings
from dancerec.distributed import extract, preflight, read, search, train
from dancerec.distributed.capacity import Capacity
from dancerec.distributed.connection import connect
from dancerec.features.base import Arrays, Feature
from dancerec.store import Store, Stored, Table
from dancerec.streams.base import RESULT, Reader, Team

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Cluster:
    """The `Runners` of streams and the fusion, and extraction."""

    capacity: Capacity
    needs: preflight.Needs
    work: Store  # for results that only this OUT needs

    @classmethod
    @contextmanager
    def open(
        cls,
        resources: ResourceSettings,
        *,
        out: str,
        store: str | None = None,
        inputs: Sequence[str] = (),
        weights: Sequence[str] = (),
    ) -> Iterator["Cluster"]:
        """Refuses unless every node sees `out`, `store` and the files in `inputs`."""
        written = [out, store] if store else [out]
        for folder in written:
            preflight.refuse_temporary(folder)
        with preflight.marked(written) as marks, connect(storage.join(out, "ray.log")):
            capacity = Capacity.of_cluster(resources)
            capacity.check()
            files = marks | {location: location for location in inputs}
            needs = preflight.Needs(files, weights, cuda=capacity.uses_gpus and resources.cuda)
            preflight.check_nodes(needs)
            yield cls(capacity, needs, Store(storage.join(out, "work")))

    def extract(
        self,
        orders: Sequence[extract.Order],
        features: Mapping[str, Feature],
        into: Store | Reader,
    ) -> extract.Tally:
        """Keeps the ordered features in a store, or only a reader's result of them."""
        if orders and not self.capacity.uses_gpus and any(f.wants_gpu for f in features.values()):
            log.warning("RAFT and Keypoint R-CNN take minutes a clip without a GPU")
        timeout = self.capacity.settings.decode_timeout_seconds
        if isinstance(into, Store):
            title, work = "Extracting", extract.Extracting(features, into.tables(features), timeout)
        else:
            tables = {RESULT: self._results_of(into)}
            title, work = "Labelling", extract.Extracting(features, tables, timeout, into)
        return extract.extract(title, orders, work, self.capacity, self.needs)

    def results(self, reader: Reader, keys: Sequence[str]) -> Stored:
        return Stored.find(keys, {RESULT: self._results_of(reader)})

    def read(self, title: str, reader: Reader, stored: Stored) -> list[Arrays | None]:
        read.read(title, reader, stored, self._results_of(reader), self.capacity, self.needs)
        return self.results(reader, stored.keys).load_all(RESULT)

    def train(self, title: str, loop: Callable[[Team], object], *, steps: int, batch: int) -> None:
        train.train(
            title, loop, steps, self.capacity.team(batch=batch), self.work.location, self.needs
        )

    def search(
        self, identity: str, judge: Callable[[Any], float], candidates: Sequence[Any]
    ) -> list[float]:
        return search.search(
            judge, candidates, storage.join(self.work.location, f"search-{identity}")
        )

    def _results_of(self, reader: Reader) -> Table:
        return self.work.table("results", reader.identity)
