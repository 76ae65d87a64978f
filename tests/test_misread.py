"""Ordinary files and tables, made by other programs, that are easy to read wrongly."""

import numpy as np
import pytest

from dancerec.errors import ClipError
from dancerec.media.decoder import Decoder
from dancerec.media.source import SAMPLE_RATE, FrameRequest, SoundRequest
from tests import files
from tests.test_corpus import read


@pytest.fixture(scope="module")
def misread(data):
    return data / "misread"


@pytest.fixture(scope="module")
def decoder():
    return Decoder()


def numbers_in(decoder, path, indices):
    """What the eight bars along the top of these frames spell, lowest bit first."""
    source = files.source(path)
    contents = decoder.contents(source)
    assert (contents.width, contents.height) == (320, 180)
    assert contents.seconds == pytest.approx(6, abs=0.07)
    images = decoder.read(source, contents, {"": FrameRequest(np.array([indices]), 180)})[""]
    bars = images.chunk(0)[:, 3, 20::40].mean(axis=2) > 128
    bars = bars[:, ::-1] if "mirrored" in path.name else bars
    return (bars @ 2 ** np.arange(8)).tolist()


@pytest.mark.parametrize("pattern", ["01-*", "02-*", "04-*", "05-*", "06-*", "09-*"])
def test_each_frame_is_the_one_asked_for(pattern, misread, decoder):
    paths = list(misread.glob(pattern))
    assert paths
    for path in paths:
        for indices in ([30, 32, 33], [179], [26, 27], [95, 150], list(range(180))):
            assert numbers_in(decoder, path, indices) == indices, path


@pytest.mark.parametrize("name", ["03-h264-dropped.avi", "03-xvid-dropped.avi"])
def test_dropped_frames_leave_the_others_at_their_times(name, misread, decoder):
    seconds = decoder.contents(files.source(misread / name)).frame_seconds
    for indices in ([150], [6, 12, 36], [31], [91]):
        assert numbers_in(decoder, misread / name, indices) == [
            round(seconds[index] * 30) for index in indices
        ]


@pytest.mark.parametrize("name", ["07-out-of-phase.mp4", "08-first-track-silent.mxf"])
def test_the_music_is_heard(name, misread, data, decoder):
    def loudness(source):
        asked = {"": SoundRequest(0, 1.2)}
        samples = decoder.read(source, decoder.contents(source), asked)[""].samples
        return samples[: SAMPLE_RATE // 10 * 12].reshape(12, -1).std(axis=1)

    heard, clean = (
        loudness(files.source(p)) for p in (misread / name, data / "same-clip/clean.mp4")
    )
    assert heard.mean() > 0.5 * clean.mean()
    assert np.corrcoef(heard, clean)[0, 1] > 0.9


def test_the_good_video_is_used_once(misread):
    def paths(corpus, videos):
        return [clip.path for clip in read(misread / corpus, videos=str(misread / videos))]

    name = "AAAAAAAAAA1_000010_000020.mp4"
    [replaced] = paths("10-k400/annotations", "10-k400")
    assert replaced.endswith(f"replacement_for_corrupted_k400/{name}")
    assert paths("10-wav-beside", "10-wav-beside") == [f"{misread}/10-wav-beside/{name}"]
    assert len(paths("11-k600/annotations", "11-k600")) == 1


def test_unmerged_downloads_cameras_and_old_extensions(misread, decoder):
    pairs = [decoder.contents(clip.source) for clip in read(misread / "12-yt-dlp")]
    assert [one.has_audio and one.width > 0 for one in pairs] == [True] * 6
    assert len({clip.group for clip in read(misread / "13-aist")}) == 6
    old = [decoder.contents(clip.source) for clip in read(misread / "14-extensions")]
    assert [one.width for one in old] == [320] * 5


def test_tables(misread, decoder, caplog):
    tables = misread / "15-tables"
    for name in ("duration", "stop", "from-to"):
        assert [(clip.start, clip.end) for clip in read(tables / f"{name}.csv")] == [(12, 22)]
    [clip] = read(tables / "other-names.csv")
    assert (clip.path, clip.label, clip.group) == (f"{tables}/long.m4a", "waltz", "one")
    [clip] = read(tables / "milliseconds.csv")
    with pytest.raises(ClipError, match="line 2, column end"):
        decoder.contents(clip.source).stretch(clip.source)
    for name in ("shift-jis", "windows-1250"):
        caplog.clear()
        read(tables / f"{name}.csv")
        assert "was assumed" in caplog.text
        assert "CSV UTF-8" in caplog.text
