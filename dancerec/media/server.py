"""The decoder's process: answers `Decoder`'s calls until its pipe closes."""

import gc
import pickle
import signal
import socket
import sys
from collections.abc import Iterable, Mapping
from typing import TypeVar

import cv2
import numpy as np

from dancerec.errors import ClipError, DancerecError, StorageOutage
from dancerec.media.arrays import ArrayReader
from dancerec.media.numbered import NumberedPictures
from dancerec.media.paired import Paired
from dancerec.media.reader import MediaReader
from dancerec.media.recording import Recording
from dancerec.media.skeletons import Skeletons, is_skeleton
from dancerec.media.source import (
    Contents,
    FrameRequest,
    Frames,
    JointsRequest,
    Media,
    Request,
    Sound,
    SoundRequest,
    Source,
)

_FRAMES_AT_ONCE = 64

T = TypeVar("T")


class Server:
    """Keeps the last file open, since the next clip is often another stretch of it."""

    def __init__(self, threads: int = 1) -> None:
        self._threads = threads
        self._opened: tuple[object, MediaReader] | None = None

    def contents(self, source: Source, *, cautious: bool) -> Contents:
        return self._open(source).contents

    def revision(self, source: Source, *, cautious: bool) -> int:
        return self._open(source).revision()

    def read(
        self, source: Source, requests: Mapping[str, Request], *, cautious: bool
    ) -> dict[str, Media]:
        """Serves all requests with one pass over the frames."""
        media = self._open(source)
        answers: dict[str, Media] = {
            name: Sound(media.samples(request), request.start_seconds)
            for name, request in requests.items()
            if isinstance(request, SoundRequest)
        }
        for name, request in requests.items():
            if isinstance(request, JointsRequest):
                answers[name] = media.joints(request)
        for layer in media.contents.layers:
            wanted = {
                name: request
                for name, request in requests.items()
                if isinstance(request, FrameRequest) and request.layer == layer
            }
            if wanted:
                answers |= _read_frames(media, layer, wanted, cautious=cautious)
        return answers

    def _open(self, source: Source) -> MediaReader:
        identity = source.whole
        if self._opened is None or self._opened[0] != identity:
            self._opened = None  # frees the last file's bytes first
            self._opened = identity, open_source(source, self._threads)
        return self._opened[1]


def open_source(source: Source, threads: int) -> MediaReader:
    if source.arrays:
        return ArrayReader(source.arrays)
    if source.layers:
        pictures = NumberedPictures(source.layers)
        return Paired(pictures, source.file) if source.file else pictures
    assert source.file
    if is_skeleton(source.file):
        return Paired(Skeletons(source), source.sound) if source.sound else Skeletons(source)
    recording = Recording(source.file, threads)
    if source.sound and (source.prefers_sound or recording.is_mute()):
        return Paired(recording, source.sound)
    return recording


def _read_frames(
    media: MediaReader, layer: str, requests: Mapping[str, FrameRequest], *, cautious: bool
) -> dict[str, Frames]:
    fit = media.contents.fit
    # A request's size, and the size that its frames are first scaled to.
    routes = {
        name: (fit(one.short_side), fit(max(one.short_side, one.via_side)))
        for name, one in requests.items()
    }
    needed = _union((routes[name], one.indices) for name, one in requests.items())
    pools = {route: np.empty((len(n), *route[0][::-1], 3), np.uint8) for route, n in needed.items()}
    everything = np.unique(np.concatenate(list(needed.values())))
    for block in np.array_split(everything, len(everything) // _FRAMES_AT_ONCE + 1):
        due = {route: np.intersect1d(indices, block) for route, indices in needed.items()}
        wanted = _union((via, indices) for (_, via), indices in due.items() if len(indices))
        images = media.frames(layer, wanted, cautious=cautious)
        for (size, via), indices in due.items():
            for index, place in zip(indices, needed[size, via].searchsorted(indices), strict=True):
                image = images[via][wanted[via].searchsorted(index)]
                pools[size, via][place] = image if size == via else _shrink(image, *size)
    return {
        name: Frames(
            pools[routes[name]],
            needed[routes[name]].searchsorted(one.indices),
            media.contents.frame_seconds[one.indices],
        )
        for name, one in requests.items()
    }


def _union(pairs: Iterable[tuple[T, np.ndarray]]) -> dict[T, np.ndarray]:
    """The distinct indices under each key, ascending."""
    merged: dict[T, np.ndarray] = {}
    for key, indices in pairs:
        merged[key] = np.union1d(merged.get(key, indices), indices)
    return merged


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
        except StorageOutage as error:
            answer = error
        except DancerecError as error:
            answer = ClipError(str(error))
        except Exception as error:  # whatever a file provokes stays that file's failure
            answer = ClipError(f"cannot be decoded ({type(error).__name__}: {error})")
        signal.alarm(0)


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])), int(sys.argv[2]))
