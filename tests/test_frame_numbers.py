"""Containers by codecs by GOP structures by seek patterns, against FFmpeg's sequential decode.

Each picture spells its own number in eight bars, so a frame from the wrong moment shows.
"""

from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import av
import numpy as np
import pytest

from dancerec import storage
from dancerec.media import pictures
from dancerec.media.recording import Recording
from dancerec.media.source import SoundRequest
from tests import files

SIZE, FRAMES, RATE = (128, 96), 100, 25
NOISE = np.random.default_rng(0).integers(0, 255, (12, 64, 3), "u1").repeat(4, 0).repeat(4, 1)


def numbered(seconds):
    number = round(seconds * RATE)
    bars = np.repeat(number >> np.arange(8) & 1, SIZE[0] // 8) * 255
    image = np.empty((*SIZE[::-1], 3), np.uint8)
    image[:48], image[48:] = bars[:, None], NOISE[:, number % 128 :][:, : SIZE[0]]
    return image


def number_of(image):
    bars = image[8:40].reshape(32, 8, -1).mean(axis=(0, 2)) > 128
    return int(bars @ 2 ** np.arange(8))


def x26(kind, parameters):
    quiet = "scenecut=0:" + "log-level=none:pools=none:" * (kind == 5)
    return f"libx26{kind}", {"preset": "veryfast", f"x26{kind}-params": quiet + parameters}


MPEG4_HOMES, TS = ("mp4", "mkv", "avi"), ("ts", "m2ts")
H264_HOMES = (*MPEG4_HOMES, *TS, "mov", "flv", "mpg", "asf")
ENCODINGS = {
    "h264 one keyframe": (x26(4, "keyint=999"), MPEG4_HOMES),
    "h264 no B": (x26(4, "keyint=15:bframes=0"), H264_HOMES),
    "h264 closed": (x26(4, "keyint=15:bframes=3:b-adapt=0"), H264_HOMES),
    "h264 open": (x26(4, "keyint=15:bframes=3:b-adapt=0:open-gop=1"), H264_HOMES),
    "h264 refresh": (x26(4, "keyint=15:bframes=0:intra-refresh=1"), ("mp4", "mkv", "ts")),
    "h264 intra": (x26(4, "keyint=1"), MPEG4_HOMES),
    "hevc no B": (x26(5, "keyint=15:bframes=0"), ("mp4", "mkv", "ts")),
    "hevc closed": (x26(5, "keyint=15:open-gop=0"), ("mp4", "mkv", "ts")),
    "hevc open": (x26(5, "keyint=15:bframes=4:b-adapt=0"), ("mp4", "mov", "mkv", "ts", "mpg")),
    "mpeg4 no B": (("mpeg4", {"g": "15"}), (*MPEG4_HOMES, "3gp", "asf")),
    "mpeg4 open": (("mpeg4", {"g": "15", "bf": "2"}), (*MPEG4_HOMES, "ts")),
    "mpeg2 no B": (("mpeg2video", {"g": "15"}), ("mpg", "ts", "avi")),
    "mpeg2 open": (("mpeg2video", {"g": "15", "bf": "2"}), ("mpg", "vob", "ts", "mxf", "mkv")),
    "mpeg1 open": (("mpeg1video", {"g": "15", "bf": "2"}), ("mpg",)),
    "vp8": (("libvpx", {"g": "15", "cpu-used": "8"}), ("webm",)),
    "vp9": (("libvpx-vp9", {"g": "30", "cpu-used": "8"}), ("webm", "mp4")),
    "av1": (("libsvtav1", {"g": "30", "preset": "12"}), ("mp4", "mkv")),
    "wmv": (("wmv2", {"g": "15"}), ("wmv", "avi")),
    "realvideo": (("rv20", {"g": "15"}), ("rm",)),
    "sorenson": (("flv", {"g": "15"}), ("flv",)),
}
CASES = [(name, suffix) for name, (_, homes) in ENCODINGS.items() for suffix in homes]
DECORDS = {
    *[("h264 no B", suffix) for suffix in ("mp4", "mov")],
    *[("mpeg4 no B", suffix) for suffix in ("mp4", "3gp")],
    ("h264 intra", "mp4"),
}
SEEKS = {
    "all": [range(FRAMES)],
    "chunks": [[*range(10, 25, 2), *range(44, 62, 2), *range(88, FRAMES)]],
    "backwards": [[n] for n in range(FRAMES - 1, -1, -7)],
    "around keyframes": [[n] for key in (75, 15, 60, 30) for n in (key, key - 1, key - 3, key + 1)],
    "far apart": [[3, 58, 99], [0, 73]],
}


def encode(path, name, **options):
    (codec, parameters), _ = ENCODINGS[name]
    recipe = {"seconds": FRAMES / RATE, "rate": RATE, "draw": numbered, "audio": None}
    # As root, SVT-AV1 gives its caller's thread real-time priority, which would starve all others.
    with ThreadPoolExecutor() as thread:
        job = thread.submit(
            files.write, path, video=codec, options=dict(parameters), **recipe | options
        )
    return job.result()


def sequential(path):
    with av.open(path) as container:
        return np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])


def assert_reads_as_ffmpeg_does(path, numbers):
    """Returns the kinds of cursor that were chosen."""
    expected, cursors = sequential(path), set()
    assert list(map(number_of, expected)) == list(numbers)
    for threads, cautious in ((1, False), (3, False), (1, True)):
        for pattern, reads in SEEKS.items():
            recording = Recording(storage.stat(str(path)), threads)
            seconds = recording.contents.frame_seconds
            np.testing.assert_allclose(seconds, np.divide(numbers, RATE), atol=0.002)
            for indices in (np.minimum(read, len(numbers) - 1) for read in reads):
                images = recording.frames("rgb", {SIZE: indices}, cautious=cautious)[SIZE]
                assert list(map(number_of, images)) == [numbers[n] for n in indices], pattern
                errors = np.abs(images.astype(int) - expected[indices]).mean(axis=(1, 2, 3))
                assert errors.max() < 3, pattern
                cursors.add(type(recording._cursor))
    assert recording.contents.seconds == pytest.approx((numbers[-1] + 1) / RATE, abs=0.01)
    return cursors


@pytest.mark.parametrize(("name", "suffix"), CASES)
def test_every_decoder_gives_the_frame_that_was_asked_for(name, suffix, tmp_path):
    cursors = assert_reads_as_ffmpeg_does(encode(tmp_path / f"a.{suffix}", name), range(FRAMES))
    assert (pictures.DecordCursor in cursors) == ((name, suffix) in DECORDS)


@pytest.mark.parametrize("name", ["h264 no B", "h264 closed", "mpeg4 no B", "mpeg4 open"])
@pytest.mark.parametrize("suffix", MPEG4_HOMES)
def test_dropped_frames_move_none_of_the_others(name, suffix, tmp_path):
    dropped = (20, 21, 47, 70)
    path = encode(tmp_path / f"a.{suffix}", name, dropped=dropped)
    assert_reads_as_ffmpeg_does(path, [n for n in range(FRAMES) if n not in dropped])


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_an_avi_that_was_copied_into_another_container(suffix, tmp_path):
    avi, copy = encode(tmp_path / "a.avi", "h264 closed"), tmp_path / f"copy.{suffix}"
    with av.open(avi) as source, av.open(copy, "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        for packet in filter(lambda packet: packet.size, source.demux()):
            packet.pts, packet.stream = packet.dts, stream
            target.mux(packet)
    assert_reads_as_ffmpeg_does(copy, range(FRAMES))


@pytest.mark.parametrize("clocks", [(0, 0), (500, 3), (0, 600), (0, 90_000), (95_442, 95_444)])
@pytest.mark.parametrize(
    ("name", "suffix"),
    [("h264 closed", "ts"), ("h264 no B", "m2ts"), ("mpeg2 open", "ts"), ("mpeg2 open", "mpg")],
)
def test_joined_recordings_play_one_after_the_other(name, suffix, clocks, tmp_path):
    """The second clock restarts, goes back, jumps, or runs on past the 33 bits that it has."""
    halves = [
        encode(
            tmp_path / f"{half}.{suffix}",
            name,
            seconds=2,
            start=clock,
            draw=lambda t, half=half: numbered(t + 2 * half),
            play=lambda t, half=half: files.sweep(t + 2 * half),
            audio="ac3",
        ).read_bytes()
        for half, clock in enumerate(clocks)
    ]
    (path := tmp_path / f"joined.{suffix}").write_bytes(b"".join(halves))
    assert_reads_as_ffmpeg_does(path, range(FRAMES))
    recording = Recording(storage.stat(str(path)))
    for start in (3, 0.5, 2.2):
        assert files.time_of(recording.samples(SoundRequest(start, start + 0.5))) == pytest.approx(
            start, abs=0.1
        )


@pytest.mark.parametrize("name", ["h264 no B", "h264 closed"])
@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_every_orientation_comes_out_as_displayed(name, degrees, mirrored, tmp_path):
    def stored(seconds):
        return np.rot90(numbered(seconds)[:, :: -1 if mirrored else 1], -degrees // 90)

    def tag(stream):
        stream.set_display_rotation(degrees, hflip=mirrored)

    path = encode(tmp_path / "phone.mp4", name, seconds=Fraction(1, 2), draw=stored, adjust=tag)
    recording = Recording(storage.stat(str(path)))
    assert (recording.contents.width, recording.contents.height) == SIZE
    [image] = recording.frames("rgb", {SIZE: np.array([11])}, cautious=False)[SIZE]
    assert np.abs(image.astype(int) - numbered(11 / RATE)).mean() < 12
    assert number_of(image) == 11
