"""Skeleton files, and the streams that read movement."""

import json
import os
import re

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import dancerec
from dancerec.config.settings import Settings
from dancerec.corpus.reader import read_corpus
from dancerec.errors import ClipError
from dancerec.evaluation.preview import render
from dancerec.features import make_features
from dancerec.features.extractor import Extractor
from dancerec.features.pose.series import fill_gaps
from dancerec.inference.recognizer import source_at
from dancerec.media import joints
from dancerec.media.server import open_source
from dancerec.media.source import JointsRequest
from dancerec.pipeline.train import train
from dancerec.streams import training_weights
from dancerec.streams.movement import Movement
from tests import files, skeletons
from tests.commands import rows
from tests.examples import fitted, stored_examples
from tests.skeletons import dance, pixels, save, save_openpose

SETTINGS = Settings()
MOVES = ["throw", "catch", "left", "right"]


def opened(path):
    return open_source(source_at(path), 1)


def tracks(path):
    feature = make_features(["tracks"], SETTINGS)["tracks"]
    return {"tracks": feature.compute(opened(path).joints(JointsRequest(0, 1000)))}


def described(path):
    return np.concatenate(Movement(SETTINGS).describe(tracks(path)))


@pytest.fixture(scope="module")
def score(tmp_path_factory):
    folder, labels = tmp_path_factory.mktemp("moves"), np.arange(32) % 4
    clips = [tracks(save(folder / f"{n}.npz", dance(MOVES[c], n))) for n, c in enumerate(labels)]
    return fitted(Movement(SETTINGS), stored_examples(folder, clips, labels), 4)[1]


def with_a_partner(points):
    return np.concatenate([points, np.roll(points, 9, axis=0) + np.array([1, 0, 0])], axis=1)


def with_gaps(points):
    points = points.copy()
    points[np.random.default_rng(0).random(points.shape[:3]) < 0.15] = np.nan
    points[:, :, [0, 1, 2, 3, 4, 15, 16]] = points[50:75] = np.nan
    return points


@pytest.mark.parametrize(
    ("rate", "change"),
    [
        (30, np.copy),
        (15, np.copy),
        (120, np.copy),
        (30, with_a_partner),
        (30, with_gaps),
        (25, pixels),
    ],
)
def test_movement_sees_order_and_side_in_any_file(rate, change, score, tmp_path):
    paths = [save(tmp_path / f"{m}.npz", change(dance(m, 99, rate=rate)), rate) for m in MOVES]
    assert score(list(map(tracks, paths))).logits.argmax(axis=1).tolist() == [0, 1, 2, 3]


@settings(max_examples=8)
@given(st.floats(0.5, 1000), st.floats(-30, 30), st.floats(-3, 3))
def test_movement_ignores_place_size_and_heading(tmp_path, scale, x, heading):
    points = dance("left")
    turn = Rotation.from_rotvec([0, heading, 0]).as_matrix()
    moved = scale * (points + np.array([x, 0, 2 * x])) @ turn.T
    before, after = (described(save(tmp_path / "a.npz", one)) for one in (points, moved))
    assert np.mean(np.abs(after - before) > 0.05) < 0.03


def test_a_passer_by_changes_nothing_and_floor_work_stays_on_the_floor(tmp_path):
    alone = pixels(dance("left"))
    crossed = np.concatenate([alone, alone * np.nan], axis=1)
    crossed[50:53, 1] = 4 * alone[50:53, 0]
    before, after = (described(save(tmp_path / "a.npz", one)) for one in (alone, crossed))
    np.testing.assert_allclose(after, before, atol=1e-3)
    lying = opened(save(tmp_path / "b.npz", dance("left")[..., [0, 2, 1]]))
    assert np.abs(joints.spine(lying.joints(JointsRequest(0, 4)).points)[..., 1]).max() < 0.1


def test_bvh_with_z_up_or_threejs_names_is_the_same(data, tmp_path):
    text = (path := data / "skeleton-files/test_freebvh.bvh").read_text()
    # Naming the axes round in a circle turns the whole: y becomes z.
    turned = re.sub(r"OFFSET\s+(\S+)\s+(\S+)\s+(\S+)", r"OFFSET \3 \1 \2", text)
    turned = re.sub(r"\b[XYZ](?=position|rotation)", lambda m: "YZX"["XYZ".index(m[0])], turned)
    (tmp_path / "a.bvh").write_text(turned.replace("mixamorig:", "mixamorig"))
    assert np.mean(np.abs(described(tmp_path / "a.bvh") - described(path)) > 0.05) < 0.01


def test_openposes_people_are_followed_and_equal_the_same_dance_as_npz(tmp_path):
    couple = pixels(np.concatenate([dance("left"), dance("throw", 1) + np.array([1, 0, 0])], 1))
    np.testing.assert_allclose(
        described(save_openpose(tmp_path / "take", couple)),
        described(save(tmp_path / "take.npz", couple)),
        atol=1e-3,
    )


@given(st.lists(st.booleans(), min_size=1, max_size=30), st.integers(0, 5))
def test_only_short_gaps_are_bridged(is_missing, most):
    marks = "".join(".x"[one] for one in is_missing)
    left = re.sub(r"x+", lambda run: run[0] if len(run[0]) > most else "." * len(run[0]), marks)
    filled = fill_gaps(np.where(is_missing, np.nan, 1.0), most)
    assert "".join(".x"[one] for one in np.isnan(filled).tolist()) == (
        left if "." in marks else marks
    )


@pytest.mark.parametrize(
    ("name", "seconds"),
    [("angry_13_000.bvh", 140 / 120), ("test_freebvh.bvh", 2.3), ("test_mocapbank.bvh", 455 / 30)],
)
def test_real_bvh_is_upright_with_its_knees_and_face_forwards(name, seconds, data):
    reader = opened(data / "skeleton-files" / name)
    assert reader.contents.seconds == pytest.approx(seconds)
    points = reader.joints(JointsRequest(0, 100)).points[:, 0]
    shoulders, hips, knees, ankles = (
        joints.middle(points, pair)
        for pair in (joints.SHOULDERS, joints.HIPS, joints.KNEES, joints.ANKLES)
    )
    assert shoulders[:, 1].mean() < hips[:, 1].mean() < ankles[:, 1].mean()
    # Were left and right swapped, this would point backwards.
    ahead = np.cross(joints.across(points, joints.HIPS), (0, -1, 0))
    assert np.sum(ahead * (knees - (hips + ankles) / 2)) > 0
    assert np.sum(ahead * (points[:, joints.NOSE] - joints.middle(points, joints.EARS))) > 0
    arm, forearm = (joints.length(points[:, a] - points[:, a + 2]).mean() for a in (5, 7))
    assert 0.6 < forearm / arm < 1.3  # so the collar bone was not taken for the shoulder


def test_bvh_as_windows_saves_it_is_the_same_and_unknown_joints_are_listed(data, tmp_path):
    text = (path := data / "skeleton-files/test_mocapbank.bvh").read_text()
    (tmp_path / "A.BVH").write_text(text.replace(".", ","), "utf-8-sig", newline="\r\n")
    assert opened(tmp_path / "A.BVH").contents.digest == opened(path).contents.digest
    (tmp_path / "cut.bvh").write_text(text[:-5000])
    with pytest.raises(ClipError, match="values for 455 frames"):
        opened(tmp_path / "cut.bvh")
    (tmp_path / "b.bvh").write_text(text.replace("LeftKnee", "Genou_G"))
    with pytest.raises(ClipError, match=r"left knee.*Its joints are: Hips, Chest.*Genou_G"):
        opened(tmp_path / "b.bvh")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"poses": dance("left"), "fps": 30}, "no array named keypoints: it holds poses, fps"),
        ({"keypoints": np.ones((9, 1, 24, 3)), "fps": 30}, r"shape \(9, 1, 24, 3\)"),
        ({"keypoints": dance("left"), "fps": 0}, "0 frames per second"),
        ({"keypoints": dance("left") * np.nan, "fps": 30}, "no frame with both shoulders"),
        ({"keypoints": np.array([{}]), "fps": 30}, "other than numbers"),
        ({"keypoints": np.insert(pixels(dance("left")), 2, 0.9, -1), "fps": 30}, "as scores"),
        ({"keypoints": np.insert(pixels(dance("left")) / 640, 2, 0.9, -1), "fps": 30}, "as scores"),
        ({"keypoints": dance("left"), "fps": 30, "scores": [1]}, "scores of the shape"),
    ],
)
def test_a_wrong_npz_is_refused_with_its_cause(arrays, message, tmp_path):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(ClipError, match=message):
        opened(tmp_path / "a.npz")


def test_a_folder_holds_skeletons_of_each_kind_with_their_sound_and_rate(tmp_path):
    save(tmp_path / "left/a.npz", dance("left"))
    files.write(tmp_path / "left/a.wav", video=None, audio="pcm_s16le")
    for take in ("take.1", "take.a", "take.b"):
        save_openpose(tmp_path / "right" / take, pixels(dance("right", len(take), seconds=1)))
    (tmp_path / "right/1.json").write_text('{"title": "a downloader\'s notes"}')
    clips = dancerec.check(tmp_path, settings={"corpus.openpose_rate": 15}).clips
    found = [
        (c["path"].rpartition("/")[2], c["label"], c["seconds"], c["has_audio"]) for c in clips
    ]
    assert found == [
        ("a.npz", "left", 4, True),
        ("take.1", "right", 2, False),
        ("take.a", "right", 2, False),
        ("take.b", "right", 2, False),
    ]


def test_the_sound_column_wins_over_a_videos_own_and_a_missing_one_is_named(tmp_path):
    files.write(tmp_path / "a.mp4", seconds=1)
    files.write(
        tmp_path / "song.wav", video=None, audio="pcm_s16le", play=lambda t: files.sweep(t + 9)
    )
    save(tmp_path / "b.npz", dance("left"))
    (tmp_path / "clips.csv").write_text("path,sound\na.mp4,song.wav\nb.npz,gone.mp3\n")
    video, lost = read_corpus(str(tmp_path / "clips.csv"), SETTINGS.corpus).sources.values()
    extractor = Extractor(make_features(["mel"], SETTINGS), device="cpu", timeout_seconds=60)
    own, heard = (
        extractor.extract(s).features["mel"] for s in (files.source(video.location), video)
    )
    assert heard["levels"][:, 5].argmax() > own["levels"][:, 5].argmax() + 20
    with pytest.raises(ClipError, match=r"gone\.mp3, which does not exist"):
        extractor.extract(lost)


def test_skeletons_train_predict_and_make_a_timeline_with_no_weights(
    tmp_path, ray_cluster, monkeypatch
):
    for number in range(24):
        move = MOVES[number % 2]
        save(tmp_path / f"corpus/{move}/{number}.npz", dance(move, number))
    job = SETTINGS.changed({"cross_validate": 0, "search.candidates": 5, "resources.gpus": False})
    assert not training_weights(job, read_corpus(str(tmp_path / "corpus"), job.corpus))
    metrics = train(str(tmp_path / "corpus"), out=str(tmp_path / "out"), settings=job)
    assert metrics["test"]["model"]["accuracy"] == 1
    assert len(rows(tmp_path / "out/predictions.csv")) == 24
    assert all(json.loads((tmp_path / "out/report.json").read_text())["pictures"].values())

    monkeypatch.setenv("DANCEREC_WEIGHTS", str(tmp_path / "weights"))
    model = dancerec.Recognizer.load(tmp_path / "out")
    show = np.concatenate([dance(move, 5, seconds=10) for move in MOVES[:2]])
    first, second = model.timeline(save(tmp_path / "show.npz", show))
    assert (first.label, second.label) == ("throw", "catch")
    assert 7 < first.end <= second.start < 13
    assert not os.path.exists(tmp_path / "weights")


def test_a_preview_shows_the_raised_left_hand_on_the_right(tmp_path):
    points = np.tile(skeletons.STANDING, (30, 1, 1, 1))
    points[..., skeletons.LEFT_WRIST, :] = (0.5, 1.8, 0)
    data = render(str(save(tmp_path / "a.npz", points)), None, SETTINGS, ".png")
    front = cv2.imdecode(np.frombuffer(data, "u1"), cv2.IMREAD_COLOR_RGB)[26:326, :400]
    y, x = np.argwhere((front == (255, 140, 0)).all(axis=2)).mean(axis=0)  # the left forearm
    assert x > 200
    assert y < 110
