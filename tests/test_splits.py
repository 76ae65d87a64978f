from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dancerec import partition
from dancerec.config import Settings
from dancerec.corpus.clip import Clip
from dancerec.corpus.splits import assign_splits, merge_groups
from dancerec.errors import DancerecError

group_sizes_by_class = st.lists(
    st.lists(st.integers(1, 6), min_size=3, max_size=25), min_size=2, max_size=5
)


def corpus(group_sizes, split=None):
    return [
        Clip(f"/{split}-{label}-{group}-{n}.mp4", f"c{label}", f"{split}-{label}-{group}", split)
        for label, sizes in enumerate(group_sizes)
        for group, size in enumerate(sizes)
        for n in range(size)
    ]


@given(group_sizes_by_class, st.integers(0, 99))
def test_no_group_crosses_a_split_and_row_order_does_not_matter(sizes, seed):
    clips = corpus(sizes)
    reordered = [replace(clip) for clip in reversed(clips)]
    assign_splits(clips, Settings(seed=seed))
    assign_splits(reordered, Settings(seed=seed))
    assert clips == reordered[::-1]
    assert len({(clip.group, clip.split) for clip in clips}) == len({clip.group for clip in clips})
    groups = defaultdict(set)
    for clip in clips:
        groups[clip.label, clip.split].add(clip.group)
    for label in {clip.label for clip in clips}:
        assert len(groups[label, "train"]) >= 2
        assert groups[label, "test"]


def test_each_class_is_split_80_10_10_as_the_seed_says():
    clips, other = corpus([[1] * 100, [2] * 20]), corpus([[1] * 100, [2] * 20])
    assign_splits(clips, Settings(seed=0))
    assign_splits(other, Settings(seed=1))
    assert Counter((clip.label, clip.split) for clip in clips) == {
        ("c0", "train"): 80, ("c0", "val"): 10, ("c0", "test"): 10,
        ("c1", "train"): 32, ("c1", "val"): 4, ("c1", "test"): 4,
    }  # fmt: skip
    assert clips != other


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 14)), min_size=2), st.integers(2, 10))
def test_folds_keep_groups_whole_and_shrink_only_for_lack_of_groups(clips, count):
    labels, groups = np.array(clips).T
    held = np.array([fold.held for fold in partition.folds(labels, groups, count, seed=0)])
    assert (held.sum(axis=0) == 1).all()
    folds = held.argmax(axis=0)
    assert len(set(zip(groups, folds, strict=True))) == len(set(groups))
    assert set(folds) == set(range(min(count, len(set(groups)))))


@pytest.mark.parametrize("held_out", ["val", "test"])
def test_two_listed_splits_will_do(held_out):
    train, test = corpus([[1] * 18] * 2, "train"), corpus([[1] * 3] * 2, held_out)
    assign_splits(train + test, Settings(seed=0))
    assert Counter(clip.split for clip in train) == {"train": 32, "val": 4}
    assert {clip.split for clip in test} == {"test"}


def test_copies_and_overlapping_stretches_share_a_group():
    stretches = [(0, 30), (5, 10), (29, 40), (40, 50)]
    clips = [Clip("/show.mp4", group=f"s{a}", start=a, end=b) for a, b in stretches]
    clips += [
        Clip("/a.mp4"),
        Clip("/copy.mp4"),
        Clip("/b.mp4", group="Ana"),
        Clip("/c.mp4", group="ana"),
    ]
    merge_groups(clips, ["show"] * 4 + ["a", "a", "b", "c"])
    assert [clip.group for clip in clips] == ["s0", "s0", "s0", "s40", "/a", "/a", "Ana", "Ana"]


def test_copies_share_a_group_even_where_their_stretches_do_not_meet():
    clips = [Clip("/a.mp4", start=0, end=10), Clip("/copy.mp4", start=10, end=20)]
    merge_groups(clips, ["a", "a"])
    assert [clip.group for clip in clips] == ["/a", "/a"]


@pytest.mark.parametrize(
    ("path", "group"),
    [
        ("/d/-bcdefghijk_000037_000047.mp4", "-bcdefghijk"),
        ("/d/v_Archery_g08_c01.avi", "Archery_g08"),
        ("/d/salsa_class_240101_120000.mp4", "/d/salsa_class_240101_120000"),
        ("/d/salsa_class_190101_200000.mp4", "/d/salsa_class_190101_200000"),
        ("/d/v1.0/clip", "/d/v1.0/clip"),
    ],
)
def test_a_file_is_its_own_group_unless_its_name_says_what_it_was_cut_from(path, group):
    assert Clip(path).group == group


def test_listed_splits_that_share_a_group_are_marked():
    train, val, test = (corpus([[1] * 2] * 2, split) for split in ("train", "val", "test"))
    val[0].group, test[0].group, test[1].group = train[0].group, train[1].group, val[1].group
    assign_splits(train + val + test, Settings(seed=0))
    assert [clip for clip in train + val + test if clip.leaks] == [val[0], test[0], test[1]]
    for clip in test:
        clip.group = train[0].group
    with pytest.raises(DancerecError, match="no honest score"):
        assign_splits(train + val + test, Settings(seed=0))


@pytest.mark.parametrize(
    ("clips", "message"),
    [
        ([Clip("/a.mp4")], "no labels"),
        (corpus([[1] * 9]), "only the class 'c0'"),
        (corpus([[1] * 9, [50, 50]]), "needs 3 from different groups, but 'c1' has 2"),
    ],
)
def test_a_corpus_that_cannot_work_says_why(clips, message):
    with pytest.raises(DancerecError, match=message):
        assign_splits(clips, Settings(seed=0))


@given(st.lists(st.integers(40, 120), min_size=2, max_size=4), st.integers(2, 6))
def test_one_recording_a_class_folds_by_time_with_no_frame_on_both_sides(counts, folds):
    labels = np.repeat(np.arange(len(counts)), counts)
    firsts = np.concatenate([np.arange(count) * 20 for count in counts])  # 100 frames each
    found = partition.folds(labels, labels, folds, seed=0, places=labels * 1e8 + firsts / 100)
    assert (np.sum([fold.held for fold in found], axis=0) == 1).all()
    assert len(found) == folds
    for learn, held in found:
        for label in range(len(counts)):
            taught, tested = (firsts[mask & (labels == label)] for mask in (learn, held))
            assert (np.diff(tested) == 20).all()
            assert 200 <= np.abs(taught[:, None] - tested).min() <= 220


@given(st.lists(st.integers(2, 60), min_size=2, max_size=6), st.integers(12, 100))
def test_a_sample_has_every_class_and_lies_within_a_larger_one(counts, most):
    labels = np.repeat(np.arange(len(counts)), counts)
    small, large = (partition.sample(labels, size, seed=0) for size in (most, 2 * most))
    assert small.sum() == min(most, len(labels))
    assert np.bincount(labels[small], minlength=len(counts)).min() >= 2
    assert large[small].all()


def test_with_windows_two_recordings_a_class_are_one_to_learn_from_and_one_to_test():
    clips = corpus([[30, 40]] * 3)
    assign_splits(clips, Settings().changed({"windows.length": 4}))
    assert Counter(split for _, split in {(c.group, c.split) for c in clips}) == {
        "train": 3,
        "test": 3,
    }
