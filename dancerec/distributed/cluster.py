"""A checked cluster, and all that a job can ask of it."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from dancerec import storage
from dancerec.config.settings import ResourceSettings
from dancerec.corpus.manifest import Manifest
from dancerec.distributed import preflight, train, tune
from dancerec.distributed.capacity import Capacity
from dancerec.distributed.connection import connect
from dancerec.distributed.map import Stats, map_clips
from dancerec.distributed.preflight import Requirements
from dancerec.distributed.steps import Extract, Probe, Transform
from dancerec.features.base import Arrays, Feature
from dancerec.features.store import Store, StoredClips, Table
from dancerec.features.weights import Weights
from dancerec.media.decoder import Decoder
from dancerec.media.source import Source
from dancerec.streams.base import RESULT, ClipTransform
from dancerec.training.trainer import WorkerGroup

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Cluster:
    capacity: Capacity
    requirements: Requirements
    work: Store  # for results that only this OUT needs

    @classmethod
    @contextmanager
    def open(
        cls,
        resources: ResourceSettings,
        *,
        out: str,
        log_name: str = "ray.log",
        store: str | None = None,
        inputs: Sequence[str] = (),
        weights: Sequence[Weights] = (),
    ) -> Iterator["Cluster"]:
        """Refuses unless every node sees `out`, `store` and the files in `inputs`."""
        written = [out, store] if store else [out]
        for folder in written:
            preflight.refuse_temporary(folder)
        with preflight.marked(written) as marks, connect(storage.join(out, log_name)):
            capacity = Capacity.of_cluster(resources)
            capacity.check()
            files = marks | {location: location for location in inputs}
            requirements = Requirements(files, weights, cuda=capacity.uses_gpus and resources.cuda)
            preflight.check_nodes(requirements)
            yield cls(capacity, requirements, Store(storage.join(out, "work")))

    def extract(
        self,
        title: str,
        clips: Manifest,
        features: Mapping[str, Feature],
        into: Store | ClipTransform,
    ) -> tuple[StoredClips, Stats]:
        """Keeps the clips' features in a store, or only a transform's result of them."""
        if not self.capacity.uses_gpus and any(one.needs_gpu for one in features.values()):
            log.warning("RAFT and Keypoint R-CNN take minutes per clip without a GPU")
        transform = None if isinstance(into, Store) else into
        step = Extract(features, self.tables(features, into), self._timeout_seconds, transform)
        return self._map(title, step, clips, clips.keys)

    def transform(self, title: str, transform: ClipTransform, clips: StoredClips) -> StoredClips:
        step = Transform(transform, self.tables({}, transform)[RESULT])
        return self._map(title, step, clips, clips.keys)[0]

    def probe(
        self,
        title: str,
        read: Callable[[Decoder, Source], Arrays | None],
        sources: Mapping[str, Source],
        table: Table,
    ) -> tuple[dict[str, Arrays], Stats]:
        """What `read` makes of each source, by key."""
        step = Probe(read, table, self._timeout_seconds)
        stored, stats = self._map(title, step, sources, list(sources))
        return stored.load_by_key(RESULT), stats

    def train(
        self, title: str, loop: Callable[[WorkerGroup], object], *, steps: int, batch: int
    ) -> None:
        workers = self.capacity.training_workers(batch=batch)
        train.train(title, loop, steps, workers, self.work.location, self.requirements)

    def search(
        self, identity: str, title: str, evaluate: Callable[[Any], Any], trials: Sequence[Any]
    ) -> list[Any]:
        folder = storage.join(self.work.location, f"search-{identity}")
        return tune.search(title, evaluate, trials, folder)

    def tables(
        self, features: Mapping[str, Feature], into: Store | ClipTransform
    ) -> dict[str, Table]:
        if isinstance(into, Store):
            return into.tables(features)
        return {RESULT: self.work.table("results", into.identity)}

    def _map(
        self, title: str, step: Extract | Transform | Probe, inputs: Any, keys: Sequence[str]
    ) -> tuple[StoredClips, Stats]:
        stored = StoredClips.find(keys, step.tables)
        tasks = step.tasks(inputs, stored.lacking())
        stats = map_clips(title, step, tasks, self.capacity, self.requirements)
        return StoredClips.find(keys, step.tables) if tasks else stored, stats

    @property
    def _timeout_seconds(self) -> float:
        return self.capacity.settings.decode_timeout_seconds
