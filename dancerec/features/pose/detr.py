"""Finding the people in a picture with DETR."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from dancerec.features.weights import hub_weights

DETR_WEIGHTS = hub_weights(
    "detr-resnet-50", "facebook/detr-resnet-50", "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b"
)


class Search(NamedTuple):
    image: np.ndarray
    size: float  # it is scaled to the area of a square with this side


class PersonDetector:
    def __init__(self, device: str) -> None:
        from dancerec.networks.detr import Detr

        self._network, self._device = Detr.load(DETR_WEIGHTS.fetch(), device), device

    def find(self, searches: Sequence[Search]) -> list[np.ndarray]:
        """For each, (people, 4) centre and size in pixels, the most prominent first."""
        from dancerec.networks.speedups import in_batches

        by_shape, found = defaultdict(dict), {}  # type: ignore[var-annotated]
        for number, (image, size) in enumerate(searches):
            scale = size / (image.shape[0] * image.shape[1]) ** 0.5
            small = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
            by_shape[small.shape][number] = small
        for images in by_shape.values():
            size, batch = 1 if self._device == "cpu" else 64, np.stack(list(images.values()))
            outputs = in_batches(self._network, self._device, size, batch)
            for number, chances, boxes in zip(images, *outputs, strict=True):
                found[number] = _prominent(
                    chances, boxes * (searches[number].image.shape[1::-1] * 2)
                )
        return [found[number] for number in range(len(searches))]


def _prominent(chances: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    order = np.argsort(-chances * boxes[:, 3])
    people = boxes[order[chances[order] > 0.5]]
    onlookers = people[:, 3] < people[:, 3].max(initial=0) / 4
    return people[~onlookers]
