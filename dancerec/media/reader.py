"""What every kind of input offers. `server.open_source` chooses the reader for a source."""

from collections.abc import Mapping

import numpy as np

from dancerec.media.source import Contents, Joints, JointsRequest, SoundRequest

Size = tuple[int, int]  # width and height
BySize = Mapping[Size, np.ndarray]


class MediaReader:
    """It is only asked for what its `contents` have."""

    contents: Contents

    def frames(self, layer: str, wanted: BySize, *, cautious: bool) -> BySize:
        """For each size, the frames at its ascending indices: (frames, height, width, 3) uint8.

        It is `cautious` on the second try, after a hang or a crash.
        """
        raise NotImplementedError

    def joints(self, request: JointsRequest) -> Joints:
        raise NotImplementedError

    def samples(self, request: SoundRequest) -> np.ndarray:
        """(samples,) float32 mono."""
        raise NotImplementedError

    def revision(self) -> int:
        """The first `Source.revision` that read this source as today's code does."""
        return 1
