"""Progress and logs on standard error: a bar on a terminal, plain lines anywhere else."""

import logging
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import TracebackType
from typing import Self

from rich import progress as bars
from rich.console import Console

from dancerec.descriptors import STDERR

log = logging.getLogger(__name__)
# A copy of standard error, which itself leads to Ray's log file while Ray runs.
_stderr = os.fdopen(os.dup(STDERR), "w", errors="backslashreplace")
console = Console(file=_stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)

_LINE_EVERY_SECONDS = 20


class Progress:
    def __init__(self, title: str, total: int, unit: str) -> None:
        self._title, self._total, self._unit = title, total, unit
        self._done = 0
        self._started = self._logged = time.monotonic()
        self._first: tuple[float, int] | None = None  # start-up says nothing about the rate
        self._bar = bars.Progress(
            bars.TextColumn(title, markup=False),
            bars.BarColumn(),
            bars.TextColumn("{task.description}", markup=False),
            console=console,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._task = self._bar.add_task("starting", total=total)

    def __enter__(self) -> Self:
        if console.is_terminal:
            self._bar.start()
        else:
            log.info("%s: %s %s", self._title, f"{self._total:,}", self._unit)
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if console.is_terminal:
            self._bar.stop()
        if error is None:
            log.info("%s: done in %s", self._title, duration(time.monotonic() - self._started))

    def advance(self, count: int = 1) -> None:
        self.reach(self._done + count)

    def reach(self, done: int, remark: str = "") -> None:
        now, self._done = time.monotonic(), done
        self._first = self._first or (now, done)
        since, done_then = self._first
        parts = [f"{done:,}/{self._total:,} {self._unit}", remark]
        if done > done_then and now - since > 3:
            left = (now - since) / (done - done_then) * (self._total - done)
            parts.append(f"{duration(left)} left")
        status = ", ".join(filter(None, parts))
        self._bar.update(self._task, completed=done, description=status)
        if not console.is_terminal and now - self._logged > _LINE_EVERY_SECONDS:
            self._logged = now
            log.info("%s: %s", self._title, status)


class Stopwatch:
    """Adds up the seconds of each stage: `with clock("train"): ...`."""

    def __init__(self) -> None:
        self._started = time.monotonic()
        self._seconds: dict[str, float] = {}

    @contextmanager
    def __call__(self, stage: str) -> Iterator[None]:
        started = time.monotonic()
        yield
        self._seconds[stage] = self._seconds.get(stage, 0) + time.monotonic() - started

    def read(self) -> dict[str, float]:
        seconds = self._seconds | {"total": time.monotonic() - self._started}
        return {stage: round(value, 1) for stage, value in seconds.items()}


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def clock(seconds: float) -> str:
    """A moment of a recording, as a player shows it."""
    minutes, second = divmod(round(seconds), 60)
    return (
        f"{minutes // 60}:{minutes % 60:02}:{second:02}"
        if minutes >= 60
        else f"{minutes}:{second:02}"
    )


def printable(text: object) -> str:
    """A label or file name cannot then send commands to a terminal."""
    unprintable = r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]"
    return re.sub(unprintable, lambda match: ascii(match[0])[1:-1], str(text))


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        console.print(printable(record.getMessage()))


def show_logs() -> None:
    logger = logging.getLogger("dancerec")
    logger.handlers = [_Handler()]
    logger.setLevel(logging.INFO)
    logger.propagate = False
