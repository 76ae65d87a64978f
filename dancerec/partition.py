"""Dealing clips into parts with the classes in proportion, and no group in two parts."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np


def deal(
    labels: Sequence[Hashable] | np.ndarray,
    groups: Sequence[Hashable] | np.ndarray,
    shares: Sequence[float],
    *,
    seed: int,
    minimums: Sequence[int] = (),
) -> np.ndarray:
    """Each clip's part. Before shares count, part `n` gets `minimums[n]` groups of each class."""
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

    def give(clips: list[int], part: int) -> None:
        parts[clips] = part
        total_room[part] -= len(clips)
        for clip in clips:
            room[part][labels[clip]] -= 1

    # The smallest groups meet the minimums, and the rest are packed largest first.
    owed = [dict.fromkeys(sizes, minimum) for minimum in minimums]
    rest = []
    for clips in order:
        classes = {labels[clip] for clip in clips}
        part = next((n for n, debt in enumerate(owed) if any(debt[c] > 0 for c in classes)), None)
        if part is None:
            rest.append(clips)
            continue
        give(clips, part)
        for label in classes:
            owed[part][label] -= 1
    for clips in reversed(rest):
        wants = [sum(part_room[labels[clip]] for clip in clips) for part_room in room]
        give(clips, max(range(len(shares)), key=lambda n: (round(wants[n], 6), total_room[n])))
    return parts


def folds(labels: np.ndarray, groups: np.ndarray, count: int, *, seed: int) -> np.ndarray:
    """Each clip's fold, numbered from 0. There are fewer than `count` only if groups are fewer."""
    count = min(count, len(set(groups)))
    parts = deal(labels, groups, [1 / count] * count, seed=seed)
    return np.unique(parts, return_inverse=True)[1]
