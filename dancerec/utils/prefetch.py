"""Making the next item while the caller works on this one."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")


def prefetched(items: Iterable[T]) -> Iterator[T]:
    """The same items, none of which may be None."""
    upcoming = iter(items)
    with ThreadPoolExecutor(1) as pool:
        following = pool.submit(next, upcoming, None)
        while (item := following.result()) is not None:
            following = pool.submit(next, upcoming, None)
            yield item
