"""A lock on S3, which has none of its own: an object that its holder keeps rewriting.

One that stands still was left by a killed job. No clocks are compared, since nodes' may differ.
"""

import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from dancerec.errors import BusyError, MissingFile, StorageError
from dancerec.storage import s3

RENEW_SECONDS = 2.0
_MISSED_RENEWALS = 6


@contextmanager
def locked(url: str) -> Iterator[Callable[[], None]]:
    holder, finished, turn = uuid.uuid4().bytes, threading.Event(), threading.Lock()

    def write(over: str | None) -> None:
        condition = {"IfMatch": f'"{over}"'} if over else {"IfNoneMatch": "*"}
        with suppress(s3.Overtaken, MissingFile):  # perhaps by a retry of this very write
            s3.write_bytes(url, holder + uuid.uuid4().bytes, **condition)
        confirm()

    def confirm() -> None:
        with suppress(MissingFile):
            if s3.read_bytes(url).startswith(holder):
                return
        raise BusyError(url)

    def renew() -> None:
        with turn:
            version = _version(url)
            confirm()
            write(version)

    def keep_renewing() -> None:
        while not finished.wait(RENEW_SECONDS):
            with suppress(StorageError, BusyError):  # the job finds out when it next asks
                renew()

    version = _version(url)
    for _ in range(_MISSED_RENEWALS if version else 0):
        time.sleep(RENEW_SECONDS)
        if _version(url) not in (version, None):
            raise BusyError(url)
    write(version and _version(url) and version)
    renewer = threading.Thread(target=keep_renewing, daemon=True)
    renewer.start()
    try:
        yield renew
    finally:
        finished.set()
        renewer.join()
        with suppress(StorageError, BusyError):
            confirm()
            s3.remove(url)


def _version(url: str) -> str | None:
    return next((file.version for file in s3.stat_many([url]).values()), None)
