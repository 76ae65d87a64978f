"""The steps of the map over clips. They know nothing of Ray."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import repeat
from typing import NamedTuple

import numpy as np

from dancerec.corpus.manifest import Manifest, Row
from dancerec.distributed.map import ClipResult, Step, Task
from dancerec.errors import ClipError
from dancerec.features.base import Arrays, Feature
from dancerec.features.extractor import Extraction, Extractor, clips_per_batch
from dancerec.features.store import StoredClips, Table
from dancerec.media.decoder import Decoder
from dancerec.media.source import Source
from dancerec.streams.base import RESULT, ClipTransform

_CLIPS_PER_TASK = 5  # their three chunks each fill a network's batch


class ExtractTask(NamedTuple):
    source: Source
    features: tuple[str, ...]
    spans: np.ndarray | None = None  # (windows, 2), if those are extracted and not the whole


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
        self._timeout_seconds = timeout_seconds
        self._has_windows = False
        self._extractor: Extractor | None = None
        if transform or any(feature.wants_gpu for feature in features.values()):
            self.clips_per_batch = clips_per_batch(features.values())

    def tasks(self, clips: Manifest, lacking: Mapping[str, tuple[str, ...]]) -> list[Task]:
        self._has_windows = clips.has_windows
        recordings: dict[str, dict[str, Row]] = defaultdict(dict)
        for row in clips:
            if row.key in lacking:
                recordings[row.recording or row.key][row.key] = row
        tasks = []
        for key, rows in recordings.items():
            tables = tuple(n for n in self.tables if any(n in lacking[own] for own in rows))
            spans = None if key in rows else np.array([(r.start, r.end) for r in rows.values()])
            features = tuple(self.features) if self._transform else tables
            tasks.append(Task(list(rows), tables, ExtractTask(clips.sources[key], features, spans)))
        # Stretches of one recording come together, so that it is opened once for them.
        return sorted(tasks, key=lambda task: task.inputs.source.location)

    def wants_gpu(self, tables: Collection[str]) -> tuple[bool, bool]:
        due = [one for name, one in self.features.items() if self._transform or name in tables]
        if self._has_windows:  # they share pieces, so their features are all made in `prepare`
            return any(feature.needs_gpu for feature in due), bool(self._transform)
        return False, bool(self._transform) or any(feature.wants_gpu for feature in due)

    def prepare(self, task: Task, device: str) -> Iterator[Extraction | ClipError]:
        source, features, spans = task.inputs
        try:
            if spans is None:
                yield self._on(device).prepare(source, features)
            else:
                yield from self._on(device).sweep(source, spans, features)
        except ClipError as error:
            yield from repeat(error)

    def finish(self, items: Sequence[Extraction], device: str) -> list[ClipResult | ClipError]:
        clips = self._on(device).finish(items)
        done = [clip for clip in clips if isinstance(clip, Extraction)]
        if self._transform and done:
            results = self._transform([clip.features for clip in done])
            for clip, result in zip(done, results, strict=True):
                clip.features = {RESULT: result}
        return [c if isinstance(c, ClipError) else ClipResult(c.digest, c.features) for c in clips]

    def _on(self, device: str) -> Extractor:
        if self._extractor is None:
            timeout = self._timeout_seconds
            self._extractor = Extractor(self.features, device=device, timeout_seconds=timeout)
            if self._transform:
                self._transform.use(device)
        return self._extractor


class Transform(Step):
    """Stored features -> a transform's result."""

    clips_per_batch = _CLIPS_PER_TASK

    def __init__(self, transform: ClipTransform, table: Table) -> None:
        self._transform, self.tables = transform, {RESULT: table}
        self.few_clips = 1000 if transform.is_light else 0

    def tasks(self, clips: StoredClips, lacking: Mapping[str, tuple[str, ...]]) -> list[Task]:
        due = list({key: n for n, key in enumerate(clips.keys) if key in lacking}.values())
        size = max(_CLIPS_PER_TASK, min(len(due) // 1000, 60))  # each task costs the driver time
        parts = (clips.take(due[first : first + size]) for first in range(0, len(due), size))
        return [Task(part.keys, (RESULT,), part) for part in parts]

    def wants_gpu(self, tables: Collection[str]) -> tuple[bool, bool]:
        return False, not self._transform.is_light

    def prepare(self, task: Task, device: str) -> Iterator[ClipResult]:
        for number, digest in enumerate(task.inputs.digests):
            yield ClipResult(digest or "", task.inputs.load(number))

    def finish(self, items: Sequence[ClipResult], device: str) -> list[ClipResult]:
        self._transform.use(device)
        results = self._transform([item.arrays for item in items])
        return [ClipResult(i.digest, {RESULT: r}) for i, r in zip(items, results, strict=True)]


class Probe(Step):
    """Files -> something small that takes next to no decoding, such as where to cut them."""

    few_clips = 100

    def __init__(
        self, read: Callable[[Decoder, Source], Arrays | None], table: Table, timeout_seconds: float
    ) -> None:
        self._read, self.tables, self._timeout_seconds = read, {RESULT: table}, timeout_seconds

    def tasks(
        self, sources: Mapping[str, Source], lacking: Mapping[str, tuple[str, ...]]
    ) -> list[Task]:
        return [Task([key], (RESULT,), sources[key]) for key in lacking]

    def prepare(self, task: Task, device: str) -> Iterator[ClipResult | ClipError]:
        try:
            digest = self._decoder.contents(task.inputs).digest
            yield ClipResult(digest, {RESULT: self._read(self._decoder, task.inputs)})
        except ClipError as error:
            yield error

    @cached_property
    def _decoder(self) -> Decoder:
        return Decoder(self._timeout_seconds)
