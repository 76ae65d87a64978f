"""Folds for cross-validation, with the classes in proportion and no group in two of them."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

# Middles this many window lengths apart leave a whole window between two windows.
_APART = 2


class Fold(NamedTuple):
    """Two masks over the clips."""

    learn: np.ndarray
    held: np.ndarray


def _deal(
    labels: Sequence[Hashable] | np.ndarray,
    groups: Sequence[Hashable] | np.ndarray,
    shares: Sequence[float],
    *,
    seed: int,
) -> np.ndarray:
    """Each clip's part."""
    members: dict[Any, list[int]] = defaultdict(list)
    for clip, group in enumerate(groups):
        members[group].append(clip)
    order = list(members.values())
    np.random.default_rng(seed).shuffle(order)
    order.sort(key=len)

    parts = np.empty(len(labels), int)
    sizes = Counter(labels)
    room = [{label: share * size for label, size in sizes.items()} for share in shares]
    total_room = [share * len(labels) for share in shares]

    for clips in reversed(order):  # the largest first
        wants = [sum(part_room[labels[clip]] for clip in clips) for part_room in room]
        part = max(range(len(shares)), key=lambda n: (round(wants[n], 6), total_room[n]))
        parts[clips] = part
        total_room[part] -= len(clips)
        for clip in clips:
            room[part][labels[clip]] -= 1
    return parts


def make_folds(
    labels: np.ndarray,
    groups: np.ndarray,
    count: int,
    *,
    seed: int,
    places: np.ndarray | None = None,
) -> list[Fold]:
    """Each clip is held out once. There are fewer than `count` folds only if groups are fewer.

    `places` are windows' middles, in window lengths, on a clock that has the recordings far apart.
    With them, a class that has only one group is held out a stretch of time after another, and
    the windows near a held one are not learnt from.
    """
    lone = [] if places is None else [c for c in set(labels) if len(set(groups[labels == c])) == 1]
    count = count if lone else min(count, len(set(groups)))
    parts, dealt = np.empty(len(labels), int), ~np.isin(labels, lone)
    parts[dealt] = _deal(labels[dealt], groups[dealt], [1 / count] * count, seed=seed)
    if places is None or not lone:
        return folds_of(parts)
    for label in lone:
        windows = np.flatnonzero(labels == label)
        parts[windows[places[windows].argsort()]] = np.arange(len(windows)) * count // len(windows)
    return [Fold(_distance(places, places[held]) >= _APART, held) for _, held in folds_of(parts)]


def folds_of(parts: np.ndarray) -> list[Fold]:
    return [Fold(parts != part, parts == part) for part in np.unique(parts)]


def stratified_sample(labels: np.ndarray, most: int, seed: int) -> np.ndarray:
    """A mask with the classes in proportion, and two of each. It lies within any larger one."""
    order = np.random.default_rng(seed).permutation(len(labels))
    order = order[labels[order].argsort(kind="stable")]
    sizes = np.bincount(labels)
    turns = np.arange(len(labels)) - (sizes.cumsum() - sizes)[labels[order]]
    urgency = np.where(turns < 2, 0, turns / sizes[labels[order]])
    return np.isin(np.arange(len(labels)), order[urgency.argsort(kind="stable")[:most]])


def _distance(places: np.ndarray, others: np.ndarray) -> np.ndarray:
    """From each place to the nearest of `others`."""
    others = np.concatenate([[-np.inf], np.sort(others), [np.inf]])
    after = others.searchsorted(places)
    return np.minimum(others[after] - places, places - others[after - 1])
