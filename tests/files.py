"""Small real media files, whose picture and sound say what time it is."""

from fractions import Fraction

import av
import numpy as np

from dancerec import storage
from dancerec.corpus.clip import Clip
from dancerec.corpus.manifest import Manifest
from dancerec.media.source import SAMPLE_RATE, Source
from dancerec.pipeline import demo

SIZE = WIDTH, HEIGHT = 192, 108


def scene(seconds):
    """A bar that moves right at 30 px a second, over a scene with a red top left corner."""
    image = np.full((HEIGHT, WIDTH, 3), (60, 120, 90), np.uint8)
    image[:24, :40] = (220, 30, 30)
    left = round(30 * seconds) % (WIDTH - 16)
    image[40:90, left : left + 16] = 235
    return image


def sweep(times):
    """A tone that rises by 100 Hz a second, and starts again every 20 s."""
    times = times % 20
    return (0.5 * np.sin(2 * np.pi * (300 * times + 50 * times**2))).astype(np.float32)


def time_of(samples):
    """The moment of `sweep` at which these samples start."""
    pitch = np.abs(np.fft.rfft(samples * np.hanning(len(samples)), SAMPLE_RATE)).argmax()
    return (pitch - 300) / 100 - len(samples) / SAMPLE_RATE / 2


def write(
    path,
    *,
    seconds=4,
    rate=30,
    video="libx264",
    audio="aac",
    start=0,
    draw=scene,
    play=sweep,
    sample_rate=44100,
    layout="mono",
    pixels="yuv420p",
    adjust=lambda stream: None,
    options=None,
    muxer=None,
    dropped=(),
):
    """`start` is the first timestamp: below 0, an MP4 gets an edit list that hides that much."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options=muxer) as container:
        if video:
            pictures = container.add_stream(video, rate, options)
            pictures.height, pictures.width = draw(0).shape[:2]
            pictures.pix_fmt, pictures.bit_rate = pixels, 600_000
            adjust(pictures)
        if audio:
            sound = container.add_stream(audio, sample_rate, layout=layout)
        for number in range(round(seconds * rate) if video else 0):
            if number in dropped:
                continue
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(draw(number / rate)))
            frame.pts, frame.time_base = number + round(start * rate), 1 / Fraction(rate)
            container.mux(pictures.encode(frame))
        if video:
            container.mux(pictures.encode())
        for first in range(0, round(seconds * sample_rate) if audio else 0, sample_rate):
            times = np.arange(first, min(first + sample_rate, round(seconds * sample_rate)))
            samples = np.resize(play(times / sample_rate), (len(sound.layout.channels), len(times)))
            frame = av.AudioFrame.from_ndarray(samples, "fltp", layout)
            frame.sample_rate, frame.pts = sample_rate, first + round(start * sample_rate)
            container.mux(sound.encode(frame))
        if audio:
            container.mux(sound.encode())
    return path


def source(path, start=None, end=None):
    return Source(storage.stat(str(path)), start, end)


def manifest(sources):
    clips = [Clip(s.location, start=s.start_seconds, end=s.end_seconds, source=s) for s in sources]
    return Manifest.of(clips, "/")


def dances(folder, clips_per_class):
    """Two classes of drawn dancers that differ in both move and tune. Returns their locations."""
    locations = []
    for number in range(2 * clips_per_class):
        move, tune = [("wave", "waltz"), ("kick", "swing")][number % 2]
        locations.append(f"{folder}/{move}/{number:02d}.mp4")
        storage.write_bytes(locations[-1], demo.make_clip(move, tune, seed=number))
    return locations
