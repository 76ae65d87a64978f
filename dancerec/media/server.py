"""The decoder's process: answers `Decoder`'s calls until its pipe closes."""

import signal
import sys
from collections.abc import Mapping
from multiprocessing.connection import Connection

import cv2
import numpy as np

from dancerec.errors import ClipError, DancerecError
from dancerec.media.numbered import NumberedPictures
from dancerec.media.recording import Recording
from dancerec.media.source import (
    Contents,
    FrameRequest,
    Frames,
    Media,
    Request,
    Sound,
    SoundRequest,
    Source,
)


class Server:
    """Keeps the last file open, since the next clip is often another stretch of it."""

    def __init__(self) -> None:
        self._opened: tuple[object, Recording | NumberedPictures] | None = None

    def contents(self, source: Source, *, cautious: bool) -> Contents:
        return self._open(source).contents

    def read(
        self, source: Source, requests: Mapping[str, Request], *, cautious: bool
    ) -> dict[str, Media]:
        """Serves all requests with one pass over the frames, at the largest size asked for."""
        media = self._open(source)
        answers: dict[str, Media] = {
            name: Sound(media.samples(*request), request.start_seconds)
            for name, request in requests.items()
            if isinstance(request, SoundRequest)
        }
        for layer in media.contents.layers:
            wanted = {
                name: request
                for name, request in requests.items()
                if isinstance(request, FrameRequest) and request.layer == layer
            }
            if not wanted:
                continue
            indices = np.unique(np.concatenate([r.indices.ravel() for r in wanted.values()]))
            largest, *smaller = sorted({r.short_side for r in wanted.values()}, reverse=True)
            decoded = media.frames(layer, indices, media.contents.fit(largest), cautious=cautious)
            pools = {largest: decoded}
            pools |= {side: _shrink(decoded, media.contents.fit(side)) for side in smaller}
            for name, request in wanted.items():
                answers[name] = Frames(
                    pools[request.short_side],
                    indices.searchsorted(request.indices),
                    media.contents.frame_seconds[request.indices],
                )
        return answers

    def _open(self, source: Source) -> Recording | NumberedPictures:
        identity = source.file, source.layers
        if self._opened is None or self._opened[0] != identity:
            self._opened = None
            if source.layers:
                self._opened = identity, NumberedPictures(source.layers, source.file)
            else:
                assert source.file
                self._opened = identity, Recording(source.file)
        return self._opened[1]


def _shrink(images: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    return np.stack([cv2.resize(image, size, interpolation=cv2.INTER_AREA) for image in images])


def serve(pipe: Connection) -> None:
    cv2.setNumThreads(1)
    server = Server()
    pipe.send("ready")
    while True:
        method, arguments, cautious, deadline_seconds = pipe.recv()
        # If the parent is killed while a decoder hangs, the alarm still ends this process.
        signal.alarm(int(deadline_seconds) + 5)
        try:
            answer = getattr(server, method)(*arguments, cautious=cautious)
        except DancerecError as error:
            answer = ClipError(str(error))
        except Exception as error:  # whatever a file provokes stays that file's failure
            answer = ClipError(f"cannot be decoded ({type(error).__name__}: {error})")
        signal.alarm(0)
        pipe.send(answer)


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])))
