"""Which clips a job has, and what part each plays. It never changes: each step makes a new one."""

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dancerec.corpus.clip import NO_SUCH_FILE, Clip
from dancerec.media.source import Source
from dancerec.media.windows import touched
from dancerec.utils.hashing import fingerprint

_SCHEMA = pa.schema(
    {
        "key": pa.string(),  # stands for the footage, in the feature store too
        "path": pa.string(),
        "start": pa.float64(),
        "end": pa.float64(),
        "label": pa.string(),
        "group": pa.string(),
        "grouped_by": pa.string(),  # what it was found to share with others of its group
        "split": pa.string(),
        "fold": pa.int32(),  # of cross-validation: the one in which it is tested
        "status": pa.string(),
        "reason": pa.string(),  # why it cannot be used
        "row": pa.int32(),  # in the corpus. A recording's windows share it
        "recording": pa.string(),  # for a window, the key of what it was cut from
        "bytes": pa.int64(),  # of its file
        "digest": pa.string(),  # of the file's content, once it has been opened
        "extracted": pa.bool_(),  # by this job, and not by an earlier one
    }
)
# A clip that is LEAKING shares its group with a split that the model learns from.
OK, LEAKING, FAILED = "ok", "leaking", "failed"
MISSING, NOT_DOWNLOADED = "missing", "not downloaded"  # the second, of a published list


class Row(NamedTuple):
    key: str
    path: str
    start: float | None
    end: float | None
    label: str | None
    group: str
    split: str | None
    fold: int | None
    status: str
    reason: str | None
    row: int
    recording: str | None


@dataclass(frozen=True)
class Manifest:
    table: pa.Table
    sources: Mapping[str, Source]  # of the corpus's rows, by key
    root: str  # the folder that the corpus's paths start from
    listed_splits: tuple[str, ...]  # those that the corpus itself names
    groups_are_final: bool = False  # the user has corrected them, so no more are sought
    # By the key of a corpus's row, the edges of the pieces that its clips may be sliced from.
    piece_edges: Mapping[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(cls, clips: Sequence[Clip], root: str) -> Self:
        keys = [c.source.key if c.source else fingerprint(c.path, c.start, c.end) for c in clips]
        columns: dict[str, Any] = {
            name: [_storable(getattr(clip, name)) for clip in clips]
            for name in ("path", "start", "end", "label", "group", "split")
        }
        absent = {False: MISSING, True: NOT_DOWNLOADED}
        columns |= {
            "key": keys,
            "status": [OK if c.source else absent[c.may_be_missing] for c in clips],
            "reason": [None if clip.source else NO_SUCH_FILE for clip in clips],
            "row": range(len(clips)),
            "bytes": [c.source.file.size if c.source and c.source.file else None for c in clips],
            "extracted": [False] * len(clips),
        }
        arrays = [columns.get(name, pa.nulls(len(clips))) for name in _SCHEMA.names]
        sources = {key: c.source for key, c in zip(keys, clips, strict=True) if c.source}
        splits = {clip.split for clip in clips if clip.label}
        listed = tuple(sorted({split or "train" for split in splits})) if any(splits) else ()
        return cls(pa.table(arrays, schema=_SCHEMA), sources, root, listed)

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, column: str) -> np.ndarray:
        """A copy, in which a missing text is None and a missing number NaN."""
        return self.table[column].to_numpy().copy()

    def __iter__(self) -> Iterator[Row]:
        for batch in self.table.select(Row._fields).to_batches(10_000):
            yield from map(Row._make, zip(*batch.to_pydict().values(), strict=True))

    @property
    def keys(self) -> list[str]:
        return self.table["key"].to_pylist()

    @property
    def folds(self) -> np.ndarray:
        """Each clip's fold, or -1 if it has none."""
        return self.table["fold"].fill_null(-1).to_numpy()

    @property
    def is_usable(self) -> np.ndarray:
        return pc.is_in(self.table["status"], pa.array([OK, LEAKING])).to_numpy()

    @property
    def is_labelled(self) -> np.ndarray:
        return self.is_usable & self.table["label"].is_valid().to_numpy()

    @property
    def is_held_out(self) -> np.ndarray:
        """Labelled test clips, whether by their split or by their fold. Some may be leaking."""
        return self.is_labelled & ((self["split"] == "test") | (self.folds >= 0))

    @property
    def is_tested(self) -> np.ndarray:
        return self.is_held_out & (self["status"] == OK)

    @property
    def has_windows(self) -> bool:
        return self.table["recording"].null_count < len(self)

    @property
    def usable(self) -> Self:
        return self.where(self.is_usable)

    def where(self, mask: np.ndarray) -> Self:
        return self if mask.all() else replace(self, table=self.table.filter(mask))

    def take(self, positions: np.ndarray) -> Self:
        return replace(self, table=self.table.take(pa.array(positions, pa.int64())))

    def order_by_path(self) -> np.ndarray:
        """Positions in an order that does not depend on how the corpus's table was sorted."""
        places = pa.table({"path": self.table["path"], "start": self.table["start"].fill_null(0)})
        return pc.sort_indices(
            places, [(name, "ascending") for name in ("path", "start")]
        ).to_numpy()

    def source(self, row: Row) -> Source:
        if row.recording is None:
            return self.sources[row.key]
        return replace(self.sources[row.recording], start_seconds=row.start, end_seconds=row.end)

    def with_columns(self, **columns: Any) -> Self:
        table = self.table
        for name, values in columns.items():
            if not isinstance(values, pa.ChunkedArray):
                values = pa.array(values, _SCHEMA.field(name).type, from_pandas=True)
            table = table.set_column(_SCHEMA.get_field_index(name), name, values)
        return replace(self, table=table)

    def with_failures(self, reasons: Mapping[str, str]) -> Self:
        """`reasons` are by key."""
        if not reasons:
            return self
        status, reason = self["status"], self["reason"]
        for position, key in enumerate(self.keys):
            if key in reasons:
                status[position], reason[position] = FAILED, _storable(reasons[key])
        return self.with_columns(status=status, reason=reason)

    def with_sources(self, changed: Mapping[str, Source]) -> Self:
        """`changed` are by their former keys."""
        keys = [changed[key].key if key in changed else key for key in self.keys]
        sources = {**self.sources, **{source.key: source for source in changed.values()}}
        return replace(self.with_columns(key=keys), sources=sources)

    def cut(self, spans: Mapping[str, np.ndarray], recipe: object) -> Self:
        """With (windows, 2) `spans` in the place of the rows that have those keys."""
        counts = [len(spans[key]) if key in spans else 1 for key in self.keys]
        cells: list[tuple[object, ...]] = []
        for row in self:
            if row.key not in spans:
                cells.append((row.key, row.start, row.end, None))
                continue
            whole = replace(self.sources[row.key], cut_from=fingerprint(row.key, recipe))
            for start, end in spans[row.key].tolist():
                window = replace(whole, start_seconds=start, end_seconds=end)
                cells.append((window.key, start, end, row.key))
        columns = zip(("key", "start", "end", "recording"), zip(*cells, strict=True), strict=True)
        return self.take(np.repeat(np.arange(len(self)), counts)).with_columns(**dict(columns))

    def pieces_by_recording(self) -> Iterator[tuple[list[Row], np.ndarray, list[int]]]:
        """For each row of the corpus: its clips, its pieces' edges, and those that they touch."""
        for key, own in groupby(self, lambda row: row.recording or row.key):
            if (edges := self.piece_edges.get(key)) is not None:
                rows = list(own)
                needs = (touched(edges, row.start or 0, row.end or edges[-1]) for row in rows)
                yield rows, edges, sorted({number for numbers in needs for number in numbers})

    def pieces(self) -> Iterator[tuple[Row, Source]]:
        """In that order, each with the first of its row's clips."""
        for (row, *_), edges, numbers in self.pieces_by_recording():
            source, bounds = self.sources[row.recording or row.key], edges.tolist()
            yield from ((row, source.between(*bounds[n : n + 2])) for n in numbers)

    def recordings(self) -> tuple[Self, np.ndarray]:
        """One row for each of the corpus's, and the position of its first window among these."""
        firsts = np.unique(self["row"], return_index=True)[1]
        wholes = self.take(firsts)
        sources = [self.sources[row.recording or row.key] for row in wholes]
        return wholes.with_columns(
            start=[source.start_seconds for source in sources],
            end=[source.end_seconds for source in sources],
            extracted=np.logical_or.reduceat(self["extracted"], firsts),
        ), firsts

    def by_recording(self) -> Self:
        """One row for each recording that has usable windows, and every failure."""
        usable, failed = self.usable, self.where(~self.is_usable)
        recordings = usable.recordings()[0] if len(usable) else usable
        recordings = recordings.with_columns(
            key=recordings.table["recording"], recording=[None] * len(recordings)
        )
        return replace(self, table=pa.concat_tables([recordings.table, failed.table]))

    def without_gaps(self, damaged: Container[str]) -> Self:
        """A window without input is a gap, and a failure only if all of its recording is."""
        is_damaged = np.array([key in damaged for key in self.keys])
        has_answers = np.isin(self["row"], self["row"][self.is_usable])
        is_first = np.diff(self["row"], prepend=-1) > 0
        return self.where(self.is_usable | is_damaged | (~has_answers & is_first))


def _storable(value: Any) -> Any:
    """Arrow holds only Unicode, and a file's name may be any bytes."""
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value
