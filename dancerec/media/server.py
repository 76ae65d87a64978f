"""The decoder's process: answers `Decoder`'s calls until its pipe closes."""

import gc
import pickle
import signal
import socket
import sys
from collections.abc import Mapping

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

_FRAMES_AT_ONCE = 64


class Server:
    """Keeps the last file open, since the next clip is often another stretch of it."""

    def __init__(self, threads: int = 1) -> None:
        self._threads = threads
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
            if wanted:
                answers |= _read_frames(media, layer, wanted, cautious=cautious)
        return answers

    def _open(self, source: Source) -> Recording | NumberedPictures:
        identity = source.file, source.layers
        if self._opened is None or self._opened[0] != identity:
            self._opened = None
            if source.layers:
                self._opened = identity, NumberedPictures(source.layers, source.file)
            else:
                assert source.file
                self._opened = identity, Recording(source.file, self._threads)
        return self._opened[1]


def _read_frames(
    media: Recording | NumberedPictures,
    layer: str,
    requests: Mapping[str, FrameRequest],
    *,
    cautious: bool,
) -> dict[str, Frames]:
    contents, needed = media.contents, {}
    for side in {request.short_side for request in requests.values()}:
        alike = [r.indices.ravel() for r in requests.values() if r.short_side == side]
        needed[side] = np.unique(np.concatenate(alike))
    pools = {
        side: np.empty((len(indices), *contents.fit(side)[::-1], 3), np.uint8)
        for side, indices in needed.items()
    }
    everything = np.unique(np.concatenate(list(needed.values())))
    for block in np.array_split(everything, len(everything) // _FRAMES_AT_ONCE + 1):
        images = media.frames(layer, block, contents.fit(max(needed)), cautious=cautious)
        for side, indices in needed.items():
            _, places, chosen = np.intersect1d(indices, block, return_indices=True)
            for place, image in zip(places, chosen, strict=True):
                pools[side][place] = _shrink(images[image], *contents.fit(side))
    return {
        name: Frames(
            pools[side], needed[side].searchsorted(indices), contents.frame_seconds[indices]
        )
        for name, (indices, side, _) in requests.items()
    }


def _shrink(image: np.ndarray, width: int, height: int) -> np.ndarray:
    if 2 * width < image.shape[1] < 4 * width:  # averaging is far quicker by a whole factor
        image = cv2.resize(image, (2 * width, 2 * height))
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)


def serve(connection: socket.socket, threads: int) -> None:
    cv2.setNumThreads(1)
    server, pipe = Server(threads), connection.makefile("rwb")
    answer: object = "ready"
    gc.freeze()
    while True:
        pickle.dump(answer, pipe, protocol=5)
        pipe.flush()
        gc.collect()  # PyAV's cycles hold a finished file's bytes, frames and threads
        method, arguments, cautious, deadline_seconds = pickle.load(pipe)
        # If the parent is killed while a decoder hangs, the alarm still ends this process.
        signal.alarm(int(deadline_seconds) + 5)
        try:
            answer = getattr(server, method)(*arguments, cautious=cautious)
        except DancerecError as error:
            answer = ClipError(str(error))
        except Exception as error:  # whatever a file provokes stays that file's failure
            answer = ClipError(f"cannot be decoded ({type(error).__name__}: {error})")
        signal.alarm(0)


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])), int(sys.argv[2]))
