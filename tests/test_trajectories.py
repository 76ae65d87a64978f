import cv2
import numpy as np
import pytest

from dancerec.features.trajectories import descriptors
from dancerec.features.trajectories.tracking import Tracker
from dancerec.media.decoder import Decoder
from dancerec.media.source import FrameRequest
from tests import files
from tests.test_features import extract

SCENE = cv2.resize(np.random.default_rng(0).integers(0, 255, (40, 80), "u1"), (480, 240))

WIDTHS = {"shape": 30, "hog": 96, "hof": 108, "mbhx": 96, "mbhy": 96}


def track(frames):
    """A row a trajectory: last frame, mean x, mean y, scale, then the 426 descriptor values."""
    tracker, rows = Tracker(frames[0]), []
    for number, frame in enumerate(frames[1:], 1):
        ended = tracker.step(frame)
        rows.append(np.column_stack([np.full(len(ended.places), number), *ended]))
    return np.concatenate(rows)


def test_the_original_programs_tracks_are_found(data):
    source, decoder = files.source(data / "trajectories/person01_boxing_d1_uncomp.avi"), Decoder()
    contents = decoder.contents(source)
    request = FrameRequest(np.arange(len(contents.frame_seconds))[None], 120)
    images = decoder.read(source, contents, {"all": request})["all"].chunk(0)
    ours = track([cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in images])
    theirs = np.loadtxt(data / "trajectories/person01_boxing_d1.gz")

    apart = np.linalg.norm(theirs[:, None, 1:3] - ours[:, 1:3], axis=2)
    alike = (theirs[:, None, 0] == ours[:, 0]) & (abs(theirs[:, None, 6] - ours[:, 3]) < 0.01)
    pairs = {}
    for a, b in sorted(np.argwhere(alike & (apart < 1)).tolist(), key=lambda ab: apart[*ab]):
        if a not in pairs and b not in pairs.values():
            pairs[a] = b
    assert len(theirs) == 2001
    assert len(pairs) >= 0.98 * len(theirs)
    assert len(ours) == pytest.approx(len(theirs), rel=0.04)
    edges = np.cumsum(list(WIDTHS.values()))[:-1]
    wanted = np.split(theirs[list(pairs), 10:], edges, axis=1)
    found = np.split(ours[list(pairs.values()), 4:], edges, axis=1)
    for name, a, b in zip(WIDTHS, wanted, found, strict=True):
        cosines = (a * b).sum(axis=1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)
        print(name, len(pairs), len(ours), np.median(cosines))
        assert np.median(cosines) >= 0.999
        assert name != "hof" or np.percentile(cosines, 5) >= 0.99


def test_a_pan_leaves_almost_no_tracks_but_a_dancer_in_it_does():
    def pan(number, dancer):
        shift = np.float32([[1, 0, -1.7 * number - 20], [0, 1, -0.4 * number - 20]])
        image = cv2.warpAffine(SCENE, shift, (160, 120))
        if dancer:
            image[40:80, 30 + number : 60 + number] = SCENE[200:, 400:430]
        return image

    empty, danced = (track([pan(n, dancer) for n in range(50)]) for dancer in (False, True))
    assert len(empty) < 0.05 * len(danced)
    assert np.mean(abs(danced[:, 2] - 60) < 30) > 0.95


def test_what_is_stored_is_bounded_and_the_same_at_twice_the_frame_rate(tmp_path):
    slow, fast = (
        files.write(tmp_path / f"{rate}.mp4", seconds=2, rate=rate, audio=None) for rate in (30, 60)
    )
    stored = [extract(path, ["trajectories"])["trajectories"] for path in (slow, fast)]
    means = [descriptors(arrays).mean(axis=0) for arrays in stored]
    assert np.ptp(stored[1]["seconds"], axis=1) == pytest.approx(0.5)
    assert np.linalg.norm(means[0] - means[1]) < 0.1 * np.linalg.norm(means[0])
    bounded = extract(slow, ["trajectories"], "trajectories.max_tracks=20")["trajectories"]
    assert len(stored[0]["frames"]) > len(descriptors(bounded)) == 20
    assert bounded["frames"][[0, -1]].tolist() == stored[0]["frames"][[0, -1]].tolist()
