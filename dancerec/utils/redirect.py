"""Redirecting output at the level of file descriptors, which catches C++ libraries too."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

STDOUT, STDERR = 1, 2


@contextmanager
def redirected(*descriptors: int, to: str | Path) -> Iterator[None]:
    def point(targets: list[int]) -> None:
        sys.stdout.flush()
        sys.stderr.flush()
        for target, descriptor in zip(targets, descriptors, strict=True):
            os.dup2(target, descriptor)
            os.close(target)

    saved = [os.dup(descriptor) for descriptor in descriptors]
    with open(to, "w") as file:
        point([os.dup(file.fileno()) for _ in descriptors])
    try:
        yield
    finally:
        point(saved)
