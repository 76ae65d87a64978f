"""Looking where the dancers are."""

import av
import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dancerec import InMemoryClip, Recognizer
from dancerec.features.framing import Box, dancers_square, find_dancers
from dancerec.media.joints import HIPS, SHOULDERS
from tests.test_features import extract

WALL = cv2.resize(np.random.default_rng(0).integers(0, 120, (16, 28, 3), "u1"), (360, 200))


def stage(places, shake=0):
    """(8, 180, 320, 3), with a dancer who sways about each x."""
    images = []
    for frame in range(8):
        image = WALL.copy()
        for x in places:
            image[50:170, x + 8 + 8 * (frame % 2) :][:, :16] = 255
        y, x = np.random.default_rng(frame).integers(-shake, shake + 1, 2) + np.array([10, 20])
        images.append(image[y : y + 180, x : x + 320])
    return np.stack(images)


@given(st.integers(15, 305), st.sampled_from([0, 8]), st.booleans())
def test_the_dancer_is_in_the_middle_wherever_they_stand(x, shake, is_portrait):
    images = stage([x], shake)
    left, top, width, height = find_dancers(images.swapaxes(1, 2) if is_portrait else images)
    assert (top + height / 2 if is_portrait else left + width / 2) == pytest.approx(x, abs=15)
    assert dancers_square(images, 90)[:, 45, 30:60].max(axis=(1, 2)).min() > 250


def test_dancers_at_both_edges_are_both_seen_and_stillness_gets_the_middle():
    left, _, width, _ = find_dancers(stage([30, 290]))
    assert left < 35
    assert left + width > 285
    assert find_dancers(stage([])) == Box(70, 0, 180, 180)


def test_a_real_dancer_at_the_edge_gets_the_answer_of_the_middle(data):
    with av.open(data / "in-the-wild/salsa.mp4") as video:
        frames = [
            f.to_ndarray(width=312, height=224, format="rgb24") for f in video.decode(video=0)
        ]
    couple, model = np.stack(frames[::10])[:, :, 76:236], Recognizer.load("zero-shot")
    answers = [
        model.predict(
            InMemoryClip(
                frames=np.pad(couple, [(0, 0), (0, 0), (x, 238 - x), (0, 0)]), frame_rate=3
            )
        ).probabilities["salsa dancing"]
        for x in (119, 0, 238)
    ]
    assert min(answers) > max(answers[0] - 0.15, 0.5)


def test_a_couple_in_a_close_hold_stays_two_people(data):
    def share_apart(keep_apart):
        path = sorted(data.glob("bachata/*/*.mp4"))[19]
        settings = "tracks.max_seconds=4", f"pose.keep_apart={keep_apart}"
        points = extract(path, ["tracks"], *settings)["tracks"]["keypoints"][0].astype(float)
        trunks = points[:, :, SHOULDERS + HIPS, 0].mean(axis=2)
        return np.mean((np.ptp(trunks, axis=1) > 0.06) & trunks.all(axis=1))

    assert share_apart(True) > share_apart(False) + 0.3
