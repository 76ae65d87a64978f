"""Decoding in a child process, where a hang or a crash costs one clip and CUDA is out of sight."""

import os
import pickle
import socket
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from dancerec import storage
from dancerec.errors import ClipError, DancerecError
from dancerec.media.source import Contents, FrameRequest, Media, Request, Source

_CALLS_PER_PROCESS = 1000  # decord leaks memory
_SLOWEST_BYTES_PER_SECOND = 2e6
_SLOWEST_PIXELS_PER_SECOND = 2e6

T = TypeVar("T")


class Decoder:
    def __init__(self, timeout_seconds: float = 60, threads: int = 1) -> None:
        self._threads = threads
        self._timeout_seconds = timeout_seconds
        self._child: _Child | None = None
        self._lock = threading.Lock()

    def start(self) -> None:
        """Ahead of the first call, so that it can start up while the caller does."""
        self._child = self._child or _Child(self._threads)

    def contents(self, source: Source) -> Contents:
        return self._call("contents", (source,), self.deadline_seconds(source))

    def revision(self, source: Source) -> int:
        return self._call("revision", (source,), self.deadline_seconds(source))

    def read(
        self, source: Source, contents: Contents, requests: Mapping[str, Request]
    ) -> dict[str, Media]:
        frames = sum(r.indices.size for r in requests.values() if isinstance(r, FrameRequest))
        deadline = self.deadline_seconds(source, frames * contents.width * contents.height)
        return self._call("read", (source, requests), deadline)

    def deadline_seconds(self, source: Source, pixels: int = 0) -> float:
        size = source.file.size if source.file else 0
        return (
            self._timeout_seconds
            + size / _SLOWEST_BYTES_PER_SECOND
            + pixels / _SLOWEST_PIXELS_PER_SECOND
        )

    def _call(self, method: str, arguments: tuple[Any, ...], deadline_seconds: float) -> Any:
        if arguments[0].arrays:  # nothing to decode, so nothing that could hang
            from dancerec.media.server import Server

            return getattr(Server(), method)(*arguments, cautious=False)
        # The second try does without decord, and clears a clip whose process died by chance.
        for cautious in (False, True):
            try:
                with self._lock:
                    answer = self._ask((method, arguments, cautious), deadline_seconds)
            except TimeoutError:
                storage.stat(arguments[0].location)  # raises if it was the storage that hung
                answer = ClipError(f"hung the decoder for {deadline_seconds:.0f} s: re-encode it")
            except (EOFError, OSError, pickle.UnpicklingError):
                answer = ClipError("crashed the decoder: re-encode it")
            else:
                break
        if isinstance(answer, DancerecError):
            raise answer
        return answer

    def _ask(self, call: tuple[Any, ...], deadline_seconds: float) -> Any:
        child, self._child = self._child or _Child(self._threads), None
        try:
            answer = child.ask(call, deadline_seconds)
        except BaseException:
            child.end()
            raise
        child.calls += 1
        if child.calls < _CALLS_PER_PROCESS:
            self._child = child
        return answer


def read_each(
    read: Callable[[Decoder, Source], T], sources: Iterable[Source], timeout_seconds: float = 60
) -> Iterator[T | ClipError]:
    """Reads the sources side by side, with a decoder for each of this machine's cores."""
    own = threading.local()

    def start() -> None:
        own.decoder = Decoder(timeout_seconds)

    def attempt(source: Source) -> T | ClipError:
        try:
            return read(own.decoder, source)
        except ClipError as error:
            return error

    with ThreadPoolExecutor(min(os.cpu_count() or 1, 16), initializer=start) as pool:
        yield from pool.map(attempt, sources)


class _Child:
    """A decoder process that ends with this object."""

    def __init__(self, threads: int) -> None:
        self.calls = 0
        self._socket, far_end = socket.socketpair()
        # Frames are unpickled straight from this, which spares copying them twice.
        self._pipe = self._socket.makefile("rb")
        # Not multiprocessing.Process, which would run the caller's script again.
        server = [sys.executable, "-P", "-m", "dancerec.media.server"]
        process = subprocess.Popen(
            [*server, str(far_end.fileno()), str(threads)],
            pass_fds=[far_end.fileno()],
            env=os.environ
            | {
                "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
                "CUDA_VISIBLE_DEVICES": "",
                "OMP_NUM_THREADS": "1",
                # As `hardware.keep_freed_memory` does.
                "MALLOC_MMAP_MAX_": "0",
                "MALLOC_TRIM_THRESHOLD_": str(2**30),
            },
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        far_end.close()
        self.end = weakref.finalize(self, _end, process, self._socket)
        self._process, self._is_ready = process, False

    def _wait_until_ready(self) -> None:
        try:
            self._is_ready = self._is_ready or bool(pickle.load(self._pipe))
        except EOFError:
            if self._process.wait() > 0:  # not a signal, so no fault of any clip
                raise DancerecError(
                    "The decoder does not start. `python -m dancerec.media.server` shows why."
                ) from None
            raise

    def ask(self, call: tuple[Any, ...], deadline_seconds: float) -> Any:
        self._wait_until_ready()
        self._socket.settimeout(deadline_seconds)
        self._socket.sendall(pickle.dumps((*call, deadline_seconds)))
        return pickle.load(self._pipe)


def _end(process: subprocess.Popen[bytes], near_end: socket.socket) -> None:
    process.kill()
    process.wait()
    near_end.close()
