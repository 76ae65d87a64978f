"""Two kilobytes about a clip, by which its copies, its take, its scene and its song are found."""

import cv2
import numpy as np
import scipy
from scipy.fft import dct
from scipy.ndimage import uniform_filter1d

from dancerec.media import joints
from dancerec.media.decoder import Decoder
from dancerec.media.source import (
    SAMPLE_RATE,
    SILENCE,
    Contents,
    FrameRequest,
    Frames,
    Joints,
    JointsRequest,
    Request,
    Sound,
    SoundRequest,
    Source,
)

VERSION = 1
RATE, STEPS = 15, 240  # of `motion`, which covers the middle 16 s
# A field is zero where the clip lacks its picture, skeletons or sound. Those that are compared by
# distance are scaled so that unrelated clips of one class lie about 1 apart.
SIGNATURE = np.dtype(
    [
        ("look", "f2", 144),  # colours or postures, which a mirror leaves alone and a crop nearly
        ("setting", "f2", 76),  # black borders, and the sound of the room and the microphone
        ("motion", "i1", (2, STEPS)),  # how it changes from each moment to the next
        ("steps", "u2"),  # how much of `motion` is filled
        ("ends", "f2", (2, 96)),  # its first and last frames, small
        ("reach", "f2", 2),  # how far from each of those the frame beyond it could lie
        ("song", "f2", 320),  # key, tempo and timbre
    ]
)
_SIDE = 36  # pixels
_SONG_SECONDS = 30
_SONG_RATE = SAMPLE_RATE // 3  # low-bit-rate copies have nothing above half of it


def signature(decoder: Decoder, source: Source) -> dict[str, np.ndarray]:
    """Its `record` is a `SIGNATURE`, as bytes."""
    contents = decoder.contents(source)
    requests = _requests(contents, *contents.stretch(source))
    media, record = decoder.read(source, contents, requests), np.zeros((), SIGNATURE)
    if isinstance(heard := media.get("heard"), Sound) and np.abs(heard.samples).max() >= SILENCE:
        samples = np.pad(heard.samples, (0, max(SAMPLE_RATE - len(heard.samples), 0)))
        record["song"] = _song(scipy.signal.resample_poly(samples, 1, 3))
        record["setting"][28:] = _room_sound(samples)
    if isinstance(seen := media.get("seen"), Frames):
        _describe_picture(record, seen)
    else:
        record["setting"] = 0
    if isinstance(seen, Joints):
        _describe_skeletons(record, seen)
    return {"record": np.frombuffer(record.tobytes(), np.uint8)}


def _requests(contents: Contents, start: float, end: float) -> dict[str, Request]:
    requests: dict[str, Request] = {}
    if contents.has_audio:
        trim = max(end - start - _SONG_SECONDS, 0) / 2
        requests["heard"] = SoundRequest(start + trim, end - trim)
    if contents.has_joints:
        requests["seen"] = JointsRequest(start, end)
    elif contents.layers:
        requests["seen"] = FrameRequest(_frames(contents.frame_seconds, start, end)[None], _SIDE)
    return requests


def _frames(frame_seconds: np.ndarray, start: float, end: float) -> np.ndarray:
    """The first frame and one a little later, the same at the end, and then those of `motion`."""
    count = int(np.clip((end - start) * RATE, 2, STEPS + 1))
    middle = start + (max(int((end - start) * RATE) - count, 0) // 2 + np.arange(count)) / RATE
    end = min(end - 0.01, frame_seconds[-1])
    times = np.concatenate([[start, start + 0.1, end, end - 0.1], middle]).clip(start, end)
    return np.maximum(frame_seconds.searchsorted(times + 0.005, "right") - 1, 0)


def _describe_picture(record: np.ndarray, media: Frames) -> None:
    images = media.chunk(0)
    greys = images.mean(axis=3, dtype=np.float32) / 255
    ends = [cv2.resize(grey, (12, 8), interpolation=cv2.INTER_AREA) for grey in greys[:4]]
    _describe_motion(record, np.reshape(ends, (4, -1)), greys[4:], media.seconds[0, 4:])
    colours = cv2.cvtColor(np.vstack(list(images[4::4])), cv2.COLOR_RGB2HSV).reshape(-1, 3)
    bins = np.linspace(0, 180, 13), np.array([0, 30, 80, 150, 256]), np.array([0, 70, 160, 256])
    shares = np.histogramdd(colours, bins)[0].ravel() / len(colours)
    record["look"] = shares**0.25 / 2.8  # so that a little of a rare colour counts
    brightest = np.minimum(images.max(axis=(0, 3)) / np.float32(40), 1)
    rows, columns = (np.median(brightest, axis=axis)[None] for axis in (1, 0))
    profiles = (cv2.resize(one, (14, 1), interpolation=cv2.INTER_AREA) for one in (rows, columns))
    record["setting"][:28] = np.hstack(list(profiles))[0] / 3.5


def _describe_skeletons(record: np.ndarray, media: Joints) -> None:
    seconds = np.arange(len(media.points)) / media.rate
    frames = _frames(seconds, 0, len(seconds) / media.rate)
    with joints.allowing_missing():
        points = np.nanmean(media.points[frames], axis=1)
        heights = points[4:, :, 1] - joints.middle(points[4:], joints.HIPS)[:, 1:2]
        heights = np.nan_to_num(heights / np.nanmedian(joints.length(joints.spine(points))))
    ends = np.nan_to_num(points[:4]).reshape(4, -1).clip(-30_000, 30_000)
    ends = np.pad(ends, [(0, 0), (0, 96 - ends.shape[1])], "wrap")
    _describe_motion(record, ends, heights, seconds[frames[4:]])
    both_sides = (heights + heights[:, joints.MIRRORED])[:, 5::2].clip(-9, 9)
    record["look"][:30] = np.percentile(both_sides, [5, 25, 50, 75, 95], axis=0).ravel()


def _describe_motion(
    record: np.ndarray, ends: np.ndarray, frames: np.ndarray, seconds: np.ndarray
) -> None:
    record["ends"] = ends[::2]
    record["reach"] = np.linalg.norm(ends[::2] - ends[1::2], axis=1).clip(max=60_000)
    steps = np.diff(frames.reshape(len(frames), -1), axis=0)
    motion = np.stack([np.sqrt((steps**2).mean(axis=1)), steps.mean(axis=1)])
    # At 25 frames per second, the steps are of one frame, two and two.
    motion /= np.maximum(np.diff(seconds) * RATE, 0.5)
    motion -= uniform_filter1d(motion, RATE)
    if motion[0].std() > 1e-4:
        motion = np.tanh(motion / (2 * motion.std(axis=1, keepdims=True) + 1e-9))  # tames a cut
        record["motion"][:, : motion.shape[1]], record["steps"] = 127 * motion, motion.shape[1]


def _room_sound(samples: np.ndarray) -> np.ndarray:
    """The level in each band, in its quiet moments and in its loud ones."""
    power = scipy.signal.spectrogram(
        samples, window="hann", nperseg=512, noverlap=0, scaling="spectrum"
    )[2]
    edges = np.cumsum([1, 1, 1, 1, 1, 1, 1, 1, 2, 2, 3, 5, 7, 9, 11, 13, 15, *[25] * 7])
    levels = np.log10(np.add.reduceat(power, edges) + 1e-10)
    return (np.percentile(levels, [15, 85], axis=1).ravel() + 6) / 15


def _song(samples: np.ndarray) -> np.ndarray:
    samples = samples / max(samples.std(), SILENCE)
    (hertz, _, fine), (_, _, quick) = (
        scipy.signal.spectrogram(samples, _SONG_RATE, "hann", size, size - hop, scaling="spectrum")
        for size, hop in ((2048, 1024), (256, 73))
    )
    notes = np.log(np.interp(np.geomspace(110, 3400, 960), hertz, np.sqrt(fine).mean(1)) + 1e-5)
    key = (notes - uniform_filter1d(notes, 48)).reshape(-1, 6).mean(axis=1)
    bands = np.log(
        np.add.reduceat(quick[:118], np.unique(np.geomspace(2, 104, 29, dtype=int))) + 1e-5
    )
    cepstra = dct(bands, axis=0, norm="ortho")[1:17]
    onsets = np.maximum(bands[:, 3:] - bands[:, :-3], 0).mean(axis=0)
    onsets -= uniform_filter1d(onsets, 50)
    tempo = np.fft.irfft(np.abs(np.fft.rfft(onsets, 4096)) ** 2)[16:272].reshape(-1, 2).mean(axis=1)
    timbre = np.append(cepstra.mean(axis=1), cepstra.std(axis=1))
    return np.concatenate([joints.unit(key), 0.7 * joints.unit(tempo), timbre / 10]) / 1.6
