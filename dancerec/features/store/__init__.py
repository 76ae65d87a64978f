"""The feature store: Parquet shards that are written once and never changed.

    STORE/format.json
    STORE/<table>/<batch>-<random>.parquet    key, digest, arrays (safetensors, or null)
    STORE/<table>/_<random>.index             where each key is; a cache
    STORE/_files/<random>.files               the content of each file that has been seen

There are no locks. Jobs that share a store at worst write the same clip twice.
"""

import json
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from dancerec import storage
from dancerec.errors import DancerecError
from dancerec.features.base import Arrays, ClipFeatures, Feature
from dancerec.features.store.clips import StoredClips
from dancerec.features.store.table import Table
from dancerec.media.source import REVISION
from dancerec.utils.hashing import fingerprint

__all__ = ["Store", "StoredClips", "Table", "Writer"]

FORMAT = 1
COMMIT_SECONDS = 15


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

    def table(self, name: str, recipe: object) -> Table:
        return Table(storage.join(self.location, f"{name}-{fingerprint(recipe)[:12]}"))

    def tables(
        self, features: Mapping[str, Feature], *, of_pieces: bool = False
    ) -> dict[str, Table]:
        ending = "-pieces" * of_pieces
        return {name: self.table(name + ending, one.recipe) for name, one in features.items()}


class Writer:
    """Commits one batch's rows about every 15 s. A batch that is run again skips what it has."""

    def __init__(self, tables: Mapping[str, Table], keys: Sequence[str]) -> None:
        self.bytes_written = 0
        self._tables = tables
        # One name in every table, so that compaction leaves their clips in one order.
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
