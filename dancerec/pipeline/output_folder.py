"""OUT: one job at a time, results that change together, and no loss of anyone's file.

OUT/.written.json has the hash of each file that dancerec wrote. Any other file, and any that has
changed since, stays where it is, and ours takes the next free name: predictions-2.csv.
"""

import io
import json
import logging
import os
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain, count
from typing import Self

import pyarrow as pa
import pyarrow.parquet as pq

from dancerec import storage
from dancerec.errors import DancerecError, MissingFile, StorageError
from dancerec.pipeline.unrecorded import unrecorded_results
from dancerec.utils.hashing import content_hash

log = logging.getLogger(__name__)

MODEL = "model/model.json"
_RECORD, _DRAFTS, _BACKUPS = ".written.json", ".dancerec-drafts", "work/replaced"
_STILL_OPEN = "open"  # in place of the hash of a log that is being written
_MODEL_FILE = re.compile(r"model/[^/]+-[0-9a-f]{24}\.safetensors")


class OutputFolder:
    def __init__(self, location: str, inputs: Iterable[str], confirm: Callable[[], None]) -> None:
        self.location, self._confirm_lock = location, confirm
        self._inputs = set(map(_real, inputs))
        self._unverified: list[str] = []
        try:
            record = json.loads(storage.read_bytes(self.path(_RECORD)))
            self._hashes: dict[str, str] = dict(record["files"])
            self._pending: dict[str, str | None] = dict(record["pending"])
        except (MissingFile, ValueError, KeyError, TypeError):
            self._unverified = list(unrecorded_results(location))
            self._hashes, self._pending = {n: self._hash_of(n) for n in self._unverified}, {}

    @classmethod
    @contextmanager
    def open(cls, location: str, inputs: Iterable[str] = ()) -> Iterator[Self]:
        """Refuses if another job has it open. Files among `inputs` are never replaced."""
        with storage.locked(storage.join(location, ".dancerec-lock")) as confirm:
            folder = cls(location, inputs, confirm)
            if folder._pending:  # a job was killed as it moved its results into place
                folder._move_drafts()
            yield folder

    def path(self, name: str) -> str:
        return storage.join(self.location, name)

    def has(self, name: str) -> bool:
        return storage.stat(self.path(name)) is not None

    def wrote(self, name: str) -> bool:
        """Whether dancerec wrote that file, changed since or not."""
        return name in self._hashes

    def is_replaceable(self, name: str) -> bool:
        if not self.has(name):
            return not storage.is_folder(self.path(name))
        is_ours = self.wrote(name) and self._hashes[name] in (_STILL_OPEN, self._hash_of(name))
        return is_ours and _real(self.path(name)) not in self._inputs

    def require_replaceable(self, *names: str) -> None:
        """For files that belong together, so that none of them can step aside."""
        for name in (name for name in names if not self.is_replaceable(name)):
            why = "has been changed" if self.wrote(name) else "was not written by dancerec"
            raise DancerecError(
                f"{self.path(name)} {why}, so it is not replaced. Move it, or choose another --out."
            )

    def read(self, name: str) -> bytes:
        """What was last written as `name`, whichever name it then took."""
        return storage.read_bytes(self.path(max(self._recorded_as(name), key=len, default=name)))

    @contextmanager
    def log_name(self) -> Iterator[str]:
        name = self._free_name("ray.log")
        self._hashes[name] = _STILL_OPEN
        self._save()
        try:
            yield name
        finally:
            with suppress(StorageError):  # it must not hide the job's own error
                self._hashes[name] = self._hash_of(name)
                self._save()

    def commit(self, files: Iterable[tuple[str, bytes | None]]) -> None:
        """Writes all the files or none. None removes our earlier file of that name."""
        self._confirm_lock()
        storage.remove(self.path(_DRAFTS))
        pending: dict[str, str | None] = {}
        for name, data in files:
            pending[name] = None if data is None else content_hash(data)
            is_there = name.startswith("model/") and self._hash_of(name) == pending[name]
            if data is not None and not is_there:
                storage.write_bytes(self.path(f"{_DRAFTS}/{name}"), data)
        if MODEL in pending and not self.is_replaceable(MODEL):
            self._unverified.append(MODEL)
        self._confirm_lock()
        self._pending = pending
        try:
            self._save()
            self._move_drafts()
        except KeyboardInterrupt:
            self._move_drafts()
            raise

    def _move_drafts(self) -> None:
        """Can be run again at any point. The old figures go before the new model comes."""
        drafted = [name for name in self._pending if self.has(f"{_DRAFTS}/{name}")]
        beside_model = [name for name in self._pending if not name.startswith("model/")]
        for name in (name for name in beside_model if name in drafted or not self._pending[name]):
            for old in self._recorded_as(name):
                if self.is_replaceable(old):
                    storage.remove(self.path(old))
                del self._hashes[old]
        for name, digest in self._pending.items():
            target = self._free_name(name, digest) if name in beside_model else name
            if name in drafted:
                storage.move(self.path(f"{_DRAFTS}/{name}"), self.path(target))
            if digest and not _MODEL_FILE.fullmatch(name):
                self._hashes[target] = digest
            if digest and target != name:
                log.warning(
                    "Your %s is kept as it is, so this job's is %s", name, self.path(target)
                )
        for file in storage.walk(self.path("model")) if MODEL in self._pending else ():
            name = file.location[len(self.location) + 1 :]
            if _MODEL_FILE.fullmatch(name) and name not in self._pending:
                storage.remove(file.location)
        self._pending = {}
        self._save()
        storage.remove(self.path(_DRAFTS))

    def _free_name(self, name: str, digest: str | None = None) -> str:
        stem, suffix = posixpath.splitext(name)
        for option in chain([name], (f"{stem}-{number}{suffix}" for number in count(2))):
            is_the_same = digest and self._hash_of(option) == digest
            if self.is_replaceable(option) or (
                is_the_same and _real(self.path(option)) not in self._inputs
            ):
                break
        return option

    def _recorded_as(self, name: str) -> list[str]:
        stem, suffix = map(re.escape, posixpath.splitext(name))
        return sorted(
            (n for n in self._hashes if re.fullmatch(rf"{stem}(-\d+)?{suffix}", n)), reverse=True
        )

    def _hash_of(self, name: str) -> str:
        return content_hash(storage.read_bytes(self.path(name))) if self.has(name) else ""

    def _save(self) -> None:
        while self._unverified:  # they may hold someone's changes after all
            if (name := self._unverified.pop()).endswith((".csv", ".yaml", MODEL)):
                copy = self.path(f"{_BACKUPS}/{name}")
                storage.write_bytes(copy, storage.read_bytes(self.path(name)))
        record = {"files": self._hashes, "pending": self._pending}
        storage.write_bytes(self.path(_RECORD), json.dumps(record, indent=2).encode())


def saved_manifest(out: str) -> pa.Table | None:
    """What the last job in `out` left, read without taking the lock."""
    file = storage.join(out, "manifest.parquet")
    return pq.read_table(io.BytesIO(storage.read_bytes(file))) if storage.stat(file) else None


def _real(location: str) -> str:
    return location if storage.is_s3(location) else os.path.realpath(location)
