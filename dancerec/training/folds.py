"""Which clips each model learns from, and which of them each ensemble member is kept from."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dancerec.config.settings import Settings
from dancerec.corpus.clip import SPLITS
from dancerec.corpus.manifest import OK, Manifest
from dancerec.features.store import StoredClips
from dancerec.streams.base import Examples

_BETWEEN_RECORDINGS = 1e8  # window lengths


class TrainingSet(NamedTuple):
    """What one model learns from."""

    train: Examples
    val: Examples
    title: str = ""  # which of several it is
    blind_member: np.ndarray | None = None  # (clips,) the member that had best not see each clip
    # `train` and then `val`, if that was only set aside for the networks to choose an epoch on.
    with_val: Examples | None = None
    whole: Examples | None = None  # if `train` is a sample of it


def classes_of(manifest: Manifest) -> list[str]:
    return sorted(set(manifest["label"][manifest.is_labelled & (manifest["split"] == "train")]))


def training_sets(manifest: Manifest, stored: StoredClips, settings: Settings) -> list[TrainingSet]:
    """One for each fold, if the manifest has folds. The last is for the model that is saved."""
    classes = classes_of(manifest)
    is_known = pc.is_in(manifest.table["label"], pa.array(classes)).to_numpy()
    known = manifest.where(is_known & (manifest["status"] == OK))
    known = known.take(known.order_by_path())
    train, val = (known.where(known["split"] == split) for split in ("train", "val"))
    examples = _examples(train, stored, classes)
    if not manifest.is_held_out.any():  # too few groups to test on, and perhaps to make folds of
        return [TrainingSet(replace(examples, groups=np.arange(len(examples))), examples.none())]
    if not settings.cross_validate:
        both = known.take(np.concatenate([np.flatnonzero(known["split"] == s) for s in SPLITS[:2]]))
        is_listed = {"val", "test"} <= set(manifest.listed_splits)
        with_val = None if is_listed else _examples(both, stored, classes)
        return [TrainingSet(examples, _examples(val, stored, classes), with_val=with_val)]
    return cross_validation(examples, train.folds, settings.fusion.members)


def cross_validation(clips: Examples, fold_of_clip: np.ndarray, members: int) -> list[TrainingSet]:
    """A training set for each fold, and one of all clips.

    A network's members learn from runs of consecutive folds. The same runs recur from one set to
    the next, so five folds with two members each take five fits and not ten.
    """
    count, sets = fold_of_clip.max() + 1, []
    for fold in range(count):
        learn = fold_of_clip != fold
        after = (fold_of_clip[learn] - fold - 1) % count
        title, blind_member = f" for fold {fold + 1}", after * members // (count - 1)
        sets.append(TrainingSet(clips.where(learn), clips.none(), title, blind_member))
    return [*sets, TrainingSet(clips, clips.none(), "", fold_of_clip * members // count)]


def _examples(clips: Manifest, stored: StoredClips, classes: list[str]) -> Examples:
    numbers = {label: number for number, label in enumerate(classes)}
    labels = np.array([numbers[label] for label in clips["label"]], int)
    seen: dict[str, int] = {}
    groups = np.array([seen.setdefault(group, len(seen)) for group in clips["group"]], int)
    return Examples(stored.of(clips.keys), labels, groups, _places(clips))


def _places(clips: Manifest) -> np.ndarray | None:
    """As `make_folds` takes them. Copies of one recording share a clock."""
    if not clips.has_windows:
        return None
    starts, ends = clips["start"], clips["end"]
    recordings = np.unique(clips["digest"], return_inverse=True)[1]
    lengths = np.zeros(recordings.max() + 1)
    np.maximum.at(lengths, recordings, ends - starts)
    return recordings * _BETWEEN_RECORDINGS + (starts + ends) / 2 / lengths[recordings]
