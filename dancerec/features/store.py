"""The feature store: Parquet shards that are written once and never changed.

    STORE/format.json
    STORE/<table>/<batch>/<random>.parquet    key, digest, arrays (safetensors, or null)
    STORE/<table>/<random>.index              which key is in which shard; a cache

There are no locks. Jobs that share a store at worst write the same clip twice.
"""

import io
import json
import time
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import safetensors.numpy

from dancerec import storage
from dancerec.errors import DancerecError, StorageError
from dancerec.features.base import Arrays, ClipFeatures, Feature
from dancerec.media.source import REVISION
from dancerec.utils.hashing import fingerprint

FORMAT = 1
COMMIT_SECONDS = 15
_SHARD = pa.schema({"key": pa.string(), "digest": pa.string(), "arrays": pa.large_binary()})
_INDEX = pa.schema(
    {
        "key": pa.string(),
        "digest": pa.string(),
        "shard": pa.string(),
        "row": pa.int32(),
        "present": pa.bool_(),
    }
)


class Store:
    def __init__(self, location: str) -> None:
        self.location = location
        marker = storage.join(location, "format.json")
        if storage.stat(marker) is None:
            storage.write_bytes(
                marker, json.dumps({"format": FORMAT, "revision": REVISION}).encode()
            )
        try:
            made_by = json.loads(storage.read_bytes(marker))
            found = made_by["format"]
        except (ValueError, KeyError, TypeError):
            raise DancerecError(f"{location} is not a feature store.") from None
        if found != FORMAT:
            raise DancerecError(
                f"The store {location} has format {found}, and this release reads {FORMAT}. "
                "Upgrade dancerec."
            )
        # If so, it may hold what was made from files that an earlier release misread.
        self.may_hold_misread = made_by.get("revision", 1) < REVISION

    def table(self, name: str, recipe: object) -> "Table":
        return Table(storage.join(self.location, f"{name}-{fingerprint(recipe)[:12]}"))

    def tables(self, features: Mapping[str, Feature]) -> dict[str, "Table"]:
        return {name: self.table(name, feature.recipe) for name, feature in features.items()}


class Table:
    """One feature at one setting, with one row per clip."""

    def __init__(self, location: str) -> None:
        self.location = location

    def write(self, batch: str, rows: Sequence[tuple[str, str, Arrays | None]]) -> int:
        """Adds a shard of (key, digest, arrays) rows, and returns its size in bytes."""
        keys, digests, arrays = zip(*rows, strict=True)
        packed = [None if a is None else safetensors.numpy.save(a) for a in arrays]
        # The footer repeats the keys, so that indexing a shard takes one small read.
        footer = {"rows": json.dumps([keys, digests, [a is not None for a in arrays]])}
        data = _to_parquet(
            pa.table([keys, digests, packed], schema=_SHARD.with_metadata(footer)),
            row_group_size=1,  # training reads one clip at a time
            use_dictionary=False,
            write_statistics=False,
        )
        storage.write_bytes(storage.join(self.location, batch, f"{_random()}.parquet"), data)
        return len(data)

    def keys_in(self, batch: str) -> set[str]:
        shards = self._names(storage.join(self.location, batch))
        return {key for shard in shards for key in self._scan(shard)["key"].to_pylist()}

    def index(self) -> pa.Table:
        """Where each stored key is. Only shards that no earlier call has seen are opened."""
        names = self._names(self.location)
        caches = [name for name in names if name.endswith(".index")]
        shards = [name for name in names if name.endswith(".parquet")]
        parts = [_INDEX.empty_table()]
        for name in caches[:1]:
            with suppress(StorageError, pa.ArrowException):  # another job may just have replaced it
                cached = pq.read_table(io.BytesIO(storage.read_bytes(self._locate(name))))
                parts.append(
                    cached.filter(pc.is_in(cached["shard"], pa.array(shards, pa.string())))
                )
        unseen = sorted(set(shards) - set(parts[-1]["shard"].unique().to_pylist()))
        with ThreadPoolExecutor(16 if storage.is_s3(self.location) else 1) as pool:
            index = pa.concat_tables([*parts, *pool.map(self._scan, unseen)]).combine_chunks()
        if unseen:
            with suppress(StorageError):  # a full or read-only store must still open
                storage.write_bytes(self._locate(f"{_random()}.index"), _to_parquet(index))
                for name in caches:
                    storage.remove(self._locate(name))
        return index

    def read(self, shard: str, rows: Iterable[int]) -> list[Arrays | None]:
        with self._open(shard) as file:
            packed = file.read_row_groups(list(rows), ["arrays"], use_threads=False)["arrays"]
        return [
            None if data is None else safetensors.numpy.load(data) for data in packed.to_pylist()
        ]

    def _scan(self, shard: str) -> pa.Table:
        with self._open(shard) as file:
            keys, digests, present = json.loads(file.metadata.metadata[b"rows"])
        return pa.table(
            [keys, digests, [shard] * len(keys), range(len(keys)), present], schema=_INDEX
        )

    @contextmanager
    def _open(self, shard: str) -> Iterator[pq.ParquetFile]:
        try:
            with storage.open_binary(self._locate(shard)) as file:
                yield pq.ParquetFile(file)
        except (pa.ArrowException, OSError) as error:
            raise StorageError(
                f"{self._locate(shard)} is damaged ({error}). "
                "Delete it, and the next run extracts its clips again."
            ) from None

    def _names(self, folder: str) -> list[str]:
        names = (file.location[len(self.location) + 1 :] for file in storage.walk(folder))
        return [name for name in names if name.endswith((".parquet", ".index"))]

    def _locate(self, name: str) -> str:
        return storage.join(self.location, name)


class Writer:
    """Commits one batch's rows about every 15 s. A batch that is run again skips what it has."""

    def __init__(self, tables: Mapping[str, Table], keys: Sequence[str]) -> None:
        self.bytes_written = 0
        self._tables = tables
        self._batch = fingerprint(keys)[:16]
        self._stored = {name: table.keys_in(self._batch) for name, table in tables.items()}
        self._rows: dict[str, list[tuple[str, str, Arrays | None]]] = defaultdict(list)
        self._committed_at = time.monotonic()

    def has(self, key: str, names: Iterable[str]) -> bool:
        return all(key in self._stored[name] for name in names)

    def add(self, key: str, digest: str, features: ClipFeatures) -> None:
        for name, arrays in features.items():
            if not self.has(key, [name]):
                self._rows[name].append((key, digest, arrays))
        if time.monotonic() - self._committed_at > COMMIT_SECONDS:
            self.commit()

    def commit(self) -> None:
        while self._rows:
            name, rows = self._rows.popitem()
            self.bytes_written += self._tables[name].write(self._batch, rows)
        self._committed_at = time.monotonic()


class StoredClips:
    """Where the features of a list of clips are. Small to send, and reads a clip at a time."""

    def __init__(self, clips: pa.Table, places: Mapping[str, tuple[Table, pa.Table]]) -> None:
        self._clips = clips
        self._places = places

    @classmethod
    def find(cls, keys: Sequence[str], tables: Mapping[str, Table]) -> "StoredClips":
        wanted = pa.array(keys, pa.string())
        digests, places = pa.nulls(len(wanted), pa.string()), {}
        for name, table in tables.items():
            index = table.index()
            rows = index.drop_columns("key").take(pc.index_in(wanted, index["key"]))
            digests = pc.coalesce(digests, rows["digest"])
            places[name] = table, _compact(rows.drop_columns("digest"))
            del index, rows
            pa.default_memory_pool().release_unused()  # or a large corpus's indexes pile up
        return cls(pa.table({"key": wanted, "digest": digests}), places)

    def __len__(self) -> int:
        return len(self._clips)

    @property
    def keys(self) -> list[str]:
        return self._clips["key"].to_pylist()

    @property
    def recipes(self) -> list[str]:
        """The tables' names, which stand for the features and their settings."""
        return [table.location.rpartition("/")[2] for table, _ in self._places.values()]

    @property
    def is_remote(self) -> bool:
        return any(storage.is_s3(table.location) for table, _ in self._places.values())

    @property
    def digests(self) -> list[str | None]:
        """A hash of each clip's file, or None if the clip was never extracted."""
        return self._clips["digest"].to_pylist()

    def digests_of(self, keys: pa.ChunkedArray) -> pa.ChunkedArray:
        """Null for a key that is not among these clips."""
        return self._clips["digest"].take(pc.index_in(keys, self._clips["key"]))

    def lacking(self) -> dict[str, tuple[str, ...]]:
        """By key, the features that are still to be extracted."""
        names = list(self._places)
        lacks = np.column_stack([rows["shard"].is_null() for _, rows in self._places.values()])
        due = np.flatnonzero(lacks.any(axis=1))
        kinds, kind_of = np.unique(lacks[due], axis=0, return_inverse=True)
        tuples = [tuple(compress(names, kind)) for kind in kinds]
        keys = self._clips["key"].take(due).to_pylist()
        return {key: tuples[kind] for key, kind in zip(keys, kind_of.tolist(), strict=True)}

    def has_input(self, names: Iterable[str]) -> np.ndarray:
        """(clips,) bool: the clip had the picture or sound for all these features."""
        columns = (self._places[name][1]["present"].fill_null(False) for name in names)
        return np.logical_and.reduce([column.to_numpy() for column in columns])

    def take(self, indices: Any, names: Iterable[str] | None = None) -> "StoredClips":
        """The clips at `indices`, with only the features in `names`."""
        indices = pa.array(indices, pa.int64())
        places = ((name, *self._places[name]) for name in names or self._places)
        taken = {name: (table, _compact(rows.take(indices))) for name, table, rows in places}
        return StoredClips(self._clips.take(indices), taken)

    def of(self, keys: Sequence[str]) -> "StoredClips":
        return self.take(pc.index_in(pa.array(keys, pa.string()), self._clips["key"]))

    def load(self, index: int) -> ClipFeatures:
        return {
            name: table.read(rows["shard"][index].as_py(), [rows["row"][index].as_py()])[0]
            for name, (table, rows) in self._places.items()
        }

    def load_by_key(self, name: str) -> dict[str, Arrays]:
        """`load_all`, without the clips that have none."""
        return {key: one for key, one in zip(self.keys, self.load_all(name), strict=True) if one}

    def load_all(self, name: str) -> list[Arrays | None]:
        """A small feature of every clip, opening each shard once. None where it is not stored."""
        table, rows = self._places[name]
        by_shard: dict[str, list[int]] = defaultdict(list)
        for index, shard in enumerate(rows["shard"].to_pylist()):
            if shard:
                by_shard[shard].append(index)
        numbers = rows["row"].to_pylist()
        loaded: list[Arrays | None] = [None] * len(self)

        def read(shard: str, indices: list[int]) -> None:
            arrays = table.read(shard, (numbers[index] for index in indices))
            for index, clip in zip(indices, arrays, strict=True):
                loaded[index] = clip

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(read, by_shard.keys(), by_shard.values()))
        return loaded


def _compact(rows: pa.Table) -> pa.Table:
    """Spells each shard's name once, and drops the names that no row has."""
    shards = rows["shard"].cast(pa.string()).dictionary_encode()
    return rows.drop_columns("shard").append_column("shard", shards)


def _to_parquet(table: pa.Table, **options: Any) -> bytes:
    buffer = io.BytesIO()
    pq.write_table(table, buffer, compression="zstd", **options)
    return buffer.getvalue()


def _random() -> str:
    return uuid.uuid4().hex[:12]
