"""Descriptors -> a histogram of words: the bag, and the two walks of Chrysouli et al. (2014)."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dancerec.classifiers.distances import squared_distances, unit_rows

POWERS = range(2, 7)


class Encoding(NamedTuple):
    kind: str
    power: int | None = None  # the walk's steps; a bag has none

    def __str__(self) -> str:
        return f"{self.kind}/{self.power}"


BAGS, WALKS = ("bag-small", "bag-large"), ("graph-small", "graph-large", "through")
TABLE_2 = [*map(Encoding, BAGS), *(Encoding(kind, power) for kind in WALKS for power in POWERS)]


class Graph:
    """A codebook whose words are joined by the heat kernel."""

    def __init__(self, words: np.ndarray, gamma: float) -> None:
        self.words, self.gamma = words, gamma

    def distances(self, points: np.ndarray) -> np.ndarray:
        return squared_distances(points, self.words)

    @cached_property
    def _spectrum(self) -> tuple[np.ndarray, np.ndarray]:
        """Eigenvalues over the largest, which equation 6 cancels, so that no power overflows."""
        values, vectors = np.linalg.eigh(np.exp(-self.gamma * self.distances(self.words)))
        return np.maximum(values, 0) / values[-1], vectors

    def walk(
        self, points: np.ndarray, powers: Sequence[int], ends: np.ndarray | None = None
    ) -> list[np.ndarray]:
        """For each power, (points, ends): equation 5's or 9's block, normalised by equation 6.

        Walks go from the points through this codebook to `ends`, which are its own words if None.
        """
        if ends is not None and min(powers) < 2:
            raise ValueError("A walk through another codebook takes at least 2 steps.")
        values, _ = self._spectrum
        starts = self._enter(points)
        finishes = self._own_entries if ends is None else self._enter(ends)
        blocks = []
        for power in powers:
            if power == 1:
                blocks.append(np.exp(-self.gamma * self.distances(points)))
                continue
            # The block is a product of two half walks, and equation 6 makes it their cosine.
            half = values ** (power / 2 - 1)
            blocks.append(unit_rows(starts * half) @ unit_rows(finishes * half).T)
        return blocks

    @cached_property
    def _own_entries(self) -> np.ndarray:
        return self._enter(self.words)

    def _enter(self, points: np.ndarray) -> np.ndarray:
        """The first step, in the eigenbasis. Each row's scale is free, so none need underflow."""
        distances = self.distances(points)
        distances -= distances.min(axis=1, keepdims=True)
        return np.exp(-self.gamma * distances) @ self._spectrum[1]


class Vocabulary:
    def __init__(self, small: np.ndarray, large: np.ndarray, gamma: float) -> None:
        self._graphs = {
            "small": Graph(small.astype(float), gamma),
            "large": Graph(large.astype(float), gamma),
        }

    def histograms(
        self, points: np.ndarray, encodings: Sequence[Encoding]
    ) -> dict[str, np.ndarray]:
        """Each point votes for its most similar word. Histograms sum to 1, or to 0 if empty."""
        found: dict[str, np.ndarray] = {}
        for kind in dict.fromkeys(encoding.kind for encoding in encodings):
            alike = [encoding for encoding in encodings if encoding.kind == kind]
            words = len(self._graphs["large" if kind.endswith("large") else "small"].words)
            counts = np.zeros((len(alike), words), np.float32)
            for first in range(0, len(points), 2000):
                blocks = self._similarities(points[first:][:2000].astype(float), alike)
                counts += [np.bincount(block.argmax(axis=1), minlength=words) for block in blocks]
            found |= dict(zip(map(str, alike), counts / max(len(points), 1), strict=True))
        return found

    def _similarities(self, points: np.ndarray, alike: Sequence[Encoding]) -> list[np.ndarray]:
        method, _, size = alike[0].kind.partition("-")
        powers = [encoding.power or 0 for encoding in alike]
        if method == "bag":
            return [-self._graphs[size].distances(points)]
        if method == "graph":
            return self._graphs[size].walk(points, powers)
        return self._graphs["large"].walk(points, powers, self._graphs["small"].words)
