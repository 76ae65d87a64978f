"""A checked cluster, and all that a job can ask of it."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from dancerec import storage
from dancerec.config import ResourceSettings
from dancerec.distributed import extract, preflight, read, recordings, search, train
from dancerec.distributed.capacity import Capacity
from dancerec.distributed.connection import connect
from dancerec.distributed.extract import Tally
from dancerec.distributed.recordings import Surveyor
from dancerec.features.base import Arrays, Feature
from dancerec.media.source import Source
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
        title: str = "Extracting",
    ) -> Tally:
        """Keeps the ordered features in a store, or only a reader's result of them."""
        if orders and not self.capacity.uses_gpus and any(f.needs_gpu for f in features.values()):
            log.warning("RAFT and Keypoint R-CNN take minutes a clip without a GPU")
        timeout = self.capacity.settings.decode_timeout_seconds
        if isinstance(into, Store):
            work = extract.Extracting(features, into.tables(features), timeout)
        else:
            work = extract.Extracting(features, {RESULT: self._results_of(into)}, timeout, into)
        return extract.extract(title, orders, work, self.capacity, self.needs)

    def survey(self, title: str, surveyor: Surveyor, sources: Sequence[Source]) -> Tally:
        """Keeps what `surveyor` makes of each whole recording."""
        results = self._results_of(surveyor)
        return recordings.survey(title, surveyor, sources, results, self.capacity, self.needs)

    def results(self, reader: Reader | Surveyor, keys: Sequence[str]) -> Stored:
        return Stored.find(keys, {RESULT: self._results_of(reader)})

    def read(
        self, title: str, reader: Reader, stored: Stored, *, light: bool = False
    ) -> list[Arrays | None]:
        return self.keep(title, reader, stored, light=light).load_all(RESULT)

    def keep(self, title: str, reader: Reader, stored: Stored, *, light: bool = False) -> Stored:
        """Like `read`, but the results stay in their store."""
        results = self._results_of(reader)
        read.read(title, reader, stored, results, self.capacity, self.needs, light=light)
        return self.results(reader, stored.keys)

    def train(self, title: str, loop: Callable[[Team], object], *, steps: int, batch: int) -> None:
        train.train(
            title, loop, steps, self.capacity.team(batch=batch), self.work.location, self.needs
        )

    def search(
        self, identity: str, title: str, judge: Callable[[Any], Any], trials: Sequence[Any]
    ) -> list[Any]:
        folder = storage.join(self.work.location, f"search-{identity}")
        return search.search(title, judge, trials, folder)

    def _results_of(self, reader: Reader | Surveyor) -> Table:
        return self.work.table("results", reader.identity)
