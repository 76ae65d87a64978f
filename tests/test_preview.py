import cv2
import numpy as np
import pytest

from dancerec import api
from dancerec.config.job_files import load_settings
from dancerec.errors import ClipError, DancerecError
from dancerec.evaluation.preview import render
from dancerec.media.decoder import Decoder
from dancerec.pipeline import demo
from tests import files
from tests.commands import dancerec

SMALL = load_settings(preset="small")


def test_a_picture_has_frames_flow_and_skeletons_above_the_beats(tmp_path):
    (tmp_path / "clip.mp4").write_bytes(demo.make_clip("kick", "march", seed=1))
    data = render(f"{tmp_path}/clip.mp4", None, SMALL, ".png")
    image = cv2.imdecode(np.frombuffer(data, "u1"), cv2.IMREAD_COLOR_RGB).astype(int)
    frame, flow, pose = np.split(image[26:326], 3, axis=1)
    assert 0.5 < np.mean(flow.min(axis=2) > 230) < 0.99  # white, but for the dancer
    assert np.mean((pose - frame // 3).max(axis=2) > 60) > 0.005
    ticks = (image[360] == (80, 230, 255)).all(axis=1)
    assert 4 <= np.sum(np.diff(ticks * 1) > 0) <= 8


def test_a_video_plays_the_stretch_that_was_asked_for(tmp_path):
    clip = files.write(tmp_path / "clip.mp4", seconds=3, audio=None)
    (tmp_path / "preview.mp4").write_bytes(render(str(clip), 2, SMALL, ".mp4"))
    contents = Decoder().contents(files.source(tmp_path / "preview.mp4"))
    assert (contents.width, len(contents.frame_seconds)) == (1200, 15)
    with pytest.raises(ClipError, match="only sound"):
        render(str(files.write(tmp_path / "song.m4a", video=None)), None, SMALL, ".mp4")


@pytest.mark.parametrize("name", ["a.png", "a.mp4"])
def test_only_its_own_unchanged_preview_is_replaced(name, tmp_path):
    clip, out = files.write(tmp_path / "clip.mp4", seconds=0.2), tmp_path / name
    for _ in range(2):
        api.preview(clip, out=out, preset="small")
    opened = (
        cv2.imread(out) is not None if name == "a.png" else Decoder().contents(files.source(out))
    )
    assert opened
    out.write_bytes(theirs := out.read_bytes()[1:])
    with pytest.raises(DancerecError, match="--overwrite"):
        api.preview(clip, out=out, preset="small")
    assert out.read_bytes() == theirs


def test_the_video_itself_is_never_overwritten(tmp_path):
    clip = files.write(tmp_path / "clip.mp4", seconds=0.2)
    (tmp_path / "link.mp4").symlink_to(clip)
    done = dancerec("preview", tmp_path / "link.mp4", "--out", clip, status=2)
    assert "is the video itself" in done.stderr
