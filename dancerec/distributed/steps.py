"""The steps of the map over clips. They know nothing of Ray."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import groupby, repeat
from typing import Any, NamedTuple

import numpy as np

from dancerec import storage
from dancerec.corpus.manifest import Manifest
from dancerec.distributed.step import ClipResult, Step, Task
from dancerec.errors import ClipError, StorageError, StorageOutage
from dancerec.features.base import Arrays, Feature
from dancerec.features.extractor import Extraction, Extractor, clips_per_batch
from dancerec.features.pieces import slice_window
from dancerec.features.store import StoredClips, Table
from dancerec.media.decoder import Decoder
from dancerec.media.source import Source
from dancerec.media.windows import touched
from dancerec.streams.base import RESULT, ClipTransform

Lacking = Mapping[str, tuple[str, ...]]  # by key, the tables that lack it

_PIECES_PER_TASK = 16
_WINDOWS_PER_TASK = 64


class Extract(Step):
    """Files -> features or, with a `transform`, only its result of them."""

    def __init__(
        self,
        features: Mapping[str, Feature],
        tables: Mapping[str, Table],
        timeout_seconds: float,
        transform: ClipTransform | None = None,
    ) -> None:
        self.features, self.tables, self._transform = features, tables, transform
        self.clips_per_batch = clips_per_batch(features.values(), "cuda")
        self._timeout_seconds = timeout_seconds

    def tasks(self, sources: Mapping[str, Source], lacking: Lacking) -> list[Task]:
        """In an order that mixes the classes, so that training can read neighbours as a block.

        Stretches of one recording come together, so that it is opened once for them.
        """
        keys = sorted(lacking, key=lambda key: sources[key].whole.key)
        return [Task([key], lacking[key], sources[key]) for key in keys]

    def wants_gpu(self, tables: Collection[str]) -> bool:
        return bool(self._transform) or any(self.features[name].wants_gpu for name in tables)

    def prepare(self, task: Task) -> Iterator[Extraction | ClipError]:
        try:
            names: Collection[str] = task.tables
            if self._transform:
                names = self._transform.needs(self._extractor.contents(task.inputs), self.features)
            yield self._extractor.prepare(task.inputs, names)
        except ClipError as error:
            yield error

    def finish(self, items: Sequence[Extraction], device: str) -> list[ClipResult | ClipError]:
        self._extractor.use(device)
        clips = self._extractor.finish(items)
        done = [clip for clip in clips if isinstance(clip, Extraction)]
        if self._transform and done:
            self._transform.use(device)
            results = self._transform([clip.features for clip in done])
            for clip, result in zip(done, results, strict=True):
                clip.features = {RESULT: result}
        return [c if isinstance(c, ClipError) else ClipResult(c.digest, c.features) for c in clips]

    @cached_property
    def _extractor(self) -> Extractor:
        return Extractor(self.features, device="cpu", timeout_seconds=self._timeout_seconds)


class ExtractPieces(Extract):
    """Files -> the features of their pieces, about a minute of a recording at a time."""

    def tasks(self, sources: Mapping[str, Source], lacking: Lacking) -> list[Task]:
        recordings = defaultdict(list)
        for key in lacking:
            recordings[sources[key].whole.key].append(key)
        tasks = []
        for keys in recordings.values():
            for first in range(0, len(keys), _PIECES_PER_TASK):
                own = keys[first : first + _PIECES_PER_TASK]
                tables = tuple(n for n in self.tables if any(n in lacking[key] for key in own))
                spans = [(sources[key].start_seconds, sources[key].end_seconds) for key in own]
                tasks.append(Task(own, tables, (sources[own[0]].whole, spans)))
        return tasks

    def prepare(self, task: Task) -> Iterator[Extraction | ClipError]:
        source, spans = task.inputs
        try:
            yield from self._extractor.prepare_pieces(source, spans, task.tables)
        except ClipError as error:
            yield from repeat(error)


class Transform(Step):
    """Stored features -> a transform's result."""

    def __init__(self, transform: ClipTransform | None, tables: Mapping[str, Table]) -> None:
        self._transform, self.tables = transform, tables
        if transform:
            self.clips_per_batch, self.few_clips = transform.clips_per_batch, transform.few_clips

    def tasks(self, clips: Any, lacking: Lacking) -> list[Task]:
        keys = clips.keys
        due = list(
            {keys[n]: n for n in clips.stored_order().tolist() if keys[n] in lacking}.values()
        )
        size = int(np.clip(len(due) // 100, 4, 200))  # each task costs the driver time
        parts = (clips.take(due[first : first + size]) for first in range(0, len(due), size))
        return [Task(part.keys, (RESULT,), part) for part in parts]

    def wants_gpu(self, tables: Collection[str]) -> bool:
        return bool(self._transform and not self._transform.is_light)

    def prepare(self, task: Task) -> Iterator[ClipResult]:
        assert self._transform
        for digest, clip in zip(task.inputs.digests, task.inputs, strict=True):
            yield ClipResult(digest or "", self._transform.prepare(clip))

    def finish(self, items: Sequence[ClipResult], device: str) -> Sequence[ClipResult]:
        if not self._transform:
            return items
        self._transform.use(device)
        results = self._transform([item.arrays for item in items])
        return [ClipResult(i.digest, {RESULT: r}) for i, r in zip(items, results, strict=True)]


class _Windows(NamedTuple):
    pieces: StoredClips
    spans: list[tuple[float, float]]
    needs: list[range]  # each one's positions among the pieces


class Slice(Transform):
    """Stored pieces -> windows' features, or a transform's result. No file is opened."""

    def __init__(
        self,
        features: Mapping[str, Feature],
        transform: ClipTransform | None,
        tables: Mapping[str, Table],
    ) -> None:
        super().__init__(transform, tables)
        self._features = features

    def tasks(self, inputs: tuple[Manifest, StoredClips], lacking: Lacking) -> list[Task]:
        """For the clips whose pieces are stored. Those come as `Manifest.pieces` lists them."""
        (clips, pieces), tasks, first = inputs, [], 0
        stored = {name: pieces.is_stored(name) for name in self._features}
        for rows, edges, numbers in clips.pieces_by_recording():
            windows = []
            for row in rows:
                span = row.start or 0, min(row.end or np.inf, edges[-1])
                own = touched(edges, *span)
                start = first + numbers.index(own[0])
                needs = range(start, start + len(own))
                names = tuple(n for n in stored if stored[n][needs.start : needs.stop].all())
                if self._transform:
                    names = names if len(names) == len(stored) else ()
                else:
                    names = tuple(name for name in names if name in lacking[row.key])
                windows += [(names, row.key, span, needs)] if names else []
            first += len(numbers)
            runs = groupby(enumerate(windows), lambda one: (one[0] // _WINDOWS_PER_TASK, one[1][0]))
            for (_, names), run in runs:
                _, keys, spans, ranges = zip(*(window for _, window in run), strict=True)
                low, high = min(r.start for r in ranges), max(r.stop for r in ranges)
                shifted = [range(r.start - low, r.stop - low) for r in ranges]
                part = _Windows(pieces.take(range(low, high), names), list(spans), shifted)
                tasks.append(Task(keys, (RESULT,) if self._transform else names, part))
        return tasks

    def prepare(self, task: Task) -> Iterator[ClipResult]:
        stored, spans, needs = task.inputs
        pieces, digest = list(stored), stored.digests[0]
        features = {name: self._features[name] for name in pieces[0]}
        for span, own in zip(spans, needs, strict=True):
            window = slice_window(features, pieces[own.start : own.stop], *span)
            yield ClipResult(digest, self._transform.prepare(window) if self._transform else window)


class Probe(Step):
    """Files -> something small that takes next to no decoding, such as where to cut them."""

    few_clips = 100

    def __init__(
        self, read: Callable[[Decoder, Source], Arrays | None], table: Table, timeout_seconds: float
    ) -> None:
        self._read, self.tables, self._timeout_seconds = read, {RESULT: table}, timeout_seconds

    def tasks(self, sources: Mapping[str, Source], lacking: Lacking) -> list[Task]:
        return [Task([key], (RESULT,), sources[key]) for key in lacking]

    def prepare(self, task: Task) -> Iterator[ClipResult | ClipError]:
        try:
            digest = self._decoder.contents(task.inputs).digest
            yield ClipResult(digest, {RESULT: self._read(self._decoder, task.inputs)})
        except ClipError as error:
            yield error

    @cached_property
    def _decoder(self) -> Decoder:
        return Decoder(self._timeout_seconds)


class Digest(Step):
    """Files -> a hash of their bytes."""

    few_clips = 2000

    def __init__(self, table: Table) -> None:
        self.tables = {RESULT: table}

    def tasks(self, files: Mapping[str, storage.File], lacking: Lacking) -> list[Task]:
        return [Task([key], (RESULT,), files[key]) for key in lacking]

    def prepare(self, task: Task) -> Iterator[ClipResult | ClipError]:
        try:
            yield ClipResult(storage.digest(task.inputs), {RESULT: None})
        except StorageOutage:
            raise
        except StorageError as error:
            yield ClipError(str(error))
