"""Signatures -> sets of clips that are related in one way. Each set is positions among them."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy import fft, sparse
from scipy.cluster.hierarchy import ClusterNode, linkage, to_tree
from scipy.sparse.csgraph import connected_components

from dancerec.corpus.clip import name_of
from dancerec.corpus.related.signatures import RATE, STEPS
from dancerec.utils.neighbours import nearest

Sets = Iterator[Any]

_PART = re.compile(
    r"(.*?[^\W_].*?)[\W_]*(?:(?<![a-z])(?:part|pt)|seg(?:ment)?|chunk)[\W_]*\d+\W*", re.I
)
_DOWNLOADER_ID = re.compile(r"\[([\w-]{11}|\d{9,19})\]")
_COMPARISONS = 100_000  # of motion, or four per clip if that is more
_LAGS = np.fft.fftfreq(2 * STEPS, 1 / (2 * STEPS)).astype(int)
# Standard errors by which the best lag must beat all others: fewer if the colours are the same too.
_COPY_MARGIN, _ALIKE_MARGIN, _ALIKE = 9.5, 6, 0.2
_SAME_SOUND = 0.12
_NEIGHBOURS = 8
_LARGEST_CLUSTERING = 1000  # clips


def named_alike(paths: Sequence[str]) -> Sets:
    """`show_part1` and `show_part2` in one folder, or one downloader's `[id]` anywhere."""
    origins = defaultdict(list)
    for position, path in enumerate(paths):
        folder, _, name = name_of(path).rpartition("/")
        if (found := _DOWNLOADER_ID.search(name)) and not found[1].isalpha():
            origins[found[1]].append(position)
        elif found := _PART.fullmatch(name):
            origins[f"{folder}/{found[1]}"].append(position)
    return (own for own in origins.values() if len(own) > 1)


def copies(signatures: np.ndarray) -> Sets:
    """Pairs whose motion matches at one lag, whatever their size, crop or side."""
    clips = np.flatnonzero(signatures["steps"] >= 1.5 * RATE)
    if len(clips) < 2:
        return
    motions, steps = signatures["motion"][clips], signatures["steps"][clips].astype(int)
    count = min(max(_COMPARISONS // len(clips), 4) + 1, len(clips))
    # A trim changes the spectrum, and a crop the colours, so either may find the other clip.
    keys = signatures["look"][clips], _spectra(motions)
    found = np.hstack([nearest(key, key, count)[1] for key in keys])
    pairs = np.column_stack([np.arange(len(clips)).repeat(found.shape[1]), found.ravel()])
    pairs = np.unique(np.sort(pairs[(pairs[:, 1] >= 0) & (pairs[:, 0] != pairs[:, 1])]), axis=0)
    for part in np.array_split(pairs, len(pairs) // 2000 + 1):
        for a, b in part[_best_correlation(motions[part], steps[part]) > 0.5]:
            is_alike = np.linalg.norm(keys[0][a] - keys[0][b]) < _ALIKE
            own, other = (motions[n, :, : steps[n]].astype(float) for n in (a, b))
            # A trim may fall between two steps.
            margin = max(_margin(own, other), _margin(own, other[:, 1:] + other[:, :-1]))
            # Skeletons have no coding noise, so one routine danced twice comes closer.
            least = _COPY_MARGIN * (1 if signatures["setting"][clips[a]].any() else 2)
            if margin > (_ALIKE_MARGIN if is_alike else least):
                yield clips[a], clips[b]


def same_sound(signatures: np.ndarray) -> Sets:
    """Pairs with the very same stretch of sound, of which one is nothing else."""
    clips = np.flatnonzero(signatures["song"].any(axis=1))
    unseen = clips[~signatures["look"][clips].any(axis=1)]
    if len(unseen):
        distances, found = nearest(signatures["song"][clips], signatures["song"][unseen], 3)
        for row, column in np.argwhere((distances < _SAME_SOUND) & (found >= 0)):
            yield unseen[row], clips[found[row, column]]


def consecutive(signatures: np.ndarray) -> Sets:
    """Pairs in which one begins where the other ends."""
    clips = np.flatnonzero(signatures["steps"] > 0)
    if len(clips) < 3:
        return
    (firsts, lasts), reach = signatures["ends"][clips].swapaxes(0, 1), signatures["reach"][clips]
    distances, found = nearest(firsts, lasts, 2)
    gap, following = distances[:, 0], found[:, 0]
    reaches = np.array([reach[:, 1], reach[following, 0]], float)
    is_video = signatures["setting"][clips].any(axis=1)  # skeletons have no room to tell them apart
    is_next = gap < np.where(is_video, 1.2 * reaches.mean(axis=0), 0.7 * reaches.min(axis=0))
    is_next &= gap < 0.6 * distances[:, 1]  # a title card, or a starting pose, begins many
    is_next &= gap < 2 * lasts.std(axis=1, dtype=np.float32)  # and a black frame says nothing
    is_next &= (following >= 0) & (following != np.arange(len(clips)))
    yield from zip(clips[is_next], clips[following[is_next]], strict=True)


def clusters(vectors: np.ndarray, labels: np.ndarray, within: np.ndarray, apart: float) -> Sets:
    """Clips of one class that lie `within` each one's distance of each other, on average.

    Where other classes lie nearer than `apart` times that, it is a room or a playlist that tells
    nothing. Then only a set counts whose spread is below `apart` times its distance from them.
    The tighter sets within each come too, in case it is too large to be joined whole.
    """

    def pure(root: ClusterNode, members: np.ndarray, above: float) -> Sets:
        nodes = [(root, above)]
        while nodes:
            node, above = nodes.pop()
            own = members[node.pre_order()]
            limit = within[own].min()
            is_distinct = above > apart * limit or node.dist < apart * above
            if is_set := node.dist <= limit and is_distinct and len(set(labels[own])) == 1:
                yield own
            children = (child for child in (node.get_left(), node.get_right()) if child.count > 1)
            nodes += [(child, np.inf if is_set else node.dist) for child in children]

    clips = np.flatnonzero(vectors.any(axis=1))
    if len(clips) < 2:
        return
    vectors = vectors[clips]
    distances, found = nearest(vectors, vectors, min(_NEIGHBOURS + 1, len(clips)))
    for members, limit in _components(distances, found, float(within.max())):
        tree = to_tree(linkage(vectors[members].astype(np.float32), "average"))
        yield from pure(tree, clips[members], np.inf if limit == within.max() else limit)


def _components(
    distances: np.ndarray, found: np.ndarray, limit: float
) -> Iterator[tuple[np.ndarray, float]]:
    """Connected sets that are small enough to cluster, each with the distance that parted it."""
    is_open = np.ones(len(found), bool)
    while is_open.any() and limit > 0.01:
        rows, columns = np.nonzero((distances < limit) & (found >= 0) & is_open[:, None])
        graph = sparse.coo_array((rows * 0 + 1, (rows, found[rows, columns])), (len(found),) * 2)
        parts = connected_components(graph, directed=False)[1]
        sizes = np.bincount(parts)
        for members in np.split(parts.argsort(kind="stable"), sizes.cumsum()[:-1]):
            if 1 < len(members) <= _LARGEST_CLUSTERING:
                yield members, limit
        is_open, limit = sizes[parts] > _LARGEST_CLUSTERING, 0.8 * limit


def _spectra(motions: np.ndarray) -> np.ndarray:
    parts = (
        np.abs(fft.rfft(part[:, 0].astype(np.float32))[:, 1:97])
        for part in np.array_split(motions, len(motions) // 50_000 + 1)
    )
    return np.vstack(
        [(one / (np.linalg.norm(one, axis=1, keepdims=True) + 1)).astype("f2") for one in parts]
    )


def _best_correlation(motions: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Roughly, for (pairs, 2, signals, steps)."""
    motions = motions.astype(np.float32)
    spectra = fft.rfft(motions, 2 * STEPS)
    sums = fft.irfft((spectra[:, 0] * spectra[:, 1].conj()).sum(axis=1))
    overlap = np.minimum(steps[:, :1], steps[:, 1:] + _LAGS) - np.maximum(_LAGS, 0)
    power = np.sqrt(((motions**2).sum(axis=(2, 3)) / steps).prod(axis=1))
    return (sums / np.maximum(overlap, 0.6 * steps.min(axis=1)[:, None])).max(axis=1) / (power + 1)


def _margin(a: np.ndarray, b: np.ndarray) -> float:
    """By how much the best lag stands out. Two dances to one beat match at many lags."""

    def slide(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.correlate(x, y, "full")

    ones = np.ones(a.shape[1]), np.ones(b.shape[1])
    overlap = slide(*ones)
    correlations = [
        slide(x, y) / np.sqrt(slide(x**2, ones[1]) * slide(ones[0], y**2) + 1)
        for x, y in zip(a, b, strict=True)
    ]
    scores = np.arctanh(np.min(correlations, axis=0).clip(-0.995, 0.995)) * np.sqrt(overlap)
    best = np.argmax(scores * (overlap >= max(0.5 * overlap.max(), RATE)))
    return float(scores[best] - scores[np.abs(np.arange(len(scores)) - best) > 2].max())
