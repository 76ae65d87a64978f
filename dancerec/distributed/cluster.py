"""A checked cluster, and all that a job can ask of it."""

import logging
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import ray

from dancerec import storage
from dancerec.config.settings import ResourceSettings
from dancerec.corpus.manifest import Manifest
from dancerec.distributed import preflight
from dancerec.distributed.autoscaling import Autoscaler
from dancerec.distributed.capacity import Capacity, Network
from dancerec.distributed.connection import connect
from dancerec.distributed.map import map_clips
from dancerec.distributed.preflight import Requirements
from dancerec.distributed.step import Stats, Worker
from dancerec.distributed.steps import Digest, Extract, ExtractPieces, Probe, Slice, Transform
from dancerec.errors import DancerecError, StorageError
from dancerec.features.base import Arrays, Feature
from dancerec.features.store import Store, StoredClips, Table
from dancerec.features.weights import Weights
from dancerec.media.decoder import Decoder
from dancerec.media.source import Source
from dancerec.streams.base import RESULT, ClipTransform
from dancerec.utils import hardware
from dancerec.utils.hashing import fingerprint

if TYPE_CHECKING:
    from dancerec.training.trainer import Trainer

log = logging.getLogger(__name__)

T = TypeVar("T")
_CLIPS_PER_CPU, _CLIPS_PER_GPU = 10, 200  # fewer are not worth the wait for another node
_FIRST_NODE_SECONDS = 1800
_UNSCORED_CLIPS = 50_000  # whose features wait on disk at a time: up to 30 GB


@dataclass(frozen=True)
class Cluster:
    capacity: Capacity  # as it was at the start
    requirements: Requirements
    out: str
    work: Store  # for results that only this OUT needs
    autoscaler: Autoscaler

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
            autoscaler, trainers = Autoscaler(), resources.train_workers or 1
            nodes = autoscaler.grow(
                cpus=max(resources.extract_workers or 1, trainers),
                gpus=0 if resources.gpus is False else max(resources.gpu_workers or 1, trainers),
                patience_seconds=_FIRST_NODE_SECONDS,
            )
            capacity = Capacity(resources, nodes)
            capacity.check()
            files = marks | {location: location for location in inputs}
            requirements = Requirements(files, weights, cuda=capacity.uses_gpus and resources.cuda)
            preflight.check_nodes(requirements)
            yield cls(capacity, requirements, out, Store(storage.join(out, "work")), autoscaler)

    def grown(self, *, cpus: int = 1, gpus: int = 0) -> Capacity:
        """The cluster now, with as much of that as it can have."""
        gpus = max(gpus, 1) if self.capacity.uses_gpus else 0
        return Capacity(self.capacity.settings, self.autoscaler.grow(cpus=max(cpus, 1), gpus=gpus))

    def extract(
        self,
        title: str,
        clips: Manifest,
        features: Mapping[str, Feature],
        store: Store,
        transform: ClipTransform | None = None,
    ) -> tuple[StoredClips, Stats]:
        """Keeps the clips' features in the store or, with a `transform`, only its result of them.

        Clips are sliced from the store's pieces where they can be, and windows' pieces go there.
        """
        if not self.capacity.uses_gpus and any(one.needs_gpu for one in features.values()):
            log.warning("RAFT and Keypoint R-CNN take minutes per clip without a GPU")
        tables, stats = self.results(transform) if transform else store.tables(features), Stats()
        if clips.piece_edges:
            lacking = StoredClips.find(clips.keys, tables).lacking()
            due = clips.where(np.array([key in lacking for key in clips.keys], bool))
            pieces, stats = self.extract_pieces(due, features, store)
            slicing = Slice(features, transform, tables)
            _, sliced = self._map(title, slicing, (due, pieces), due.keys)
            sliced.keys = set()  # only decoding counts as extracting
            stats.add(sliced)
        sources = (
            {row.key: clips.source(row) for row in clips} if clips.has_windows else clips.sources
        )
        if transform and self.capacity.uses_gpus:
            keys, extracted = list(StoredClips.find(clips.keys, tables).lacking()), Stats()
            for first in range(0, len(keys), _UNSCORED_CLIPS):
                some = keys[first : first + _UNSCORED_CLIPS]
                extracted.add(self._extract_then_score(title, some, sources, features, transform))
            stored, extracted.bytes_written = StoredClips.find(clips.keys, tables), 0
        else:
            step = Extract(features, tables, self._timeout_seconds, transform)
            stored, extracted = self._map(title, step, sources, clips.keys)
        stats.add(extracted)
        return stored, stats

    def transform(self, title: str, transform: ClipTransform, clips: StoredClips) -> StoredClips:
        return self._map(title, Transform(transform, self.results(transform)), clips, clips.keys)[0]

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

    def digests(self, files: Collection[storage.File]) -> dict[storage.File, str]:
        """Of those that can be read."""
        by_key, step = {fingerprint(f): f for f in files}, Digest(self.work.table("digests", 1))
        stored, _ = self._map("Comparing files", step, by_key, list(by_key))
        return {file: one for file, one in zip(by_key.values(), stored.digests, strict=True) if one}

    def train(self, title: str, trainers: Sequence["Trainer"]) -> None:
        from dancerec.distributed.train import train

        networks = [Network(one.cost, one.most_workers) for one in trainers]
        wanted = self.capacity.settings.train_workers
        workers = sum(wanted or one.most_workers for one in networks)
        cpus = 1 if self.capacity.uses_gpus else workers
        groups = self.grown(cpus=cpus, gpus=workers).training_groups(networks)
        shares = [(workers, [trainers[number] for number in share]) for workers, share in groups]
        train(title, shares, self.out, self.requirements)

    def call(self, work: Callable[[str], T]) -> T:
        """`work(device)`, on one worker that has a node's CPUs or a GPU."""
        [(workers, _), *_] = self.grown().training_groups([Network(0, 1)])
        task = _call.options(num_cpus=workers.cpus, num_gpus=workers.gpus)
        outcome = ray.get(task.remote(work, workers.device, workers.cpus))
        if isinstance(outcome, DancerecError):
            raise outcome
        return outcome

    def search(
        self, identity: str, title: str, evaluate: Callable[[Any], Any], trials: Sequence[Any]
    ) -> list[Any]:
        from dancerec.distributed.tune import search

        return search(
            title, evaluate, trials, storage.join(self.work.location, f"search-{identity}")
        )

    def results(self, transform: ClipTransform) -> dict[str, Table]:
        return {RESULT: self.work.table("results", transform.identity)}

    def extract_pieces(
        self, clips: Manifest, features: Mapping[str, Feature], store: Store
    ) -> tuple[StoredClips, Stats]:
        """Where the clips' pieces are. Those that windows lack are extracted first."""
        tables, listed = store.tables(features, of_pieces=True), list(clips.pieces())
        keys = [source.key for _, source in listed]
        wanted = {
            key: source for key, (row, source) in zip(keys, listed, strict=True) if row.recording
        }
        step = ExtractPieces(features, tables, self._timeout_seconds)
        _, extracted = self._map("Extracting pieces", step, wanted, list(wanted))
        rows = {
            row.row for key, (row, _) in zip(keys, listed, strict=True) if key in extracted.keys
        }
        # A damaged piece fails nothing: each window that touches it is tried by itself.
        extracted.keys, extracted.failures = {row.key for row in clips if row.row in rows}, {}
        return StoredClips.find(keys, tables), extracted

    def _extract_then_score(
        self,
        title: str,
        keys: Sequence[str],
        sources: Mapping[str, Source],
        features: Mapping[str, Feature],
        transform: ClipTransform,
    ) -> Stats:
        """By way of a store, since CPUs draw the streams' inputs from what GPUs extract."""
        scratch = Store(storage.join(self.work.location, "unscored"))
        step = Extract(features, scratch.tables(features), self._timeout_seconds)
        stored, stats = self._map("Extracting", step, sources, keys)
        whole = stored.of([key for key in keys if key not in stats.failures])
        scoring = Transform(transform, self.results(transform))
        stats.add(self._map(title, scoring, whole, whole.keys)[1])
        storage.remove(scratch.location)
        return stats

    def _map(
        self, title: str, step: Any, inputs: Any, keys: Sequence[str]
    ) -> tuple[StoredClips, Stats]:
        """Skips what is done, runs the rest, and compacts the tables."""
        stored = StoredClips.find(keys, step.tables)
        tasks, stats = step.tasks(inputs, stored.lacking()), Stats()
        if (clips := sum(len(task.keys) for task in tasks)) > step.few_clips:
            due = {name for task in tasks for name in task.tables}
            on_gpus = self.capacity.uses_gpus and step.wants_gpu(due)
            now = self.grown(cpus=clips // _CLIPS_PER_CPU, gpus=on_gpus * clips // _CLIPS_PER_GPU)
            stats = map_clips(title, step, tasks, now, self.requirements, on_gpus=on_gpus)
        elif tasks:
            stats = next(Worker(step).both_halves([tasks]))
        is_changed = _compact(list(step.tables.values())) or tasks
        return StoredClips.find(keys, step.tables) if is_changed else stored, stats

    @property
    def _timeout_seconds(self) -> float:
        return self.capacity.settings.decode_timeout_seconds


def _compact(tables: Sequence[Table]) -> bool:
    """Returns whether it merged any shards. Twins may take a few rounds to meet."""
    for number in range(5):
        merges = [(table, shards) for table in tables for shards in table.merges()]
        if len(merges) > 2 * len(tables):  # too many bytes for the driver
            done = ray.get([ray.remote(_merge).remote(*one) for one in merges])
        else:
            done = [_merge(*one) for one in merges]
        if not (merges and all(done)):
            return bool(number or merges)
    return True


def _merge(table: Table, shards: Sequence[str]) -> bool:
    with suppress(StorageError):  # a full or read-only store must still serve
        table.merge(shards)
        return True
    return False


@ray.remote(max_calls=1)
def _call(work: Callable[[str], Any], device: str, cpus: int) -> Any:
    hardware.keep_freed_memory()
    hardware.use_threads(max(cpus, 1))
    try:
        return work(device)
    except DancerecError as error:
        return error
