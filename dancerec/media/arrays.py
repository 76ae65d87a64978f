"""Frames and samples that are in memory already."""

import av
import numpy as np

from dancerec.media import sound
from dancerec.media.pictures import Converter, Orientation
from dancerec.media.reader import BySize, MediaReader, Size
from dancerec.media.source import Contents, InMemoryClip, SoundRequest, check_limits


class ArrayReader(MediaReader):
    def __init__(self, clip: InMemoryClip) -> None:
        self._frames = np.asarray(np.empty((0, 0, 0, 3)) if clip.frames is None else clip.frames)
        self._samples = np.atleast_2d([] if clip.samples is None else clip.samples)
        self._sample_rate, frame_rate = clip.sample_rate or 1, clip.frame_rate or 1
        count, height, width = self._frames.shape[:3]
        check_limits(width=width, height=height)
        self.contents = Contents(
            seconds=count / frame_rate or self._samples.shape[1] / self._sample_rate,
            has_audio=clip.samples is not None,
            digest="",
            width=width,
            height=height,
            frame_seconds=np.arange(count) / frame_rate,
            layers=("rgb",) * bool(count),
        )

    def frames(self, layer: str, wanted: BySize, *, cautious: bool) -> BySize:
        def scaled(size: Size, indices: np.ndarray) -> np.ndarray:
            convert = Converter(size, Orientation())  # as a file's frames are scaled
            images = map(np.ascontiguousarray, self._frames[indices])
            return np.stack([convert(av.VideoFrame.from_ndarray(image)) for image in images])

        return {size: scaled(size, indices) for size, indices in wanted.items()}

    def samples(self, request: SoundRequest) -> np.ndarray:
        import librosa

        from dancerec.utils.jit import compile_librosa

        compile_librosa()
        first, last = (round(seconds * self._sample_rate) for seconds in request[:2])
        own = np.nan_to_num(self._samples[:, first:last].astype(np.float32))
        mono = sound.mix(own) if len(own) == 2 else own[0]
        mono = librosa.util.fix_length(mono, size=max(last - first, 1))
        return librosa.resample(mono, orig_sr=self._sample_rate, target_sr=request.sample_rate)
