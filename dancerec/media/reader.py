"""What every kind of input offers. `server.open_source` chooses the reader for a source."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

import numpy as np

from dancerec.media.source import Contents, SoundRequest

Size = tuple[int, int]  # width and height
BySize = Mapping[Size, np.ndarray]


class MediaReader(ABC):
    contents: Contents

    @abstractmethod
    def frames(self, layer: str, wanted: BySize, *, cautious: bool) -> BySize:
        """For each size, the frames at its ascending indices: (frames, height, width, 3) uint8.

        It is `cautious` on the second try, after a hang or a crash.
        """

    def samples(self, request: SoundRequest) -> np.ndarray:
        """(samples,) float32 mono. Only asked of a source whose `contents` have sound."""
        raise NotImplementedError

    def revision(self) -> int:
        """The first `Source.revision` that read this source as today's code does."""
        return 1
