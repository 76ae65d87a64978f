"""A clip whose picture or skeletons are in one place and whose sound is in a file of its own."""

from dataclasses import replace

import numpy as np

from dancerec import storage
from dancerec.errors import ClipError, MissingFile
from dancerec.media.numbered import NumberedPictures
from dancerec.media.reader import BySize, MediaReader
from dancerec.media.recording import Recording
from dancerec.media.source import Joints, JointsRequest, SoundRequest


class Paired(MediaReader):
    def __init__(self, picture: MediaReader, sound: storage.File) -> None:
        self._picture = picture
        try:
            self._sound = Recording(sound)
        except MissingFile:
            raise ClipError(f"has its sound in {sound.location}, which does not exist") from None
        except ClipError as error:
            raise ClipError(f"has its sound in {sound.location}, which {error}") from None
        seen, heard = picture.contents, self._sound.contents
        # Published pictures have no rate of their own, so their sound may outlast them.
        outlasts = heard.seconds if isinstance(picture, NumberedPictures) else 0
        self.contents = replace(
            seen, seconds=max(seen.seconds, outlasts), has_audio=heard.has_audio
        )

    def frames(self, layer: str, wanted: BySize, *, cautious: bool) -> BySize:
        return self._picture.frames(layer, wanted, cautious=cautious)

    def joints(self, request: JointsRequest) -> Joints:
        return self._picture.joints(request)

    def samples(self, request: SoundRequest) -> np.ndarray:
        return self._sound.samples(request)

    def revision(self) -> int:
        return self._sound.revision()
