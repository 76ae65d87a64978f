"""Joints by Keypoint R-CNN, in each frame apart."""

from collections.abc import Sequence

import numpy as np

from dancerec.config.settings import PoseSettings
from dancerec.features.pose.estimator import PoseEstimator
from dancerec.features.weights import torchvision_weights
from dancerec.media.joints import JOINTS
from dancerec.media.source import Frames


class KeypointRcnn(PoseEstimator):
    version = 2
    weights = (
        torchvision_weights("keypoint-rcnn.pth", "KeypointRCNN_ResNet50_FPN_Weights.COCO_V1"),
    )
    needs_gpu = True

    def __init__(self, settings: PoseSettings, device: str) -> None:
        from dancerec.networks.rcnn import Rcnn, published_network

        network = published_network(
            self.weights[0].fetch(), settings.detector_size, settings.people
        )
        self._rcnn = Rcnn(network, device)

    def locate(self, clips: Sequence[Frames], people: int) -> list[np.ndarray]:
        return [self._locate(media, people) for media in clips]  # a chunk fills a GPU

    def _locate(self, media: Frames, people: int) -> np.ndarray:
        keypoints = np.zeros((*media.seconds.shape, people, JOINTS, 3), np.float32)
        for chunk, frames in enumerate(keypoints):
            for own, found in zip(frames, self._rcnn(media.chunk(chunk)), strict=True):
                own[: len(found)] = found
        return keypoints
