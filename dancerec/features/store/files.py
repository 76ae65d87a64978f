"""The files that a store has seen, by which one that was moved or copied is recognised."""

import io
import json
import uuid
from collections.abc import Iterable, Mapping
from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq

from dancerec import storage
from dancerec.errors import StorageError
from dancerec.storage import File


class KnownFiles:
    def __init__(self, store: str) -> None:
        self._folder = storage.join(store, "_files")
        self._parts = [
            f.location for f in storage.walk(self._folder) if f.location.endswith(".files")
        ]
        self._digests: dict[File, str] = {}
        self._originals: dict[File, File] = {}  # of those that were known under another name
        for part in self._parts:
            with suppress(StorageError, pa.ArrowException):  # at worst a clip is extracted again
                table = pq.read_table(io.BytesIO(storage.read_bytes(part)))
                for file, digest, original in zip(*table.to_pydict().values(), strict=True):
                    self._digests[own := File(*json.loads(file))] = digest
                    if original:
                        self._originals[own] = File(*json.loads(original))

    def __contains__(self, file: File) -> bool:
        return file in self._digests

    def original(self, file: File | None) -> File | None:
        """As it was when its features were stored."""
        return file and self._originals.get(file, file)

    def may_be_known(self, files: Iterable[File]) -> list[File]:
        """The new ones that are worth reading, since a known file has their size."""
        sizes = {file.size for file in self._digests}
        return [file for file in files if file not in self and file.size in sizes]

    def recognise(self, digests: Mapping[File, str]) -> None:
        originals = {d: f for f, d in reversed(self._digests.items()) if f not in self._originals}
        found = {
            file: original
            for file, digest in digests.items()
            if (original := originals.get(digest))
            # A large file's digest is of samples, so it could miss a change that was made in place.
            and (file.size <= storage.SMALL_BYTES or file.location != original.location)
        }
        self._originals |= found
        self.add({file: digests[file] for file in found})

    def add(self, digests: Mapping[File, str]) -> None:
        if not digests:
            return
        self._digests |= digests
        originals = map(self._originals.get, self._digests)
        columns = {
            "file": list(map(json.dumps, self._digests)),
            "digest": list(self._digests.values()),
            "original": [json.dumps(file) if file else "" for file in originals],
        }
        pq.write_table(pa.table(columns), buffer := io.BytesIO(), compression="zstd")
        replaced = self._parts
        self._parts = [storage.join(self._folder, f"{uuid.uuid4().hex}.files")]
        with suppress(StorageError):  # a read-only store must still serve
            storage.write_bytes(self._parts[0], buffer.getvalue())
            for part in replaced:
                storage.remove(part)
