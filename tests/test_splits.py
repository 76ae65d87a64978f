from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dancerec.config.settings import Settings
from dancerec.corpus.clip import Clip
from dancerec.corpus.folds import make_folds, stratified_sample
from dancerec.corpus.groups import merge_groups
from dancerec.corpus.manifest import Manifest
from dancerec.corpus.splits import assign_splits, untested_classes
from dancerec.errors import DancerecError
from dancerec.media.source import Source
from dancerec.storage.file import File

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


def manifest_of(clips, root="/"):
    return Manifest.of(
        [replace(c, source=Source(File(c.path, 1, ""), c.start, c.end)) for c in clips], root
    )


def split(clips, earlier=None, root="/", **settings):
    return list(assign_splits(manifest_of(clips, root), Settings(**settings), earlier)[0])


def merged(clips, digests):
    return merge_groups(manifest_of(clips).with_columns(digest=digests))["group"].tolist()


def moves(before, after):
    """The clips that went from one of train and test to the other."""
    was = {row.path: row.split for row in before}
    return [row.path for row in after if {was.get(row.path), row.split} == {"train", "test"}]


@given(group_sizes_by_class, st.integers(0, 99))
def test_no_group_crosses_a_split_and_row_order_does_not_matter(sizes, seed):
    clips, reordered = (split(corpus(sizes)[::step], seed=seed) for step in (1, -1))
    assert [clip.split for clip in clips] == [clip.split for clip in reordered[::-1]]
    assert len({(clip.group, clip.split) for clip in clips}) == len({clip.group for clip in clips})
    groups = defaultdict(set)
    for clip in clips:
        groups[clip.label, clip.split].add(clip.group)
    for label in {clip.label for clip in clips}:
        assert len(groups[label, "train"]) >= 2
        assert groups[label, "test"]


def test_each_class_is_split_about_80_10_10_as_the_seed_says():
    clips, other = (split(corpus([[1] * 4000, [2] * 2000]), seed=seed) for seed in (0, 1))
    counts = Counter((clip.label, clip.split) for clip in clips)
    for label in ("c0", "c1"):
        shares = [counts[label, name] / 4000 for name in ("train", "val", "test")]
        assert shares == pytest.approx([0.8, 0.1, 0.1], abs=0.02)
    assert len(moves(clips, other)) > 500


def test_of_500_clips_none_changes_its_split_when_others_come_or_go():
    clips = corpus([[1] * 100] * 5)
    whole = {row.path: row.split for row in split(clips)}
    for step in (500, 37, 7):
        fewer = split([clip for number, clip in enumerate(clips) if number % step])
        assert {row.path: row.split for row in fewer}.items() < whole.items()


@given(group_sizes_by_class, st.integers(0, 99), st.data())
def test_one_group_more_or_less_moves_no_clip_between_train_and_test(sizes, seed, data):
    clips = corpus([[*own, 1] for own in sizes])
    gone = data.draw(st.sampled_from(clips)).group
    fewer = split([clip for clip in clips if clip.group != gone], seed=seed)
    assert moves(split(clips, seed=seed), fewer) == []


@given(group_sizes_by_class, st.lists(st.integers(0, 9), min_size=5, max_size=5))
def test_an_earlier_run_keeps_its_splits_however_the_corpus_grows(sizes, added):
    before = split(corpus(sizes), seed=1)  # any splits will do
    grown = corpus([[*own, *[1] * count] for own, count in zip(sizes, added, strict=False)])
    after = split(grown, {(row.path, 0): row.split for row in before})
    assert {(r.path, r.split) for r in before} <= {(r.path, r.split) for r in after}


def test_a_corpus_that_is_moved_keeps_its_splits():
    def splits(root):
        clips = [Clip(f"{root}/{n % 2}/{n}.mp4", str(n % 2)) for n in range(60)]
        return [row.split for row in split(clips, root=root)]

    assert splits("/here") == splits("s3://there")


def test_cross_validation_is_a_fold_for_each_labelled_clip():
    clips = split([*corpus([[2] * 5] * 2), Clip("/unlabelled.mp4")], cross_validate=5)
    assert Counter(clip.fold for clip in clips) == {0: 4, 1: 4, 2: 4, 3: 4, 4: 4, None: 1}
    assert len({(clip.group, clip.fold) for clip in clips}) == 11


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 14)), min_size=2), st.integers(2, 10))
def test_folds_keep_groups_whole_and_shrink_only_for_lack_of_groups(clips, count):
    labels, groups = np.array(clips).T
    held = np.array([fold.held for fold in make_folds(labels, groups, count, seed=0)])
    assert (held.sum(axis=0) == 1).all()
    folds = held.argmax(axis=0)
    assert len(set(zip(groups, folds, strict=True))) == len(set(groups))
    assert set(folds) == set(range(min(count, len(set(groups)))))


@pytest.mark.parametrize("held_out", ["val", "test"])
def test_two_listed_splits_will_do(held_out):
    clips = split(corpus([[1] * 900] * 2, "train") + corpus([[1] * 3] * 2, held_out))
    assert Counter(clip.split for clip in clips[:-6]) == pytest.approx(
        {"train": 1600, "val": 200}, abs=35
    )
    assert {clip.split for clip in clips[-6:]} == {"test"}


def test_copies_and_overlapping_stretches_share_a_group():
    stretches = [(0, 30), (5, 10), (29, 40), (40, 50)]
    clips = [Clip("/show.mp4", group=f"s{a}", start=a, end=b) for a, b in stretches]
    clips += [
        Clip("/a.mp4"),
        Clip("/copy.mp4"),
        Clip("/b.mp4", group="Ana"),
        Clip("/c.mp4", group="ana"),
    ]
    assert merged(clips, ["show"] * 4 + ["a", "a", "b", "c"]) == [
        "s0",
        "s0",
        "s0",
        "s40",
        "/a",
        "/a",
        "Ana",
        "Ana",
    ]


def test_copies_share_a_group_even_where_their_stretches_do_not_meet():
    clips = [Clip("/a.mp4", start=0, end=10), Clip("/copy.mp4", start=10, end=20)]
    assert merged(clips, ["a", "a"]) == ["/a", "/a"]


@pytest.mark.parametrize(
    ("path", "group"),
    [
        ("/d/-bcdefghijk_000037_000047.mp4", "-bcdefghijk"),
        ("/d/v_Archery_g08_c01.avi", "Archery_g08"),
        ("/d/salsa_class_240101_120000.mp4", "/d/salsa_class_240101_120000"),
        ("/d/salsa_class_190101_200000.mp4", "/d/salsa_class_190101_200000"),
        ("/d/gBR_sBM_c07_d04_mBR0_ch01.mp4", "gBR_sBM_d04_mBR0_ch01"),
        ("/d/v1.0/clip", "/d/v1.0/clip"),
    ],
)
def test_a_file_is_its_own_group_unless_its_name_says_what_it_was_cut_from(path, group):
    assert Clip(path).group == group


def test_listed_splits_that_share_a_group_are_marked():
    train, val, test = (corpus([[1] * 2] * 2, split) for split in ("train", "val", "test"))
    val[0].group, test[0].group, test[1].group = train[0].group, train[1].group, val[1].group
    leaking = [row.path for row in split(train + val + test) if row.status == "leaking"]
    assert leaking == [val[0].path, test[0].path, test[1].path]
    for clip in test:
        clip.group = train[0].group
    with pytest.raises(DancerecError, match="no honest score"):
        split(train + val + test)


@pytest.mark.parametrize(
    ("clips", "message"),
    [
        ([Clip("/a.mp4")], "no labels"),
        (corpus([[1] * 9]), "only the class 'c0'"),
    ],
)
def test_a_corpus_that_cannot_work_says_why(clips, message):
    with pytest.raises(DancerecError, match=message):
        split(clips)


@given(st.lists(st.integers(40, 120), min_size=2, max_size=4), st.integers(2, 6))
def test_one_recording_a_class_folds_by_time_with_no_frame_on_both_sides(counts, folds):
    labels = np.repeat(np.arange(len(counts)), counts)
    firsts = np.concatenate([np.arange(count) * 20 for count in counts])  # 100 frames each
    found = make_folds(labels, labels, folds, seed=0, places=labels * 1e8 + firsts / 100)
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
    small, large = (stratified_sample(labels, size, seed=0) for size in (most, 2 * most))
    assert small.sum() == min(most, len(labels))
    assert np.bincount(labels[small], minlength=len(counts)).min() >= 2
    assert large[small].all()


def test_with_windows_two_recordings_a_class_are_one_to_learn_from_and_one_to_test():
    clips = split(corpus([[30, 40]] * 3), windows={"length": 4})
    assert Counter(split for _, split in {(c.group, c.split) for c in clips}) == {
        "train": 3,
        "test": 3,
    }


def test_a_rare_class_is_still_untested_once_the_splits_are_drawn():
    manifest, _ = assign_splits(manifest_of(corpus([[1] * 9, [1] * 9, [2]])), Settings())
    assert set(manifest["split"]) == {"train", "val", "test"}
    assert untested_classes(manifest, Settings()) == ["c2"]
