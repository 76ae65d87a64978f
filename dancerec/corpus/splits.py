"""Groups and splits, so that nothing the model learns from is in its test."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from scipy.cluster.hierarchy import DisjointSet

from dancerec.config import Settings
from dancerec.corpus.clip import Clip
from dancerec.errors import DancerecError, first_few
from dancerec.partition import deal

_MINIMUM_GROUPS = {"train": 2, "test": 1, "val": 1}  # of each class, met in this order
_MINIMUM_RECORDINGS = {"train": 1, "test": 1, "val": 0}  # cut into windows, which fold by time
_SHARES = {"train": 0.8, "test": 0.1, "val": 0.1}


def merge_groups(clips: Sequence[Clip], digests: Iterable[str | None]) -> None:
    """Joins the groups of clips that share footage: copies, and overlapping stretches."""
    joined = DisjointSet()
    spellings: dict[str, str] = {}
    recordings: dict[str, list[Clip]] = defaultdict(list)

    def join(a: str, b: str) -> None:
        if a != b:
            joined.add(a)
            joined.add(b)
            joined.merge(a, b)

    for clip, digest in zip(clips, digests, strict=True):
        join(clip.group, spellings.setdefault(clip.group.casefold(), clip.group))
        recordings[digest or clip.path].append(clip)
    for stretches in recordings.values():
        has_copies = any(clip.path != stretches[0].path for clip in stretches)
        for a, b in pairwise(stretches) if has_copies else _overlapping(stretches):
            join(a.group, b.group)
    names = {group: min(subset) for subset in joined.subsets() for group in subset}
    for clip in clips:
        clip.group = names.get(clip.group, clip.group)


def _overlapping(stretches: list[Clip]) -> Iterator[tuple[Clip, Clip]]:
    furthest, *rest = sorted(stretches, key=lambda clip: clip.start or 0)
    for clip in rest:
        if (clip.start or 0) < (furthest.end or math.inf):
            yield furthest, clip
        furthest = max(furthest, clip, key=lambda c: c.end or math.inf)


def assign_splits(clips: Sequence[Clip], settings: Settings) -> list[str]:
    """Gives each labelled clip its split and marks leaks. Returns remarks on what it decided."""
    clips = [clip for clip in clips if clip.label]
    remarks = []
    listed = {clip.split for clip in clips} - {None}
    minimums = _MINIMUM_RECORDINGS if settings.windows.length else _MINIMUM_GROUPS
    if settings.cross_validate:
        _check_classes(clips, minimums["train"] + 1, "clips")
        for clip in clips:
            clip.split = "test"
        return ["Cross-validation tests every clip once, so the listed splits are not used"] * bool(
            listed
        )
    if unlisted := [clip for clip in clips if listed and clip.split is None]:
        remarks.append(f"{len(unlisted):,} labelled clips have no split, so they are for training")
        for clip in unlisted:
            clip.split = "train"
        listed.add("train")
    if "train" not in listed or listed == {"train"}:
        if listed:
            remarks.append(f"The corpus lists only {first_few(listed)} clips, so it is split anew")
        _check_classes(clips, minimums["train"] + 1, "clips")
        _deal(clips, ("train", "test", "val"), minimums, settings.seed)
        return remarks

    if "test" not in listed:
        remarks.append("The corpus lists no test clips, so its val clips are the test")
        for clip in clips:
            clip.split = "test" if clip.split == "val" else clip.split
    train = [clip for clip in clips if clip.split == "train"]
    _check_classes(train, minimums["train"], "training clips")
    if not {"val", "test"} <= listed:
        _deal(train, ("train", "val"), minimums, settings.seed)
        if any(clip.split == "val" for clip in train):
            remarks.append("Validation clips are set aside from the training clips")
    _mark_leaks(clips)
    return remarks


def _deal(
    clips: Sequence[Clip], splits: Sequence[str], minimums: dict[str, int], seed: int
) -> None:
    shares = [_SHARES[split] / sum(map(_SHARES.__getitem__, splits)) for split in splits]
    # In order of path, so that sorting a table's rows does not change the split.
    clips = sorted(clips, key=lambda clip: (clip.path, clip.start or 0))
    parts = deal(
        [clip.label for clip in clips],
        [clip.group for clip in clips],
        shares,
        seed=seed,
        minimums=[minimums[split] for split in splits],
    )
    for clip, part in zip(clips, parts, strict=True):
        clip.split = splits[part]


def _mark_leaks(clips: Sequence[Clip]) -> None:
    seen: set[str] = set()
    for split in ("train", "val", "test"):
        members = [clip for clip in clips if clip.split == split]
        for clip in members:
            clip.leaks = clip.group in seen
        seen |= {clip.group for clip in members}
    if all(clip.leaks for clip in members):
        raise DancerecError(
            "Every test clip shares a group or a recording with a training or validation clip, "
            "so no honest score is possible. Remove the split column, or correct the groups."
        )


def _check_classes(clips: Sequence[Clip], least_groups: int, kind: str) -> None:
    groups: dict[str | None, set[str]] = defaultdict(set)
    for clip in clips:
        groups[clip.label].add(clip.group)
    if len(groups) < 2:
        found = f"only the class {next(iter(groups))!r}" if groups else "no labels"
        raise DancerecError(
            f"The {kind} have {found}, and training needs at least two classes. "
            "Put each class in a subfolder of its own, or give the table a label column."
        )
    if small := sorted(f"{c!r} has {len(g)}" for c, g in groups.items() if len(g) < least_groups):
        raise DancerecError(
            f"Too few {kind} to split: each class needs {least_groups} from different groups, "
            f"but {first_few(small)}. Without a group column, each file is one group, together "
            "with its copies. Add clips, leave such classes out with --classes or, if the "
            "recordings are long, cut them with --set windows.length=SECONDS."
        )
