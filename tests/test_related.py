"""Related clips are found by their content, whatever they are called."""

from collections import defaultdict

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dancerec
from dancerec.config.settings import CorpusSettings, Settings
from dancerec.corpus import related
from dancerec.corpus.clip import Clip
from dancerec.corpus.manifest import Manifest
from dancerec.corpus.reader import read_corpus
from dancerec.corpus.related.signatures import SIGNATURE
from dancerec.corpus.splits import assign_splits, cross_validated_if_small
from dancerec.evaluation.figures import seen_before
from dancerec.media.encode import encode_mp4
from dancerec.media.source import Source
from dancerec.pipeline.results import groups_csv
from dancerec.storage import File
from dancerec.utils import neighbours
from tests.skeletons import STANDING, save


def groups_of(found):
    """The sets of file names that `check` has put together."""
    groups = defaultdict(set)
    for clip in found.clips:
        groups[clip["group"]].add(clip["path"].rpartition("/")[2].partition(".")[0])
    return sorted(sorted(names) for names in groups.values() if len(names) > 1)


def manifest_of(paths, splits=None):
    clips = [Clip(p, p.split("/")[1], split=splits and splits[n]) for n, p in enumerate(paths)]
    for clip in clips:
        clip.source = Source(File(clip.path, 1, ""))
    return Manifest.of(clips, "/")


def test_copies_and_parts_are_joined_and_the_rest_of_the_room_is_not(data, tmp_path):
    def frames(name):
        with av.open(data / f"bachata/{name}.mp4") as video:
            decoded = video.decode(video=0)
            return np.stack([f.to_ndarray(width=160, height=90, format="rgb24") for f in decoded])

    a, b, c, d = map(frames, ["basic/basic", "basic/basic_2", "spin/spin1", "spin/spin_cross"])
    clips = {
        "x/0": a,
        "x/1": a[41:, 10:80, 30:130][:, :, ::-1],  # trimmed, cropped and mirrored
        "x/2": b[:110],
        "x/3": b[110:220],
        "x/4": b[220:],
        "x/5": frames("basic/slow_basic"),
        "y/6": c,
        "y/7": d,
        "y/8": frames("spin/spins_double"),
        "y/9": c[40:, :, ::-1],
    }
    for name, images in clips.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / f"{name}.mp4").write_bytes(encode_mp4(map(np.ascontiguousarray, images), 30))
    found = dancerec.check(tmp_path)
    assert groups_of(found) == [["0", "1"], ["2", "3", "4"], ["6", "9"]]
    assert [found.related[n]["why"] for n in (0, 2)] == [["take"], ["footage"]]


def test_excerpts_of_one_song_are_joined(data, tmp_path):
    paths = sorted(data.glob("ballroom-music/rumba/*")) + sorted(data.glob("ballroom-music/cha*/*"))
    for number, path in enumerate(paths):
        (tmp_path / path.parent.name).mkdir(exist_ok=True)
        (tmp_path / path.parent.name / f"{number:02}.m4a").symlink_to(path)
    groups = np.array([clip["group"] for clip in dancerec.check(tmp_path).clips]).reshape(-1, 3)
    assert np.mean(groups == np.roll(groups, 1, axis=1)) > 0.7
    assert len(np.unique(groups)) > 12  # of 17 songs


def test_a_videos_own_sound_under_another_name_is_joined(data, tmp_path):
    (tmp_path / "x").mkdir()
    others = [f"in-the-wild/{name}.mp4" for name in ("salsa", "belly_dancing")]
    for number, name in enumerate(["same-clip/clean.mp4", "same-clip/sound-only.m4a", *others]):
        (tmp_path / f"x/{number}{name[-4:]}").symlink_to(data / name)
    assert groups_of(dancerec.check(tmp_path)) == [["0", "1"]]


def test_a_skeletons_copy_and_its_next_part_are_joined(tmp_path):
    def wander(seed):
        steps = np.random.default_rng(seed).normal(0, 0.002, (400, 1, 17, 3))
        return STANDING + np.sin(steps.cumsum(axis=0).cumsum(axis=0)) / 4

    clips = {"0": wander(0)[:200], "1": wander(0)[200:], "2": wander(1), "3": 9 * wander(1)[60:]}
    for name, points in (clips | {str(n): wander(n) for n in range(4, 8)}).items():
        save(tmp_path / "dance" / f"{name}.npz", points)
    assert groups_of(dancerec.check(tmp_path)) == [["0", "1"], ["2", "3"]]


def test_plain_names_count_unless_the_class_would_be_one_group():
    names = ["show_part1", "show_part2", "Gala [dQw4w9WgXcQ]", "cut [dQw4w9WgXcQ] 2", "a (1)"]
    names += ["a (2)", "part1", "part2", "x [performance]", "y [performance]"]
    paths = [f"/salsa/{n}.mp4" for n in names] + [f"/tango/tango-pt{n}.mp4" for n in range(4)]
    manifest, [caveat] = related.join_related(manifest_of(paths), {})
    assert manifest["grouped_by"].tolist() == ["name"] * 4 + [None] * 10
    assert len(set(manifest["group"])) == 12
    assert "'tango' could not be split" in caveat


@given(st.integers(0, 999), st.integers(1, 6), st.booleans())
def test_whatever_sounds_alike_every_class_can_still_be_split(seed, songs, is_listed):
    rng, paths = np.random.default_rng(seed), [f"/{n % 2}/{n}.wav" for n in range(24)]
    splits = ["test" if n < 6 else "train" for n in range(24)] if is_listed else None
    manifest, records = manifest_of(paths, splits), np.zeros(24, SIGNATURE)
    records["song"] = rng.normal(size=(songs, 320))[rng.integers(songs, size=24)]
    records["song"] += rng.normal(0, 0.008, (24, 320))
    manifest, caveats = related.join_related(
        manifest, dict(zip(manifest.keys, records[:, None], strict=True))
    )
    split, _ = assign_splits(manifest, Settings())
    assert set(split["label"][split.is_tested]) == {"0", "1"}
    assert len(set(manifest["group"])) < 24
    assert caveats or songs > 2


def test_corrected_groups_are_final(tmp_path):
    for name in ("a_part1", "a_part2", "b", "c", "d"):
        save(tmp_path / f"salsa/{name}.npz", STANDING[None])
    found = related.join_related(read_corpus(str(tmp_path), CorpusSettings()), {}).manifest
    table = groups_csv(found, found).decode()
    assert table.count(",/salsa/a_part1,name") == 2
    (tmp_path / "groups.csv").write_text(table.replace(",/salsa/a_part1,", ",mine,", 1))
    assert groups_of(dancerec.check(tmp_path / "groups.csv", open_media=False)) == []


def test_among_many_vectors_a_near_copy_is_still_found(monkeypatch):
    monkeypatch.setattr(neighbours, "_EXACT_UP_TO", 1000)
    vectors = np.random.default_rng(0).normal(size=(5000, 32))
    assert np.mean(neighbours.nearest(vectors, vectors + 0.02, 1)[1][:, 0] == range(5000)) > 0.99


@pytest.mark.parametrize(
    ("count", "splits", "asked", "folds"),
    [
        (15, None, None, 5),
        (15, None, 0, 0),
        (15, ["train", "test"], None, None),
        (15, [None, "test"], None, None),
        (200, None, None, None),
    ],
)
def test_a_small_corpus_without_splits_is_cross_validated(count, splits, asked, folds):
    manifest = manifest_of([f"/{n % 3}/{n}.mp4" for n in range(count)], splits and splits * count)
    settings, remarks = cross_validated_if_small(manifest, Settings(cross_validate=asked))
    assert (settings.cross_validate, bool(remarks)) == (folds, folds == 5)


def test_it_is_said_when_a_backbone_has_seen_the_test_clips():
    kinetics, own = (
        manifest_of([f"/salsa/{name}.mp4"], ["test"]) for name in ("dQw4w9WgXcQ_000010_000020", "a")
    )
    assert "xclip was trained on Kinetics" in seen_before(kinetics, Settings())[0]
    assert not seen_before(own, Settings()) + seen_before(kinetics, Settings(streams="vision"))
