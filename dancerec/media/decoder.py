"""Decoding in a child process, where a hang or a crash costs one clip and CUDA is out of sight."""

import os
import subprocess
import sys
import threading
import weakref
from collections.abc import Mapping
from multiprocessing import Pipe
from typing import Any

from dancerec.errors import ClipError, DancerecError
from dancerec.media.source import Contents, FrameRequest, Media, Request, Source

_CALLS_A_PROCESS = 1000  # decord leaks memory
_SLOWEST_BYTES_A_SECOND = 2e6
_SLOWEST_PIXELS_A_SECOND = 2e6


class Decoder:
    def __init__(self, timeout_seconds: float = 60) -> None:
        self._timeout_seconds = timeout_seconds
        self._child: _Child | None = None
        self._lock = threading.Lock()

    def contents(self, source: Source) -> Contents:
        return self._call("contents", (source,), self.deadline_seconds(source))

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
            + size / _SLOWEST_BYTES_A_SECOND
            + pixels / _SLOWEST_PIXELS_A_SECOND
        )

    def _call(self, method: str, arguments: tuple[Any, ...], deadline_seconds: float) -> Any:
        # The second try does without decord, and clears a clip whose process died by chance.
        for cautious in (False, True):
            try:
                with self._lock:
                    answer = self._ask((method, arguments, cautious), deadline_seconds)
            except TimeoutError:
                answer = ClipError(f"hung the decoder for {deadline_seconds:.0f} s: re-encode it")
            except (EOFError, OSError):
                answer = ClipError("crashed the decoder: re-encode it")
            else:
                break
        if isinstance(answer, ClipError):
            raise answer
        return answer

    def _ask(self, call: tuple[Any, ...], deadline_seconds: float) -> Any:
        child, self._child = self._child or _Child(), None
        try:
            child.pipe.send((*call, deadline_seconds))
            if not child.pipe.poll(deadline_seconds):
                raise TimeoutError
            answer = child.pipe.recv()
        except BaseException:
            child.end()
            raise
        child.calls += 1
        if child.calls < _CALLS_A_PROCESS:
            self._child = child
        return answer


class _Child:
    """A decoder process that ends with this object."""

    def __init__(self) -> None:
        self.calls = 0
        self.pipe, far_end = Pipe()
        # Not multiprocessing.Process, which would run the caller's script again.
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "dancerec.media.server", str(far_end.fileno())],
            pass_fds=[far_end.fileno()],
            env=os.environ
            | {
                "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
                "CUDA_VISIBLE_DEVICES": "",
                "OMP_NUM_THREADS": "1",
            },
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        far_end.close()
        self.end = weakref.finalize(self, _end, process)
        try:
            self.pipe.recv()
        except EOFError:
            if process.wait() > 0:  # not a signal, so no fault of any clip
                raise DancerecError(
                    "The decoder does not start. `python -m dancerec.media.server` shows why."
                ) from None
            raise


def _end(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    process.wait()
