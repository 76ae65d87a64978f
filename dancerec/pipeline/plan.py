"""Which clips each model learns from, and which it answers for."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dancerec.config import Settings
from dancerec.corpus.clip import Clip
from dancerec.learning import Lesson, cross_validation
from dancerec.store import Stored
from dancerec.streams.base import Examples

_BETWEEN_RECORDINGS = 1e8  # window lengths


class Plan(NamedTuple):
    classes: list[str]
    lessons: list[Lesson]  # the last one gives the model that is saved
    answerer: np.ndarray  # (clips,) whose model each clip's prediction comes from

    @classmethod
    def of(cls, clips: Sequence[Clip], stored: Stored, settings: Settings) -> "Plan":
        taught = "test" if settings.cross_validate else "train"
        classes = sorted({clip.label for clip in clips if clip.label and clip.split == taught})
        train, indices = _examples(clips, stored, classes, taught)
        if not settings.cross_validate:
            val, _ = _examples(clips, stored, classes, "val")
            return cls(classes, [Lesson(train, val)], np.zeros(len(clips), int))
        lessons, held = cross_validation(train, settings)
        answerer = np.full(len(clips), len(held))
        answerer[indices] = np.argmax(held, axis=0)
        return cls(classes, lessons, answerer)


def _examples(
    clips: Sequence[Clip], stored: Stored, classes: list[str], split: str
) -> tuple[Examples, list[int]]:
    numbers = {label: number for number, label in enumerate(classes)}
    chosen = [
        (clip.path, clip.start or 0, index)
        for index, clip in enumerate(clips)
        if clip.split == split and clip.label in numbers and not clip.leaks
    ]
    indices = [index for *_, index in sorted(chosen)]  # whatever the table's order
    clips, stored = [clips[index] for index in indices], stored.take(indices)
    labels = np.array([numbers[clip.label or ""] for clip in clips], int)
    groups: dict[str, int] = {}
    members = np.array([groups.setdefault(clip.group, len(groups)) for clip in clips], int)
    places = _places(clips, stored.digests) if clips and clips[0].whole else None
    return Examples(stored, labels, members, places), indices


def _places(windows: Sequence[Clip], digests: Sequence[str | None]) -> np.ndarray:
    """As `partition.folds` takes them. Copies of one recording share a clock."""
    spans = np.array([(window.start, window.end) for window in windows])
    recordings = np.unique(np.array(digests), return_inverse=True)[1]
    lengths = np.zeros(recordings.max() + 1)
    np.maximum.at(lengths, recordings, spans[:, 1] - spans[:, 0])
    return recordings * _BETWEEN_RECORDINGS + spans.mean(axis=1) / lengths[recordings]
