"""Where a list of clips is in the store's tables."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dancerec.features.base import Arrays, ClipFeatures
from dancerec.features.store.table import Place, Table

_GUESSED_BYTES = 100_000  # of a feature in a compressed shard


class StoredClips:
    """Where the features of a list of clips are. It is small to send."""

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

    def is_stored(self, name: str) -> np.ndarray:
        return self._places[name][1]["shard"].is_valid().to_numpy()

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
        return self.take(self.positions(keys))

    def beside(self, tables: Mapping[str, Table]) -> "StoredClips":
        """With whatever these tables have of the same clips."""
        return StoredClips(self._clips, {**self._places, **self.find(self.keys, tables)._places})

    def positions(self, keys: Sequence[str]) -> np.ndarray:
        return pc.index_in(pa.array(keys, pa.string()), self._clips["key"]).to_numpy()

    @property
    def bytes_per_clip(self) -> float:
        sizes = (rows["size"].fill_null(_GUESSED_BYTES) for _, rows in self._places.values())
        return sum(pc.mean(one).as_py() or 0 for one in sizes)

    def stored_order(self) -> np.ndarray:
        """The clips' positions, with those that one request can read next to each other."""
        _, rows = next(iter(self._places.values()))
        places = pa.table({"shard": rows["shard"].cast(pa.string()), "row": rows["row"]})
        return pc.sort_indices(
            places, [(name, "ascending") for name in ("shard", "row")]
        ).to_numpy()

    def load(self, index: int) -> ClipFeatures:
        return self.load_many([index])[0]

    def load_many(self, indices: Any) -> list[ClipFeatures]:
        columns = [self._load(name, indices) for name in self._places]
        return [dict(zip(self._places, clip, strict=True)) for clip in zip(*columns, strict=True)]

    def __iter__(self) -> Iterator[ClipFeatures]:
        count = int(np.clip(32e6 // (self.bytes_per_clip + 1), 1, 1000))
        for first in range(0, len(self), count):
            yield from self.load_many(range(first, min(first + count, len(self))))

    def load_by_key(self, name: str) -> dict[str, Arrays]:
        """`load_all`, without the clips that have none."""
        return {key: one for key, one in zip(self.keys, self.load_all(name), strict=True) if one}

    def load_all(self, name: str) -> list[Arrays | None]:
        """A small feature of every clip, None where it is not stored."""
        loaded: list[Arrays | None] = [None] * len(self)
        parts = np.array_split(
            self.take(range(len(self)), [name]).stored_order(), len(self) // 500 + 1
        )
        with ThreadPoolExecutor(8) as pool:
            for part, own in zip(
                parts, pool.map(self._load, [name] * len(parts), parts), strict=True
            ):
                for index, arrays in zip(part.tolist(), own, strict=True):
                    loaded[index] = arrays
        return loaded

    def _load(self, name: str, indices: Any) -> list[Arrays | None]:
        (table, rows), indices = self._places[name], pa.array(indices, pa.int64())
        columns = rows.take(indices).to_pydict() | {
            "key": self._clips["key"].take(indices).to_pylist()
        }
        places = list(map(Place, *(columns[field] for field in Place._fields)))
        read = iter(table.read(list(compress(places, columns["present"]))))
        return [next(read) if is_present else None for is_present in columns["present"]]


def _compact(rows: pa.Table) -> pa.Table:
    """Spells each shard's name once, and drops the names that no row has."""
    shards = rows["shard"].cast(pa.string()).dictionary_encode()
    return rows.drop_columns("shard").append_column("shard", shards)
