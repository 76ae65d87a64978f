"""Storage on S3, with boto3's own credential chain and `AWS_ENDPOINT_URL`."""

import io
import logging
import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, BinaryIO, TypeVar

from dancerec.errors import MissingFile, StorageError, StorageOutage
from dancerec.storage.file import File

PATIENCE_SECONDS = 45
THREADS = 16
_PASSING_CODES = {"SlowDown", "RequestTimeout", "Throttling"}
log = logging.getLogger(__name__)
T = TypeVar("T")


class Overtaken(StorageError):
    """A conditional write found that someone else had written first."""


class _Refused(StorageOutage):
    """For lack of credentials, or of rights."""


_KINDS = {401: _Refused, 403: _Refused, 404: MissingFile, 409: Overtaken, 412: Overtaken}
_FAULTS = {
    "InvalidObjectState": (
        StorageError,
        "it is archived. Restore it, then run the same command again",
    ),
    "NoSuchBucket": (StorageOutage, "there is no such bucket"),
    "NoSuchKey": (MissingFile, "there is no such object"),
}
_public_buckets: set[str] = set()  # those that were last read without credentials


@cache
def client(*, signed: bool = True) -> Any:
    import boto3
    from botocore import UNSIGNED
    from botocore.config import Config

    config = Config(
        retries={"mode": "standard", "total_max_attempts": 1},
        connect_timeout=10,
        read_timeout=30,
        max_pool_connections=2 * THREADS,
        signature_version=None if signed else UNSIGNED,
    )
    made = boto3.Session().client("s3", config=config)
    if signed and os.environ.get("AWS_REQUEST_PAYER") == "requester":
        made.meta.events.register("before-sign.s3", _agree_to_pay)
    return made


def _agree_to_pay(request: Any, **_: Any) -> None:
    request.headers["x-amz-request-payer"] = "requester"


def _request(action: str, url: str, request: Callable[..., T]) -> T:
    """Calls `request(client, Bucket=, Key=)`. What is refused to us may be open to everyone."""
    bucket = url.split("/")[2]
    if action not in ("read", "list"):
        return _patiently(action, url, request, signed=True)
    refusals = {}
    for signed in (False, True) if bucket in _public_buckets else (True, False):
        try:
            answer = _patiently(action, url, request, signed=signed)
        except _Refused as error:
            refusals[signed] = error
        else:
            (_public_buckets.discard if signed else _public_buckets.add)(bucket)
            return answer
    raise refusals[True]


def _patiently(action: str, url: str, request: Callable[..., T], *, signed: bool) -> T:
    """Outlasts a passing fault.

    boto3's own retries do not cover a body that breaks off, and they run out in the outage of
    benchmarks/cluster_drill.py.
    """
    from botocore import exceptions

    bucket, _, key = url.removeprefix("s3://").partition("/")
    deadline, pause = time.monotonic() + PATIENCE_SECONDS, 0.25
    while True:
        try:
            return request(client(signed=signed), Bucket=bucket, Key=key)
        except exceptions.ClientError as error:
            # Only the code is passed on: a server's message may quote the request's credentials.
            code = error.response["Error"].get("Code", "")
            status = error.response["ResponseMetadata"]["HTTPStatusCode"]
            kind, reason = _FAULTS.get(code) or (_KINDS.get(status), f"S3 answered {code}")
            if kind is _Refused:
                client.cache_clear()  # so that new credentials are looked for
                reason += ". Check the AWS credentials and the bucket's policy"
            if status < 500 and status != 429 and code not in _PASSING_CODES:
                raise (kind or StorageOutage)(f"Cannot {action} {url}: {reason}.") from None
        except (
            exceptions.ConnectionError,
            exceptions.HTTPClientError,
            exceptions.IncompleteReadError,
        ):
            reason = "S3 does not answer"
        except (exceptions.NoCredentialsError, exceptions.CredentialRetrievalError):
            client.cache_clear()  # a metadata service that was slow may answer now
            reason = "this machine has no AWS credentials"
            if pause > 0.5:
                raise _Refused(f"Cannot {action} {url}: {reason}.") from None
        except exceptions.BotoCoreError as error:
            raise StorageOutage(f"Cannot {action} {url}: {error}.") from None
        if time.monotonic() > deadline:
            raise StorageOutage(
                f"Cannot {action} {url}: {reason} (tried for {PATIENCE_SECONDS} s)."
            )
        if pause == 2:
            log.warning("%s; still trying to %s %s", reason, action, url)
        time.sleep(min(pause, 4))
        pause *= 2


def _file(url: str, size: int, etag: str) -> File:
    return File(url, size, etag.strip('"'))


def _head(url: str) -> Iterator[File]:
    try:
        head = _request("read", url, lambda s3, **at: s3.head_object(**at))
    except MissingFile:
        return
    yield _file(url, head["ContentLength"], head["ETag"])


def _list(prefix: str, **options: str) -> Iterator[File]:
    def page(s3: Any, Bucket: str, Key: str) -> Any:
        return s3.list_objects_v2(Bucket=Bucket, Prefix=Key, **options)

    while True:
        listing = _request("list", prefix, page)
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
    head = _request("read", url, lambda s3, **at: s3.head_object(**at))
    return head["LastModified"].timestamp()


def read_bytes(url: str, **options: str) -> bytes:
    return _request("read", url, lambda s3, **at: s3.get_object(**at, **options)["Body"].read())


def read_range(url: str, start: int, end: int) -> bytes:
    return read_bytes(url, Range=f"bytes={start}-{end - 1}")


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
        data = read_range(self._file.location, self._position, end)
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


def open_binary(url: str) -> BinaryIO:
    file = next(_head(url), None)
    if file is None:
        raise MissingFile(f"Cannot read {url}: there is no such object.")
    # Of a shard only the footer is read, and long videos from end to end.
    read_ahead = min(max(file.size // 256, 1 << 16), 8 << 20)
    return io.BufferedReader(_RangeReader(file), read_ahead)


def write_bytes(url: str, data: bytes, **conditions: str) -> None:
    _request("write", url, lambda s3, **at: s3.put_object(**at, Body=data, **conditions))


def move(source: str, target: str) -> None:
    copied = source.removeprefix("s3://")
    _request("write", target, lambda s3, **at: s3.copy_object(**at, CopySource=copied))
    remove(source)


def remove(url: str) -> None:
    for file in [*_head(url), *walk(url)]:
        _request("remove", file.location, lambda s3, **at: s3.delete_object(**at))
