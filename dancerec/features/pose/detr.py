"""Finding the people in a picture with DETR."""

import cv2
import numpy as np
import torch

from dancerec.features.pretrained import imagenet_batch, load_pretrained
from dancerec.features.weights import hub_weights
from dancerec.utils import hardware, speedups

DETR_WEIGHTS = hub_weights(
    "detr-resnet-50", "facebook/detr-resnet-50", "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b"
)
_PERSON = 1  # among COCO's classes
_QUICK_SCALE = 0.75  # of the full size
_NEAR = 0.45  # of the picture's height: the quick scale finds people who are this tall


class PersonDetector:
    def __init__(self, size: int, device: str) -> None:
        network = load_pretrained("DetrForObjectDetection", DETR_WEIGHTS)
        self._network = speedups.cast_once(speedups.ready_for_inference(network, device), device)
        self._size = size
        self._device = device

    def find(self, images: np.ndarray) -> list[np.ndarray]:
        """For each of a clip's images, (people, 4) centre and size, the most prominent first.

        It uses the quick scale until it meets one where the people are far off, or absent.
        """
        found: list[np.ndarray] = []
        for image in images:
            people = self._search(image, _QUICK_SCALE * self._size)
            if people[:, 3].max(initial=0) < _NEAR * len(image):
                break
            found.append(people)
        return found + [self._search(image, self._size) for image in images[len(found) :]]

    @torch.inference_mode()
    def _search(self, image: np.ndarray, size: float) -> np.ndarray:
        height, width = image.shape[:2]
        scale = size / (width * height) ** 0.5
        small = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        with hardware.mixed_precision(self._device):
            output = self._network(pixel_values=imagenet_batch(small[None]).to(self._device))
        scores = output.logits[0].float().softmax(-1)[:, _PERSON].cpu().numpy()
        boxes = output.pred_boxes[0].float().cpu().numpy() * (width, height, width, height)
        order = np.argsort(-scores * boxes[:, 3])
        people = boxes[order[scores[order] > 0.5]]
        onlookers = people[:, 3] < people[:, 3].max(initial=0) / 4
        return people[~onlookers]
