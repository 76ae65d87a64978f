"""A clip whose picture is in one place and whose sound is in a file of its own."""

from dataclasses import replace

import numpy as np

from dancerec import storage
from dancerec.errors import ClipError
from dancerec.media.numbered import NumberedPictures
from dancerec.media.recording import Recording


class Paired:
    def __init__(self, picture: Recording | NumberedPictures, sound: storage.File) -> None:
        self.frames = picture.frames
        try:
            self._sound = Recording(sound)
        except ClipError as error:
            raise ClipError(f"has its sound in {sound.location}, which {error}") from None
        seen, heard = picture.contents, self._sound.contents
        # Published pictures have no rate of their own, so their sound may outlast them.
        outlasts = heard.seconds if isinstance(picture, NumberedPictures) else 0
        self.contents = replace(
            seen, seconds=max(seen.seconds, outlasts), has_audio=heard.has_audio
        )

    def samples(self, start_seconds: float, end_seconds: float) -> np.ndarray:
        return self._sound.samples(start_seconds, end_seconds)

    def revision(self) -> int:
        return self._sound.revision()
