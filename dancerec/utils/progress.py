"""Progress as log records, and times as people write them."""

import logging
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

log = logging.getLogger(__name__)

_LINE_EVERY_SECONDS = 20


class Progress:
    """Logs each change at DEBUG, and one now and then at INFO.

    Each record has `progress`, from which a bar can be drawn: (title, done, total, status), or
    None once it has ended.
    """

    def __init__(self, title: str, total: int, unit: str) -> None:
        self._title, self._total, self._unit = title, total, unit
        self._done = 0
        self._started = self._logged = self._shown = time.monotonic()
        self._first: tuple[float, int] | None = None  # start-up says nothing about the rate

    def __enter__(self) -> Self:
        self._log(logging.INFO, f"{self._total:,} {self._unit}")
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        took = duration(time.monotonic() - self._started)
        level = logging.DEBUG if kind else logging.INFO
        log.log(level, "%s: done in %s", self._title, took, extra={"progress": None})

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
        is_line = now - self._logged > _LINE_EVERY_SECONDS
        if is_line or now - self._shown > 0.1:
            self._logged, self._shown = now if is_line else self._logged, now
            self._log(logging.INFO if is_line else logging.DEBUG, ", ".join(filter(None, parts)))

    def _log(self, level: int, status: str) -> None:
        state = self._title, self._done, self._total, status
        log.log(level, "%s: %s", self._title, status, extra={"progress": state})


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
