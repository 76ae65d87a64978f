"""Storage on S3, with boto3's own credential chain and `AWS_ENDPOINT_URL`."""

import io
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, BinaryIO, TypeVar

from dancerec.errors import MissingFile, StorageError
from dancerec.storage.file import File

PATIENCE_SECONDS = 45
THREADS = 16
_PASSING_CODES = {"SlowDown", "RequestTimeout", "Throttling"}
_REASONS = {
    "InvalidObjectState": "it is archived. Restore it, then run the same command again",
    "NoSuchBucket": "there is no such bucket",
    "NoSuchKey": "there is no such object",
}

log = logging.getLogger(__name__)
T = TypeVar("T")


class Overtaken(StorageError):
    """A conditional write found that someone else had written first."""


@cache
def client() -> Any:
    import boto3
    from botocore.config import Config

    config = Config(
        retries={"mode": "standard", "total_max_attempts": 1},
        connect_timeout=10,
        read_timeout=30,
        max_pool_connections=2 * THREADS,
    )
    return boto3.Session().client("s3", config=config)


def _patiently(action: str, url: str, request: Callable[..., T]) -> T:
    """Calls `request(Bucket=, Key=)` through a passing fault.

    boto3's own retries do not cover a body that breaks off, and they run out in the outage of
    benchmarks/cluster_drill.py.
    """
    from botocore import exceptions

    bucket, _, key = url.removeprefix("s3://").partition("/")
    deadline, pause = time.monotonic() + PATIENCE_SECONDS, 0.25
    while True:
        try:
            return request(Bucket=bucket, Key=key)
        except exceptions.ClientError as error:
            # Only the code is passed on: a server's message may quote the request's credentials.
            code = error.response["Error"].get("Code", "")
            status = error.response["ResponseMetadata"]["HTTPStatusCode"]
            reason = _REASONS.get(code, f"S3 answered {code}")
            if status in (401, 403) and code not in _REASONS:
                reason += ". Check the AWS credentials and the bucket's policy"
            if status < 500 and status != 429 and code not in _PASSING_CODES:
                kind = MissingFile if code in ("404", "NoSuchKey") else StorageError
                kind = Overtaken if status in (409, 412) else kind
                raise kind(f"Cannot {action} {url}: {reason}.") from None
        except (
            exceptions.ConnectionError,
            exceptions.HTTPClientError,
            exceptions.IncompleteReadError,
        ):
            reason = "S3 does not answer"
        except exceptions.BotoCoreError as error:
            raise StorageError(f"Cannot {action} {url}: {error}.") from None
        if time.monotonic() > deadline:
            raise StorageError(f"Cannot {action} {url}: {reason} (tried for {PATIENCE_SECONDS} s).")
        if pause == 2:
            log.warning("%s; still trying to %s %s", reason, action, url)
        time.sleep(min(pause, 4))
        pause *= 2


def _file(url: str, size: int, etag: str) -> File:
    return File(url, size, etag.strip('"'))


def _head(url: str) -> Iterator[File]:
    try:
        head = _patiently("read", url, lambda **at: client().head_object(**at))
    except MissingFile:
        return
    yield _file(url, head["ContentLength"], head["ETag"])


def _list(prefix: str, **options: str) -> Iterator[File]:
    def page(Bucket: str, Key: str) -> Any:
        return client().list_objects_v2(Bucket=Bucket, Prefix=Key, **options)

    while True:
        listing = _patiently("list", prefix, page)
        for entry in listing.get("Contents", []):
            if not entry["Key"].endswith("/"):
                yield _file(f"s3://{listing['Name']}/{entry['Key']}", entry["Size"], entry["ETag"])
        if not listing["IsTruncated"]:
            return
        options["ContinuationToken"] = listing["NextContinuationToken"]


def stat_many(urls: Iterable[str]) -> dict[str, File]:
    by_folder = defaultdict(set)
    for url in urls:
        if url.count("/") > 2:  # a bare bucket is a folder
            by_folder[url.rpartition("/")[0]].add(url)

    def look(folder: str) -> list[File]:
        wanted = by_folder[folder]
        if len(wanted) < 10:
            return [file for url in wanted for file in _head(url)]
        return [file for file in _list(f"{folder}/", Delimiter="/") if file.location in wanted]

    with ThreadPoolExecutor(THREADS) as pool:
        return {file.location: file for files in pool.map(look, by_folder) for file in files}


def walk(folder: str) -> Iterable[File]:
    return _list(folder.rstrip("/") + "/")


def files_starting_with(prefix: str, suffixes: tuple[str, ...]) -> Iterable[File]:
    return [f for f in _list(prefix, Delimiter="/") if f.location.lower().endswith(suffixes)]


def modified_at(url: str) -> float:
    head = _patiently("read", url, lambda **at: client().head_object(**at))
    return head["LastModified"].timestamp()


def read_bytes(url: str, **options: str) -> bytes:
    return _patiently("read", url, lambda **at: client().get_object(**at, **options)["Body"].read())


class _RangeReader(io.RawIOBase):
    """Not a library's, so that each range goes through `_patiently` and outlasts an outage."""

    def __init__(self, file: File) -> None:
        self._file = file
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._file.size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        end = min(self._position + len(buffer), self._file.size)
        if end <= self._position:
            return 0
        data = read_bytes(self._file.location, Range=f"bytes={self._position}-{end - 1}")
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


def open_binary(url: str) -> BinaryIO:
    file = next(_head(url), None)
    if file is None:
        raise StorageError(f"Cannot read {url}: {_REASONS['NoSuchKey']}.")
    # Feature shards are read a row at a time, long videos from end to end.
    read_ahead = min(max(file.size // 256, 1 << 16), 8 << 20)
    return io.BufferedReader(_RangeReader(file), read_ahead)


def write_bytes(url: str, data: bytes, **conditions: str) -> None:
    _patiently("write", url, lambda **at: client().put_object(**at, Body=data, **conditions))


def move(source: str, target: str) -> None:
    copied = source.removeprefix("s3://")
    _patiently("write", target, lambda **at: client().copy_object(**at, CopySource=copied))
    remove(source)


def remove(url: str) -> None:
    for file in [*_head(url), *walk(url)]:
        _patiently("remove", file.location, lambda **at: client().delete_object(**at))


def region(url: str) -> str:
    head = _patiently("find", url, lambda Bucket, Key: client().head_bucket(Bucket=Bucket))
    return head["BucketRegion"]
