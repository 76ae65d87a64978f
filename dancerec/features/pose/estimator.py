"""What every pose estimator is. A new one is a subclass and a line in `features.ESTIMATORS`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from dancerec.config.settings import PoseSettings
from dancerec.features.weights import Weights
from dancerec.media.source import Frames


class PoseEstimator(ABC):
    version: ClassVar[int]  # raised when the same settings come to give other joints
    weights: ClassVar[tuple[Weights, ...]]
    needs_gpu: ClassVar[bool] = False

    @abstractmethod
    def __init__(self, settings: PoseSettings, device: str) -> None:
        """Loads its networks."""

    @abstractmethod
    def locate(self, clips: Sequence[Frames], people: int) -> list[np.ndarray]:
        """Each (chunks, frames, people, 17, 3): x and y in pixels, and a confidence; 0 for nobody.

        One that sees depth adds three values: x, y and depth in metres from the hips. It must
        keep each person in one place from frame to frame, where a flat one need not.
        """
