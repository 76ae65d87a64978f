"""Where Ray Train and Tune keep their runs.

On S3 they go through our client. Arrow's own looks for credentials in fewer places, so a job could
extract for hours and then fail to train.
"""

import io
from typing import Any

from fsspec import AbstractFileSystem
from pyarrow.fs import FSSpecHandler, PyFileSystem

from dancerec import storage


def run_storage(location: str) -> dict[str, Any]:
    """The arguments for `RunConfig`."""
    folder, _, name = location.rpartition("/")
    if not storage.is_s3(location):
        return {"storage_path": folder, "name": name}
    filesystem = PyFileSystem(FSSpecHandler(_S3()))
    return {
        "storage_path": folder.removeprefix("s3://"),
        "name": name,
        "storage_filesystem": filesystem,
    }


class _S3(AbstractFileSystem):
    def info(self, path: str, **_: Any) -> dict[str, Any]:
        if file := storage.stat(f"s3://{path}"):
            return {"name": path, "size": file.size, "type": "file"}
        if not self.ls(path):
            raise FileNotFoundError(path)
        return {"name": path, "size": 0, "type": "directory"}

    def ls(self, path: str, detail: bool = True, **_: Any) -> list[Any]:
        folder, entries = path.rstrip("/"), {}
        for file in storage.walk(f"s3://{folder}"):
            name, slash, _rest = file.location.removeprefix(f"s3://{folder}/").partition("/")
            kind = "directory" if slash else "file"
            entries[f"{folder}/{name}"] = {
                "name": f"{folder}/{name}",
                "size": file.size,
                "type": kind,
            }
        return list(entries.values() if detail else entries)

    def _open(self, path: str, mode: str = "rb", **_: Any) -> io.BytesIO:
        return io.BytesIO(storage.read_bytes(f"s3://{path}")) if "r" in mode else _Upload(path)

    def rm(self, path: str, *_: Any, **__: Any) -> None:
        storage.remove(f"s3://{path}")


class _Upload(io.BytesIO):
    def __init__(self, path: str) -> None:
        self._path = path

    def close(self) -> None:
        if not self.closed:
            storage.write_bytes(f"s3://{self._path}", self.getvalue())
        super().close()
