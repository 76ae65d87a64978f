"""One table of the store: its shards, their index, and their compaction."""

import io
import json
import os
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import safetensors.numpy

from dancerec import storage
from dancerec.errors import MissingFile, StorageError
from dancerec.features.base import Arrays

_FULL_BYTES, _FULL_ROWS = 128 << 20, 2000  # a shard with under half of both is small
_FEW_SMALL_SHARDS = 8
_SHARD = pa.schema({"key": pa.string(), "digest": pa.string(), "arrays": pa.large_binary()})
_INDEX = pa.schema(
    {
        "key": pa.string(),
        "digest": pa.string(),
        "shard": pa.string(),
        "row": pa.int32(),
        "present": pa.bool_(),
        "offset": pa.int64(),  # of its arrays in the file. Null in a shard that is compressed
        "size": pa.int32(),
    }
)


class Place(NamedTuple):
    """Where a clip's arrays are, as the index says."""

    key: str
    shard: str
    row: int
    offset: int | None
    size: int | None


class Table:
    """One feature at one setting, with one row per clip."""

    def __init__(self, location: str) -> None:
        self.location = location
        self._later_index = _INDEX.empty_table()  # for clips that a compaction has moved

    def write(self, batch: str, rows: Sequence[tuple[str, str, Arrays | None]]) -> int:
        """Adds a shard of (key, digest, arrays) rows, and returns its size in bytes."""
        keys, digests, arrays = zip(*rows, strict=True)
        packed = [None if a is None else safetensors.numpy.save(a) for a in arrays]
        return self._write(batch, keys, digests, packed)

    def keys_in(self, batch: str) -> set[str]:
        with suppress(MissingFile):  # of the table, or of a shard that has just been compacted
            files = storage.files_starting_with(self._locate(batch), (".parquet",))
            shards = (self._scan(file.location.rpartition("/")[2]) for file in files)
            return {key for shard in shards for key in shard["key"].to_pylist()}
        return set()

    def index(self) -> pa.Table:
        """Where each stored key is. Only shards that no earlier call has seen are opened."""
        while True:
            with suppress(MissingFile):  # another job is compacting
                return self._index(self._sizes())

    def read(self, places: Sequence[Place]) -> list[Arrays | None]:
        """Clips that lie near each other in a shard come with one request."""
        by_shard: dict[str, dict[str, Place]] = defaultdict(dict)
        for place in places:
            by_shard[place.shard][place.key] = place
        found: dict[str, Arrays | None] = {}
        for shard, own in by_shard.items():
            try:
                found |= self._read(shard, sorted(own.values(), key=lambda place: place.row))
            except MissingFile:
                found |= dict(zip(own, self.read(self._moved(list(own), shard)), strict=True))
        return [found[place.key] for place in places]

    def merges(self) -> list[list[str]]:
        """Sets of shards that should each become one: small ones or, failing those, twins."""
        if len(sizes := self._sizes()) <= 2:
            return []
        index, groups, filled = self.index(), list[list[str]](), 1.0
        rows = dict(zip(*pc.value_counts(index["shard"]).flatten(), strict=True))
        shares = {
            shard.as_py(): max(
                sizes.get(shard.as_py(), 0) / _FULL_BYTES, count.as_py() / _FULL_ROWS
            )
            for shard, count in rows.items()
        }
        small = sorted(shard for shard, share in shares.items() if share < 0.5)
        for shard in small if len(small) > _FEW_SMALL_SHARDS else ():
            if filled + shares[shard] > 1:
                groups.append([])
                filled = 0
            groups[-1].append(shard)
            filled += shares[shard]
        return [group for group in groups if len(group) > 1] or _twins(index)

    def merge(self, shards: Sequence[str]) -> None:
        """A shard goes only once a new one holds all its clips, so a kill at any point is safe."""
        rows: dict[str, tuple[str, bytes | None]] = {}
        try:
            for shard in shards:
                with self._explained(shard):
                    data = storage.read_bytes(self._locate(shard))
                    columns = pq.ParquetFile(pa.BufferReader(data)).read(use_threads=False)
                rows |= {k: (d, a) for k, d, a in zip(*columns.to_pydict().values(), strict=True)}
        except MissingFile:  # another job has got there first
            return
        self._write(shards[0][:8], list(rows), *zip(*rows.values(), strict=True))
        for shard in shards:
            storage.remove(self._locate(shard))
            if "/" in shard:  # release 0.1.0 gave each batch a folder
                with suppress(OSError):
                    os.rmdir(self._locate(shard.partition("/")[0]))

    def _write(self, name: str, keys: Any, digests: Any, packed: Sequence[bytes | None]) -> int:
        # Uncompressed, so that a clip's arrays are one range of bytes.
        plain = {"compression": "none", "use_dictionary": False, "write_statistics": False}
        with pq.ParquetWriter(buffer := io.BytesIO(), _SHARD, **plain) as writer:
            writer.write_table(pa.table([keys, digests, packed], schema=_SHARD), row_group_size=1)
            body, offsets, sizes = buffer.getvalue(), [0], [len(data or b"") for data in packed]
            for data in packed:
                offsets.append(body.index(data or b"", offsets[-1]) + len(data or b""))
            starts = [end - size for end, size in zip(offsets[1:], sizes, strict=True)]
            # The footer repeats the keys, so that indexing a shard takes one small read.
            footer = {"rows": [keys, digests, list(map(bool, sizes))], "ranges": [starts, sizes]}
            writer.add_key_value_metadata({key: json.dumps(own) for key, own in footer.items()})
        storage.write_bytes(self._locate(f"{name}-{_random()}.parquet"), buffer.getvalue())
        return len(buffer.getvalue())

    def _read(self, shard: str, places: list[Place]) -> dict[str, Arrays | None]:
        with self._explained(shard):
            if places[0].offset is None:
                with storage.open_binary(self._locate(shard)) as file:
                    rows = [place.row for place in places]
                    table = pq.ParquetFile(file).read_row_groups(
                        rows, ["arrays"], use_threads=False
                    )
                packed: Iterable[bytes | None] = table["arrays"].to_pylist()
            else:
                packed = _read_ranges(self._locate(shard), places)
            arrays = (safetensors.numpy.load(data) if data else None for data in packed)
            return dict(zip((place.key for place in places), arrays, strict=True))

    def _moved(self, keys: list[str], shard: str) -> list[Place]:
        for is_fresh in (False, True):
            index = self._later_index = self.index() if is_fresh else self._later_index
            rows = index.take(pc.index_in(pa.array(keys), index["key"])).select(Place._fields)
            places = [Place(**row) for row in rows.to_pylist()]
            if all(place.shard not in (None, shard) for place in places):
                return places
        raise StorageError(f"{self._locate(shard)} has been deleted. Run the job again.")

    def _index(self, names: Iterable[str]) -> pa.Table:
        caches = [name for name in names if name.endswith(".index")]
        shards = [name for name in names if name.endswith(".parquet")]
        parts = [_INDEX.empty_table()]
        # With that start to its name, pandas and Spark pass over it.
        for name in [name for name in caches if name.startswith("_")][:1]:
            with suppress(StorageError, pa.ArrowException):  # another job may just have replaced it
                cached = pq.read_table(io.BytesIO(storage.read_bytes(self._locate(name))))
                parts.append(
                    cached.filter(pc.is_in(cached["shard"], pa.array(shards, pa.string())))
                )
        unseen = sorted(set(shards) - set(parts[-1]["shard"].unique().to_pylist()))
        with ThreadPoolExecutor(16 if storage.is_s3(self.location) else 1) as pool:
            index = pa.concat_tables([*parts, *pool.map(self._scan, unseen)]).combine_chunks()
        if unseen:
            pq.write_table(index, buffer := io.BytesIO(), compression="zstd")
            with suppress(StorageError):  # a full or read-only store must still open
                storage.write_bytes(self._locate(f"_{_random()}.index"), buffer.getvalue())
                for name in caches:
                    storage.remove(self._locate(name))
        return index

    def _scan(self, shard: str) -> pa.Table:
        with self._explained(shard), storage.open_binary(self._locate(shard)) as file:
            footer = pq.read_metadata(file).metadata
        keys, digests, present = json.loads(footer[b"rows"])
        count = len(keys)
        ranges = json.loads(footer[b"ranges"]) if b"ranges" in footer else [[None] * count] * 2
        return pa.table(
            [keys, digests, [shard] * count, range(count), present, *ranges], schema=_INDEX
        )

    def _sizes(self) -> dict[str, int]:
        """By name. A listing may miss both a shard and its heir, but then the next one differs."""
        listed = None
        while True:
            files = (
                f
                for f in storage.walk(self.location)
                if f.location.endswith((".parquet", ".index"))
            )
            sizes = {file.location[len(self.location) + 1 :]: file.size for file in files}
            if listed is not None and listed <= sizes.keys():
                return sizes
            listed = {name for name in sizes if name.endswith(".parquet")}

    @contextmanager
    def _explained(self, shard: str) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError, safetensors.SafetensorError) as error:
            raise StorageError(
                f"{self._locate(shard)} is damaged ({error}). Delete it, and the next run "
                "extracts its clips again."
            ) from None

    def _locate(self, name: str) -> str:
        return storage.join(self.location, name)


def _read_ranges(location: str, places: Sequence[Any]) -> Iterator[bytes]:
    # Reading through a gap is quicker than another request.
    gap, first = 8 << 20 if storage.is_s3(location) else 1 << 16, 0
    for last, place in enumerate(places, 1):
        end = place.offset + place.size
        if last == len(places) or places[last].offset > end + gap:
            start, run, first = places[first].offset, places[first:last], last
            data = storage.read_range(location, start, end) if end > start else b""
            if len(data) < end - start:
                raise OSError("it is cut short")
            yield from (data[one.offset - start : one.offset - start + one.size] for one in run)


def _twins(index: pa.Table) -> list[list[str]]:
    """Pairs of shards that have a clip in common."""
    holders = index.group_by("key", use_threads=False).aggregate(
        [("shard", "min"), ("shard", "max")]
    )
    pairs = holders.filter(pc.field("shard_min") != pc.field("shard_max")).drop_columns("key")
    chosen, taken = [], set[str]()
    for pair in sorted(set(zip(*pairs.to_pydict().values(), strict=True))):
        if taken.isdisjoint(pair):
            chosen.append(list(pair))
            taken.update(pair)
    return chosen


def _random() -> str:
    return uuid.uuid4().hex[:12]
