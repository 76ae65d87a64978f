"""Splits and folds, so that nothing that the model learns from is in its test."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from dancerec.config.settings import Settings
from dancerec.corpus.clip import SPLITS
from dancerec.corpus.folds import make_folds
from dancerec.corpus.manifest import LEAKING, Manifest, Row
from dancerec.errors import DancerecError, first_few
from dancerec.utils.hashing import fingerprint

EarlierSplits = Mapping[tuple[str, float], str]  # by a clip's path and start

_MINIMUM_GROUPS = {"train": 2, "test": 1, "val": 1}  # of each class, met in this order
_MINIMUM_RECORDINGS = {"train": 1, "test": 1, "val": 0}  # cut into windows, which fold by time
_SHARES = {"test": 0.1, "val": 0.1, "train": 0.8}
_FEW_CLIPS, _FOLDS = 200, 5


def cross_validated_if_small(manifest: Manifest, settings: Settings) -> tuple[Settings, list[str]]:
    """Unless the corpus or the settings say how to test. Also says what it decided."""
    count = int(manifest.is_labelled.sum())
    is_open = settings.cross_validate is None and len(manifest.listed_splits) < 2
    if not is_open or settings.windows.length or count >= _FEW_CLIPS:
        return settings, []
    return settings.changed({"cross_validate": _FOLDS}), [
        f"A tenth of {count} clips is too small a test, so each is tested once, in {_FOLDS} folds. "
        "For one split, which is quicker, add --cross-validate 0"
    ]


def assign_splits(
    manifest: Manifest, settings: Settings, earlier: EarlierSplits | None = None
) -> tuple[Manifest, list[str]]:
    """Gives each labelled clip its split or fold, and marks leaks. Also says what it decided.

    Where the corpus leaves a clip's split open, it keeps the `earlier` one.
    """
    positions = np.flatnonzero(manifest.is_labelled)
    clips = manifest.take(positions)
    minimums = _MINIMUM_RECORDINGS if settings.windows.length else _MINIMUM_GROUPS
    columns = {name: manifest[name] for name in ("split", "fold", "status")}
    if len(classes := set(clips["label"])) < 2:
        _refuse_one_class(classes, "clips")
    untested = untested_classes(manifest, settings)
    if len(classes) - len(untested) < 2:
        columns["split"][positions] = "train"
        remarks: list[str] = []
    elif settings.cross_validate:
        columns["split"][positions] = "train"  # of the model that is saved
        columns["fold"][positions], remarks = _folds(clips, settings.cross_validate, settings.seed)
    else:
        splits, remarks = _splits(clips, minimums, settings.seed, earlier or {}, untested)
        columns["split"][positions] = splits
        columns["status"][positions[_leaks(clips["group"], splits)]] = LEAKING
        lost = np.flatnonzero(~manifest.is_usable)  # they keep their place, should they return
        for position, row in zip(lost, manifest.take(lost), strict=True):
            columns["split"][position] = row.split or (earlier or {}).get(_place(row))
    if untested:
        remarks.append(untested_remark(untested, settings))
    if unlabelled := manifest.is_usable.sum() - len(clips):
        remarks.append(f"{unlabelled:,} clips have no label, so they are only predicted")
    return manifest.with_columns(**columns), remarks


def untested_classes(manifest: Manifest, settings: Settings) -> list[str]:
    """Those with too few groups to be split. All of them, unless two have enough."""
    clips = manifest.where(manifest.is_labelled)
    groups = Counter(label for label, _ in set(zip(clips["label"], clips["group"], strict=True)))
    listed = clips.listed_splits
    if not settings.cross_validate and "train" in listed and len(listed) > 1:
        return []
    few = sorted(label for label, count in groups.items() if count < _least_groups(settings))
    return few if len(groups) - len(few) >= 2 else sorted(groups)


def untested_remark(classes: Sequence[str], settings: Settings) -> str:
    return (
        f"Learnt from, but untested: {first_few(map(repr, classes))}. A test takes two classes "
        f"that each have clips from {_least_groups(settings)} different groups. Without a group "
        "column, each file is one group"
    )


def _least_groups(settings: Settings) -> int:
    return (_MINIMUM_RECORDINGS if settings.windows.length else _MINIMUM_GROUPS)["train"] + 1


def _folds(clips: Manifest, count: int, seed: int) -> tuple[np.ndarray, list[str]]:
    order, numbers = clips.order_by_path(), np.empty(len(clips), int)
    labels = np.unique(clips["label"][order], return_inverse=True)[1]
    folds = make_folds(labels, clips["group"][order], count, seed=seed)
    numbers[order] = np.argmax([fold.held for fold in folds], axis=0)
    remarks = []
    if len(folds) < count:
        remarks.append(f"There are too few groups for {count} folds; using {len(folds)}")
    if any(clips["split"]):
        remarks.append("Cross-validation tests every clip once, so the listed splits are not used")
    return numbers, remarks


def _splits(
    clips: Manifest,
    minimums: dict[str, int],
    seed: int,
    earlier: EarlierSplits,
    untested: Sequence[str],
) -> tuple[np.ndarray, list[str]]:
    splits, remarks = clips["split"], []
    is_open = ~splits.astype(bool)
    if is_open.any() and not is_open.all():
        remarks.append(f"{is_open.sum():,} labelled clips have no split, so they are for training")
        splits[is_open] = "train"
    listed = set(splits) - {None}
    if "train" not in listed or listed == {"train"}:
        if listed:
            remarks.append(f"The corpus lists only {first_few(listed)} clips, so it is split anew")
        rare = {_place(row): "train" for row in clips if row.label in untested}
        splits = _draw(clips, ("test", "val", "train"), minimums, seed, {**earlier, **rare})
        if "test" not in splits:  # every earlier test clip has gone
            splits = _draw(clips, ("test", "val", "train"), minimums, seed, rare)
        if left := sorted(set(clips["label"]) - {*clips["label"][splits == "test"], *untested}):
            remarks.append(f"No clip is left to test {first_few(left)} on")
        return splits, remarks

    if "test" not in listed:
        remarks.append("The corpus lists no test clips, so its val clips are the test")
        splits[splits == "val"] = "test"
    train = clips.where(splits == "train")
    if len(classes := set(train["label"])) < 2:
        _refuse_one_class(classes, "training clips")
    if not {"val", "test"} <= listed:
        splits[splits == "train"] = _draw(train, ("val", "train"), minimums, seed, earlier)
        if "val" in splits:
            remarks.append("Validation clips are set aside from the training clips")
    return splits, remarks


def _draw(
    clips: Manifest,
    splits: Sequence[str],
    minimums: dict[str, int],
    seed: int,
    earlier: EarlierSplits,
) -> np.ndarray:
    """Each group's split follows from a hash of its name, so it does not depend on other groups.

    Only a class that is short of its minimums moves some, and then those next to the boundary.
    """
    classes: dict[str, set[str | None]] = defaultdict(set)
    kept: dict[str, str] = {}
    for row in clips:
        classes[row.group].add(row.label)
        if (split := earlier.get(_place(row), "")) in splits:  # joined groups go to train
            kept[row.group] = max(split, kept.get(row.group, split), key=splits.index)
    draws = {g: int(fingerprint(seed, g.removeprefix(clips.root))[:12], 16) for g in classes}
    edges = np.cumsum([_SHARES[split] for split in splits])
    drawn = (edges / edges[-1] * 16**12).searchsorted(list(draws.values()), "right")
    place = {group: splits[n] for group, n in zip(draws, drawn, strict=True)} | kept
    counts = Counter((label, place[group]) for group in place for label in classes[group])
    groups_of = defaultdict(list)
    for group in sorted(draws, key=draws.__getitem__):
        for label in classes[group]:
            groups_of[label].append(group)

    def may_move(group: str, label: str | None, split: str) -> bool:
        origin = place[group]
        if split == "train":
            return origin == "val" or (
                origin == "test" and not (group in kept and counts[label, split])
            )
        has_spare = all(counts[c, origin] > minimums[origin] for c in classes[group])
        from_train = origin == "train" and group not in kept and has_spare
        return from_train or (origin, split) == ("val", "test")

    for split in (split for split in minimums if split in splits):
        for label in sorted(groups_of, key=str):
            nearest_first = groups_of[label][:: -1 if split == "train" else 1]
            for group in sorted(nearest_first, key=lambda group: place[group] != "val"):
                if counts[label, split] >= minimums[split]:
                    break
                if may_move(group, label, split):
                    counts.subtract((c, place[group]) for c in classes[group])
                    counts.update((c, split) for c in classes[group])
                    place[group] = split
    return np.array([place[group] for group in clips["group"]], object)


def _place(row: Row) -> tuple[str, float]:
    return row.path, row.start or 0


def _leaks(groups: np.ndarray, splits: np.ndarray) -> np.ndarray:
    leaks, seen = np.zeros(len(groups), bool), set()
    for split in SPLITS:
        leaks[splits == split] = [group in seen for group in groups[splits == split]]
        seen.update(groups[splits == split])
    if "test" in splits and leaks[splits == "test"].all():
        raise DancerecError(
            "Every test clip shares a group or a recording with a training or validation clip, "
            "so no honest score is possible. Remove the split column, or correct the groups."
        )
    return leaks


def _refuse_one_class(classes: set[str], kind: str) -> None:
    found = f"only the class {min(classes)!r}" if classes else "no labels"
    raise DancerecError(
        f"The {kind} have {found}, and training needs at least two classes. Put each class in a "
        "subfolder of its own, or give the table a label column."
    )
