"""What the drills and measurements share."""

import io
import os
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil
import pyarrow.parquet as pq

from dancerec import storage

DANCEREC = [sys.executable, "-m", "dancerec"]


def isolate(module: str, *more_spaces: str) -> None:
    """Starts `module` again with a network and mounts of its own, so no packet can leave."""
    if "DANCEREC_ISOLATED" not in os.environ:
        command = [
            "unshare",
            "--net",
            "--mount",
            *more_spaces,
            sys.executable,
            "-um",
            module,
            *sys.argv[1:],
        ]
        os.execvpe("unshare", command, os.environ | {"DANCEREC_ISOLATED": "1"})
    shell("ip link set lo up")


def shell(command: str) -> None:
    subprocess.run(command, shell=True, check=True)


def check(holds: object, claim: str) -> None:
    print("ok    " if holds else "FAILED", claim, flush=True)
    if not holds:
        sys.exit(1)


def shards(store: str) -> list[str]:
    return [file.location for file in storage.walk(store) if file.location.endswith(".parquet")]


def stored_keys(store: str) -> Counter[str]:
    """How often each key is in the shards of `mel`, read without dancerec's own index."""
    tables = (
        pq.read_table(io.BytesIO(storage.read_bytes(s)), columns=["key"])
        for s in shards(store)
        if "/mel-" in s
    )
    return Counter(key for table in tables for key in table["key"].to_pylist())


def descendants(named: str = "") -> list[psutil.Process]:
    """This process's descendants whose command line contains `named`."""
    found = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if named in " ".join(process.cmdline()):
                found.append(process)
    return found


@contextmanager
def peak_memory(named: str = "") -> Iterator[list[int]]:
    """Yields a list whose one item ends as the most bytes that the descendants held together."""
    peak, finished = [0], threading.Event()

    def watch() -> None:
        while not finished.is_set():
            with suppress(psutil.Error):
                held = (process.memory_info() for process in descendants(named))
                peak[0] = max(peak[0], sum(memory.rss - memory.shared for memory in held))
            time.sleep(0.5)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield peak
    finally:
        finished.set()
