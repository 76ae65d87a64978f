import os
import signal
import socket
from fractions import Fraction

import av
import cv2
import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dancerec import storage
from dancerec.config.settings import ChunkSettings, Settings
from dancerec.errors import ClipError
from dancerec.features import make_features
from dancerec.features.base import choose_chunks
from dancerec.media import hdr, pictures, recording
from dancerec.media.decoder import Decoder
from dancerec.media.packets import TrackReader
from dancerec.media.server import Server
from dancerec.media.source import SAMPLE_RATE, FrameRequest, SoundRequest
from dancerec.media.tracks import scan
from tests import files


@pytest.fixture(scope="module")
def decoder():
    return Decoder()


def decode(decoder, source, side=files.HEIGHT):
    """A source's contents, and the frames and sound that the default features ask for."""
    contents = decoder.contents(source)
    features = make_features(["frames", "mel"], Settings().changed({"frames.size": side}))
    asked = {name: f.request(contents, *contents.stretch(source)) for name, f in features.items()}
    media = decoder.read(source, contents, {name: r for name, r in asked.items() if r})
    return contents, media.get("frames"), media.get("mel")


def assert_shows_scene(frames, hidden_seconds=0.0):
    for position, seconds in zip(frames.positions.flat, frames.seconds.flat, strict=True):
        difference = frames.pool[position].astype(int) - files.scene(seconds + hidden_seconds)
        assert np.abs(difference).mean() < 5
        bar = np.flatnonzero(frames.pool[position][65].min(axis=1) > 160).mean()
        assert bar == pytest.approx(round(30 * (seconds + hidden_seconds)) + 7.5, abs=0.8)


def assert_plays_sweep(sound, hidden_seconds=0.0):
    for first in (SAMPLE_RATE // 4, len(sound.samples) - SAMPLE_RATE // 2):
        heard = files.time_of(sound.samples[first : first + SAMPLE_RATE // 4])
        seconds = hidden_seconds + sound.start_seconds + first / SAMPLE_RATE
        assert heard == pytest.approx(seconds % 20, abs=0.07)


def squeezed(stream):
    stream.codec_context.sample_aspect_ratio = Fraction(2)


COPIES = {
    "clean.mp4": {},
    "60fps.mp4": {"rate": 60},
    "late.mp4": {"start": 8},
    "fragments.mp4": {"muxer": {"movflags": "frag_keyframe+empty_moov"}},
    "UPPER é 舞.MOV": {},
    "matroska.mkv": {},
    "broadcast.ts": {"options": {"g": "20"}},
    "old.avi": {"video": "mpeg4", "audio": "pcm_s16le"},
    "browser.webm": {
        "video": "libvpx", "audio": "libopus", "sample_rate": 48000, "muxer": {"live": "1"},
    },
    "ten-bit.mp4": {"pixels": "yuv420p10le"},
    "surround.mp4": {"layout": "5.1", "sample_rate": 48000},
    "anamorphic.mp4": {"draw": lambda t: cv2.resize(files.scene(t), (96, 108)), "adjust": squeezed},
    "portrait.mp4": {
        "draw": lambda t: np.rot90(files.scene(t)),
        "adjust": lambda stream: stream.set_display_rotation(-90),
    },
    "upside-down.mkv": {
        "draw": lambda t: np.rot90(files.scene(t), 2),
        "adjust": lambda stream: stream.set_display_rotation(180),
    },
}  # fmt: skip


@pytest.mark.parametrize("name", COPIES)
def test_every_way_of_saving_gives_the_same_clip(name, decoder, tmp_path):
    path = files.write(tmp_path / name, **COPIES[name])
    contents, frames, sound = decode(decoder, files.source(path))
    assert (contents.width, contents.height) == (files.WIDTH, files.HEIGHT)
    assert contents.seconds == pytest.approx(4, abs=0.04)
    expected = np.array([[2], [22], [42]]) / 15 + np.arange(15) / 15
    np.testing.assert_allclose(frames.seconds, expected, atol=0.002)
    assert_shows_scene(frames)
    assert_plays_sweep(sound)


def test_an_edit_list_is_obeyed(decoder, tmp_path):
    path = files.write(tmp_path / "cut.mp4", start=-1.1)
    contents, frames, sound = decode(decoder, files.source(path))
    assert contents.seconds == pytest.approx(2.9, abs=0.01)
    assert_shows_scene(frames, hidden_seconds=1.1)
    assert_plays_sweep(sound, hidden_seconds=1.1)


@pytest.mark.parametrize("name", ["clip.mp4", "clip.ts"])
def test_a_stretch_is_read_from_its_own_start(name, decoder, tmp_path):
    path = files.write(tmp_path / name, seconds=5, options={"g": "25"})
    _, frames, sound = decode(decoder, files.source(path, 2.5, 4.5))
    assert 2.5 <= frames.seconds.min() < frames.seconds.max() < 4.5
    assert len(sound.samples) == 2 * SAMPLE_RATE
    assert_shows_scene(frames)
    assert_plays_sweep(sound)
    with pytest.raises(ClipError, match="starts at 65 s, but the file lasts 5"):
        decode(decoder, files.source(path, 65))


def test_decord_reads_files_with_no_frames_to_skip(tmp_path, monkeypatch):
    monkeypatch.delattr(pictures, "PyavCursor")
    source = files.source(files.write(tmp_path / "clip.mp4", options={"bf": "0"}))
    request = FrameRequest(np.array([[3, 50, 100]]), files.HEIGHT)
    assert_shows_scene(Server().read(source, {"f": request}, cautious=False)["f"])


@pytest.fixture(scope="module", params=["clip.mp4", "clip.mkv"])
def with_spare_frames(request, tmp_path_factory):
    """A file, and all its frames as PyAV gives them when left to itself."""
    path = files.write(tmp_path_factory.mktemp("spare") / request.param, options={"g": "50"})
    with av.open(path) as container:
        frames = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    return storage.stat(str(path)), np.stack(frames)


@pytest.mark.parametrize("threads", [1, 3])
@given(reads=st.lists(st.sets(st.integers(0, 119), min_size=1, max_size=12), max_size=4))
def test_skipping_frames_changes_none_of_the_others(reads, threads, with_spare_frames):
    file, everything = with_spare_frames
    opened = recording.Recording(file, threads)
    for indices in map(np.array, map(sorted, reads)):
        for wanted in (indices, np.minimum(indices[-1] + np.arange(1, 3), 119)):
            [frames] = opened.frames("rgb", {files.SIZE: wanted}, cautious=False).values()
            np.testing.assert_array_equal(frames, everything[wanted])


def test_unwanted_frames_are_skipped(with_spare_frames):
    file, everything = with_spare_frames
    with av.open(file.location) as container:
        [track] = scan(container, container.streams.video)
    reader = TrackReader(lambda: av.open(file.location), track)
    decoded = sum(1 for _ in reader.decode_from(0, lambda seconds: True))
    assert decoded < 0.8 * len(everything)


@pytest.mark.parametrize(("matrix", "levels"), [("ITU709", "MPEG"), ("ITU709", "JPEG")])
def test_colours_follow_the_file_s_own_matrix_and_range(matrix, levels, decoder, tmp_path):
    red = np.full((360, 640, 3), (200, 50, 80), np.uint8)
    frame = av.VideoFrame.from_ndarray(red).reformat(
        format="yuv420p", dst_colorspace=matrix, dst_color_range=levels
    )
    with av.open(tmp_path / "red.mp4", "w") as container:
        stream = container.add_stream("libx264", 30, width=640, height=360)
        stream.codec_context.colorspace, stream.codec_context.color_range = 1, frame.color_range
        for frame.pts in range(20):
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    frames = decode(decoder, files.source(tmp_path / "red.mp4"))[1]
    assert np.abs(frames.pool.astype(int) - red[0, 0]).max() <= 4


def test_interlaced_video_has_no_combing(decoder, tmp_path):
    def woven(seconds):
        image = files.scene(seconds)
        image[1::2] = files.scene(seconds + 0.3)[1::2]
        return image

    path = files.write(tmp_path / "tape.mp4", draw=woven, options={"x264-params": "tff=1"})
    assert_shows_scene(decode(decoder, files.source(path))[1])


@pytest.mark.parametrize(("transfer", "grey", "white"), [(hdr.PQ, 97, 148), (hdr.HLG, 97, 191)])
def test_hdr_is_brought_to_ordinary_light(transfer, grey, white, decoder, tmp_path):
    """The signals are BT.2408's for a grey card (26 nits) and for white (203 nits)."""

    def tag(stream):
        stream.codec_context.color_trc, stream.codec_context.color_primaries = transfer, 9

    card = np.full((files.HEIGHT, files.WIDTH, 3), grey, np.uint8)
    card[:, files.WIDTH // 2 :] = white
    path = files.write(
        tmp_path / "hdr.mp4", seconds=1, draw=lambda t: card, pixels="yuv420p10le", adjust=tag
    )
    row = decode(decoder, files.source(path))[1].pool[0, 50].mean(axis=1)
    assert (row[20], row[-20]) == pytest.approx((108, 247), abs=5)


def test_a_clip_shorter_than_a_chunk_holds_its_last_frame(decoder, tmp_path):
    _, frames, _ = decode(decoder, files.source(files.write(tmp_path / "blink.mp4", seconds=0.1)))
    np.testing.assert_allclose(frames.seconds, [[0] + [2 / 30] * 14], atol=0.001)


def test_cover_art_is_not_video(decoder, tmp_path):
    song = files.write(tmp_path / "bare.mp3", video=None, audio="libmp3lame")
    with av.open(song) as bare, av.open(tmp_path / "song.mp3", "w") as covered:
        sound = covered.add_stream_from_template(bare.streams.audio[0])
        cover = covered.add_stream("mjpeg", width=192, height=108, pix_fmt="yuvj420p")
        covered.mux([*cover.encode(av.VideoFrame.from_ndarray(files.scene(0))), *cover.encode()])
        for packet in filter(lambda packet: packet.size, bare.demux()):
            packet.stream = sound
            covered.mux(packet)
    with av.open(tmp_path / "song.mp3") as written:
        assert len(written.streams.video) == 1
    contents, frames, sound = decode(decoder, files.source(tmp_path / "song.mp3"))
    assert (contents.width, frames) == (0, None)
    assert_plays_sweep(sound)
    (tmp_path / "half.mp3").write_bytes((tmp_path / "song.mp3").read_bytes()[:-10_000])
    with pytest.raises(ClipError, match="cut short"):
        decoder.contents(files.source(tmp_path / "half.mp3"))


def tracks(path, pictures=(), sounds=(), seconds=3):
    """A file of several tracks. A picture is (size, frames), and a sound a function of time."""
    with av.open(path, "w") as container:
        videos = [container.add_stream("mpeg4", 30, width=w, height=h) for (w, h), _ in pictures]
        audios = [container.add_stream("pcm_s16le", 48000, layout="mono") for _ in sounds]
        for stream, (size, frames) in zip(videos, pictures, strict=True):
            for number in range(frames):
                frame = av.VideoFrame.from_ndarray(cv2.resize(files.scene(number / 30), size))
                container.mux(stream.encode(frame))
            container.mux(stream.encode())
        for stream, play in zip(audios, sounds, strict=True):
            samples = play(np.arange(seconds * 48000) / 48000).astype("f4")
            frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
            frame.sample_rate, frame.pts = 48000, 0
            container.mux([*stream.encode(frame), *stream.encode()])
    return files.source(path)


@pytest.mark.parametrize("other", [((640, 360), 1), ((640, 360), 30), ((96, 54), 90)])
def test_the_performance_is_chosen_over_a_still_a_title_or_a_preview(other, decoder, tmp_path):
    source = tracks(tmp_path / "a.mkv", [other, (files.SIZE, 90)])
    contents, frames, _ = decode(decoder, source)
    assert (contents.width, len(contents.frame_seconds)) == (files.WIDTH, 90)
    assert_shows_scene(frames)


@pytest.mark.parametrize("level", [0, 0.002])
def test_the_music_is_chosen_over_silence_or_hum(level, decoder, tmp_path):
    sounds = [lambda t: level * np.sin(314 * t), files.sweep, lambda t: 0.9 * np.sin(9000 * t)]
    assert_plays_sweep(decode(decoder, tracks(tmp_path / "a.mkv", sounds=sounds))[2])


@pytest.mark.parametrize(
    "right",
    [lambda t: -1, lambda t: -0.8, lambda t: 0, lambda t: np.where(t < 2, 1, -1)],
    ids=["inverted", "nearly", "dead", "from halfway"],
)
def test_mixing_channels_never_cancels_the_music(right, decoder, tmp_path):
    def play(times):
        return np.stack([files.sweep(times), right(times) * files.sweep(times)], dtype="f4")

    path = files.write(tmp_path / "a.m4a", video=None, layout="stereo", play=play)
    sound = decode(decoder, files.source(path))[2]
    assert_plays_sweep(sound)
    assert min(part.std() for part in np.array_split(sound.samples, 8)) > 0.2


def test_a_features_pixels_are_the_same_whatever_else_is_asked_for(decoder, tmp_path):
    noise = np.random.default_rng(0).integers(0, 255, (480, 640, 3), "u1")
    settings = Settings().changed({"flow.size": 100, "pose.size": 400})
    features = make_features(["frames", "flow", "pose", "embedding", "trajectories"], settings)
    for number, options in enumerate([{"bf": "0"}, {}]):  # decord's, and PyAV's
        path = tmp_path / f"{number}.mp4"
        source = files.source(files.write(path, seconds=0.5, draw=lambda t: noise, options=options))
        contents = decoder.contents(source)
        asked = {name: one.request(contents, 0, 0.5) for name, one in features.items()}
        together = decoder.read(source, contents, asked)
        for name, request in asked.items():
            alone = decoder.read(source, contents, {name: request})[name]
            np.testing.assert_array_equal(alone.chunk(0), together[name].chunk(0))


def test_unlike_recordings_that_were_joined_are_not_read_by_half(decoder, tmp_path):
    halves = [
        files.write(tmp_path / f"{pid}.ts", muxer={"mpegts_start_pid": pid}).read_bytes()
        for pid in ("256", "600")
    ]
    (tmp_path / "joined.ts").write_bytes(b"".join(halves))
    with pytest.raises(ClipError, match=r"cannot be followed after 4\.0 s"):
        decoder.contents(files.source(tmp_path / "joined.ts"))


def test_chained_ogg_plays_both_parts(decoder, tmp_path):
    recipe = {"video": None, "audio": "libopus", "sample_rate": 48000, "seconds": 2}
    halves = [
        files.write(
            tmp_path / "a.opus", play=lambda t, n=n: files.sweep(t + n), **recipe
        ).read_bytes()
        for n in (0, 2)
    ]
    (tmp_path / "joined.opus").write_bytes(b"".join(halves))
    contents, _, sound = decode(decoder, files.source(tmp_path / "joined.opus"))
    assert contents.seconds == pytest.approx(4, abs=0.05)
    assert_plays_sweep(sound)


def test_of_two_hours_only_what_is_used_is_decoded(tmp_path):
    path = files.write(
        tmp_path / "show.mkv",
        seconds=7200,
        rate=Fraction(1, 2),
        audio="pcm_u8",
        sample_rate=8000,
        options={"preset": "ultrafast"},
    )
    decoder = Decoder()
    contents, frames, sound = decode(decoder, files.source(path))
    assert contents.seconds == pytest.approx(7200, abs=2)
    np.testing.assert_allclose(frames.seconds[:, 0], [1200, 3600, 6000], atol=4)
    assert len(sound.samples) == 30 * SAMPLE_RATE
    assert_plays_sweep(sound)


def test_a_large_object_is_read_in_place(s3, tmp_path, monkeypatch):
    storage.write_bytes(f"{s3}/long.mp4", files.write(tmp_path / "long.mp4").read_bytes())
    monkeypatch.setattr(storage, "SMALL_BYTES", 1000)
    monkeypatch.delattr(storage, "read_bytes")
    asked = {"f": FrameRequest(np.array([[3, 100]]), files.HEIGHT), "s": SoundRequest(1, 3)}
    media = Server().read(files.source(f"{s3}/long.mp4"), asked, cautious=False)
    assert_shows_scene(media["f"])
    assert_plays_sweep(media["s"])


TRUNCATED = {
    "index-first.mp4": {"muxer": {"movflags": "faststart"}},
    "index-last.mp4": {},
    "sound.wav": {"video": None, "audio": "pcm_s16le"},
    "sound.flac": {"video": None, "audio": "flac"},
    "sound.mp3": {"video": None, "audio": "libmp3lame"},
    **{name: COPIES[name] for name in ("fragments.mp4", "matroska.mkv", "old.avi", "browser.webm")},
    "broadcast.ts": {},
    "camcorder.m2ts": {"audio": "ac3"},
    "sound.opus": {"video": None, "audio": "libopus", "sample_rate": 48000},
    "windows.wmv": {"video": "wmv2", "audio": None},
}


@pytest.mark.parametrize("name", TRUNCATED)
def test_a_truncated_file_never_passes_as_whole(name, decoder, tmp_path):
    whole = files.write(tmp_path / name, **TRUNCATED[name]).read_bytes()
    assert decoder.contents(files.source(tmp_path / name)).seconds > 3.9

    @given(st.integers(len(whole) // 10, len(whole) * 97 // 100))
    def check(length):
        length += length % 4 == 0  # a transport stream cut between packets is a whole one
        path = tmp_path / f"{length}-{name}"
        path.write_bytes(whole[:length])
        with pytest.raises(ClipError, match=r"cut short.*again"):
            decoder.contents(files.source(path))

    check()


@pytest.mark.parametrize("name", ["index-last.mp4", "matroska.mkv", "broadcast.ts", "sound.mp3"])
def test_a_hole_in_the_middle_is_no_truncation(name, decoder, tmp_path):
    path = files.write(tmp_path / name, seconds=20, rate=5, options={"g": "5"}, **TRUNCATED[name])
    data = bytearray(path.read_bytes())
    first, length = len(data) * 45 // 100, len(data) // 30
    data[first : first + length] = bytes(length)
    (tmp_path / name).write_bytes(data)
    assert decoder.contents(files.source(path)).seconds > 19


@pytest.mark.parametrize(
    ("content", "reason"),
    [(b"", "is empty"), (b"<html>Gone</html>", "web page"), (b"\x01\x02" * 999, "known format")],
)
def test_a_broken_download_gets_a_reason(content, reason, decoder, tmp_path):
    (tmp_path / "clip.mp4").write_bytes(content)
    with pytest.raises(ClipError, match=reason):
        decoder.contents(files.source(tmp_path / "clip.mp4"))


@pytest.mark.parametrize(
    "playlist",
    [
        "ffconcat version 1.0\nfile secret.ts\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:4\n#EXTINF:4,\n{folder}/secret.ts\n#EXT-X-ENDLIST\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:4\n#EXTINF:4,\n{url}/secret.ts\n#EXT-X-ENDLIST\n",
    ],
)
@pytest.mark.parametrize("name", ["clip.mp4", "clip.m3u8"])
def test_a_playlist_opens_nothing(playlist, name, decoder, tmp_path):
    files.write(tmp_path / "secret.ts", seconds=1)
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}"
        (tmp_path / name).write_text(playlist.format(folder=tmp_path, url=url))
        with pytest.raises(ClipError, match="is a playlist"):
            decoder.contents(files.source(tmp_path / name))
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_limits_are_refused(decoder, tmp_path):
    wide = files.write(
        tmp_path / "wide.mp4", seconds=0.1, draw=lambda t: np.zeros((16, 8400, 3), "u1")
    )
    with pytest.raises(ClipError, match="8400x16, over the limit of 8192"):
        decoder.contents(files.source(wide))
    long = files.write(tmp_path / "long.mkv", seconds=30 * 3600, rate=Fraction(1, 1800), audio=None)
    with pytest.raises(ClipError, match="30 hours, over the limit of 24"):
        decoder.contents(files.source(long))


def test_a_hang_costs_one_clip(tmp_path):
    os.mkfifo(tmp_path / "stuck.mp4")  # reading it never returns
    stuck = files.Source(storage.File(str(tmp_path / "stuck.mp4"), 1, "1"))
    decoder = Decoder(timeout_seconds=1)
    with pytest.raises(ClipError, match="hung the decoder"):
        decoder.contents(stuck)
    assert decoder.contents(files.source(files.write(tmp_path / "fine.mp4"))).has_audio


def test_a_decoder_that_is_killed_costs_no_clip(tmp_path):
    source = files.source(files.write(tmp_path / "clip.mp4"))
    others, decoder = set(psutil.Process().children()), Decoder()
    decoder.contents(source)
    [child] = set(psutil.Process().children()) - others
    child.send_signal(signal.SIGSEGV)
    assert decoder.contents(source).has_audio


def test_the_deadline_grows_with_the_file(decoder):
    small, large = (files.Source(storage.File("f", size, "1")) for size in (10**6, 5 * 10**9))
    assert decoder.deadline_seconds(large) > 20 * decoder.deadline_seconds(small)


@given(
    frames=st.integers(1, 2000),
    rate=st.sampled_from([5, 23.976, 25, 30, 60]),
    sampling=st.sampled_from([15, None]),
    count=st.integers(1, 8),
    start=st.floats(0, 0.9),
)
def test_chunks_are_ordered_and_inside_the_stretch(frames, rate, sampling, count, start):
    times, settings = np.arange(frames) / rate, ChunkSettings(count=count, rate=sampling)
    start, end = start * frames / rate, frames / rate
    chunks = choose_chunks(times, start, end, settings)
    assert 1 <= len(chunks) <= count
    assert (np.diff(chunks[:, :15].ravel()) >= 0).all()
    assert start - 1 / rate - 0.001 <= times[chunks.min()] <= times[chunks.max()] < end
    if end - start > count * 15 / (sampling or rate) + 0.1:
        assert len(chunks) == count
        if sampling is None:
            assert (np.diff(chunks[:, :15]) == 1).all()


def test_real_copies_of_one_clip_agree(data, decoder):
    broken = {
        "empty.mp4": "is empty",
        "error-page.mp4": "web page",
        "half-downloaded.mp4": "cut short, after 2.9 s of 6.0 s",
        "no-index.mp4": "no MP4 index",
    }
    clean = files.source(data / "same-clip/clean.mp4")
    contents = decoder.contents(clean)
    everything = {"f": FrameRequest(np.arange(180)[None], 160), "s": SoundRequest(0, 6)}
    reference = decoder.read(clean, contents, everything)
    clean_moments = decode(decoder, clean)[1].seconds
    for path in sorted((data / "same-clip").iterdir()):
        if path.name in broken:
            with pytest.raises(ClipError, match=broken[path.name]):
                decode(decoder, files.source(path))
            continue
        contents, frames, sound = decode(decoder, files.source(path), side=160)
        hidden = 1.1 if path.name.startswith("cut") else 0
        assert contents.seconds == pytest.approx(6 - hidden, abs=0.01), path
        assert (frames is None) == (path.name == "sound-only.m4a")
        assert (sound is None) == (path.name == "no-sound.mp4")
        if frames:
            assert (contents.width, contents.height) == (480, 270), path
            assert hidden or np.allclose(frames.seconds, clean_moments, atol=0.002), path
            same = reference["f"].pool[np.round((frames.seconds + hidden) * 30).astype(int)]
            errors = np.abs(frames.pool[frames.positions].astype(int) - same)
            assert errors.mean(axis=(2, 3, 4)).max() < 2.5, path
        if sound:
            piece = sound.samples[SAMPLE_RATE : 3 * SAMPLE_RATE]
            slack = SAMPLE_RATE // 20  # some containers do not record the encoder's delay
            around = reference["s"].samples[round((1 + hidden) * SAMPLE_RATE) - slack :]
            around = around[: len(piece) + 2 * slack]
            match = np.correlate(around, piece).max() / np.linalg.norm(piece)
            assert match > 0.95 * np.linalg.norm(around[slack:-slack]), path


def test_every_awkward_file_is_read(data, decoder):
    displayed = {"video_90.mov": (320, 568), "sar_2x1.mp4": (1280, 360)}
    paths = sorted((data / "awkward").iterdir())
    assert len(paths) > 10
    for path in paths:
        contents, frames, sound = decode(decoder, files.source(path))
        assert frames or sound, path
        assert frames is None or frames.pool.std(axis=(1, 2, 3)).min() > 1, path
        size = contents.width, contents.height
        assert size == displayed.get(path.name, size)
