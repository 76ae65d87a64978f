"""Training clips -> a model. The labels of test clips never come here."""

import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from dancerec import partition, storage
from dancerec.config import Settings
from dancerec.errors import DancerecError
from dancerec.features.base import Arrays
from dancerec.fusion import fit_fusion
from dancerec.hashing import content_hash, fingerprint
from dancerec.model import Model
from dancerec.streams import make_streams
from dancerec.streams.base import HELD_OUT, Examples, Fitting, Runners, Stream
from dancerec.streams.panel import Panel, read_arrays

log = logging.getLogger(__name__)

_TIMED_CLIPS = 100


class Lesson(NamedTuple):
    """What one model learns from."""

    train: Examples
    val: Examples
    title: str = ""  # which of several it is
    shares: np.ndarray | None = None  # (clips,) the member that each clip had best be kept from


class _Course(NamedTuple):
    """How one stream takes a lesson."""

    lessons: list[Lesson]  # one for each member
    strangers: np.ndarray  # as `_Strangers.members`


class _Strangers(NamedTuple):
    """Where each training clip gets a score from a fit that did not see it."""

    members: np.ndarray  # (clips,) that member's number or, with a `file`, the clip's row in it
    file: str | None = None


class Fitted(NamedTuple):
    train: Examples
    panel: Panel
    strangers: dict[str, _Strangers]


@dataclass(frozen=True)
class Learner:
    settings: Settings
    classes: list[str]
    folder: str  # where fits are kept between runs
    runners: Runners

    def fit_streams(self, lessons: Sequence[Lesson]) -> list[Fitted]:
        """For each lesson, each stream's members and a way to score each clip as if it were new.

        A network is near perfect on its own training clips, so a fusion fitted on those scores
        would trust whichever stream memorises best.
        """
        streams = make_streams(self.settings)
        members: list[dict[str, list[str]]] = [{} for _ in lessons]
        strangers: list[dict[str, _Strangers]] = [{} for _ in lessons]
        for name, stream in streams.items():
            teach = self._teach_once if stream.max_clips else self._teach_members
            courses = {
                number: teach(stream, lesson)
                for number, lesson in enumerate(lessons)
                if lesson.train.usable_by(stream).can_be_folded
            }
            if len(courses) < len(lessons):
                log.info("Skipping %s: too few training clips have its input", name)
            wanted = [one for course in courses.values() for one in course.lessons]
            fits = iter(self._fit(name, stream, wanted) if wanted else ())
            for number, course in courses.items():
                files = list(islice(fits, len(course.lessons)))
                members[number][name] = [member for member, *_ in files]
                strangers[number][name] = _Strangers(course.strangers, *files[0][1:])
        if not all(members):
            raise DancerecError("No stream has input in two classes. Choose others with --streams.")
        panels = (Panel({n: streams[n] for n in own}, own, len(self.classes)) for own in members)
        return list(map(Fitted, (lesson.train for lesson in lessons), panels, strangers))

    def fuse(self, fitted: Fitted) -> tuple[Model, dict[str, Any]]:
        """The whole model, and a summary of the search."""
        train, panel, strangers = fitted
        # A kernel SVM costs the square of its clips.
        chosen = partition.sample(train.labels, self.settings.search.max_clips, self.settings.seed)
        chosen &= np.any([train.stored.has_input(s.reads) for s in panel.streams.values()], axis=0)
        train, clips = train.where(chosen), np.arange(chosen.sum())
        results: Sequence[Arrays | None] = []
        if any(file is None for _, file in strangers.values()):
            results = self.runners.read("Scoring training clips", panel, train.stored)

        def held_out(name: str) -> np.ndarray:
            members, file = strangers[name]
            if file is None:
                return panel.rows(results, name)[clips, members[chosen], :-1]
            rows = members[chosen]
            return np.where(rows[:, None] < 0, np.nan, read_arrays(file)[HELD_OUT][rows])

        scores = np.stack([held_out(name) for name in panel.streams], axis=1)
        folds = train.folds(self.settings.search.folds, self.settings.seed)
        identity = fingerprint(
            content_hash(scores.tobytes() + train.labels.tobytes() + np.array(folds).tobytes()),
            self.settings.search.model_dump(),
            self.settings.seed,
        )
        search = partial(self.runners.search, identity)
        fusion, summary = fit_fusion(scores, train.labels, folds, self.settings, search)
        settings = self.settings.changed({"streams": list(panel.streams)})
        return Model(settings, self.classes, panel, fusion, self._clip_seconds(train)), summary

    def _clip_seconds(self, train: Examples) -> float:
        """How long the shorter training clips are, as far as their features show."""
        some = train.where(partition.sample(train.labels, _TIMED_CLIPS, self.settings.seed)).stored
        clips = (filter(None, some.load(index).values()) for index in range(len(some)))
        stamps = (np.concatenate([arrays["seconds"].ravel() for arrays in clip]) for clip in clips)
        lengths = [np.ptp(times) if len(times) else 0 for times in stamps]
        return round(float(np.percentile(lengths, 5)), 1)

    def _teach_members(self, stream: Stream, lesson: Lesson) -> _Course:
        """A costly stream is fitted a few times, each without one share of the clips."""
        usable = lesson.train.stored.has_input(stream.reads)
        train, val = lesson.train.usable_by(stream), lesson.val.usable_by(stream)
        folds = [] if lesson.shares is None else partition.folds_of(lesson.shares[usable])
        if self.settings.fusion.members == 1:
            folds = [partition.Fold(*np.ones((2, len(train)), bool))]
        elif not folds or any(set(train.labels[learn]) != set(train.labels) for learn, _ in folds):
            folds = train.folds(self.settings.fusion.members, self.settings.seed)
        strangers = np.zeros(len(usable), int)
        strangers[usable] = np.argmax([fold.held for fold in folds], axis=0)
        return _Course([Lesson(train.where(fold.learn), val) for fold in folds], strangers)

    def _teach_once(self, stream: Stream, lesson: Lesson) -> _Course:
        """A cheap stream is fitted on all clips, and cross-validates itself."""
        most = max(stream.max_clips or 0, self.settings.search.max_clips)
        chosen = partition.sample(lesson.train.labels, most, self.settings.seed)
        chosen &= lesson.train.stored.has_input(stream.reads)
        train = lesson.train.where(chosen, stream.reads)
        return _Course([Lesson(train, train.none())], np.where(chosen, chosen.cumsum() - 1, -1))

    def _fit(self, name: str, stream: Stream, lessons: Sequence[Lesson]) -> list[list[str]]:
        """For each lesson, the file of the fitted stream, and then any of held-out scores."""
        identities = [
            fingerprint(name, stream.recipe, self.classes, train.identity, val.identity)
            for train, val, *_ in lessons
        ]
        places = [storage.join(self.folder, identity) for identity in identities]
        title, kept = f"Training {name}", {place: self._kept(place) for place in set(places)}
        due = {
            place: Fitting(title, train, val, len(self.classes), place, self.runners)
            for place, (train, val, *_) in zip(places, lessons, strict=True)
            if not kept[place]
        }
        if due:
            for place, state in zip(due, stream.fit_all([*due.values()]), strict=True):
                kept[place] = self._keep(place, name, state)
        else:
            log.info("%s: already done", title)
        return [kept[place] for place in places]

    def _keep(self, place: str, name: str, state: Arrays) -> list[str]:
        held_out = [{HELD_OUT: state.pop(HELD_OUT)}] if HELD_OUT in state else []
        names = []
        for arrays in [state, *held_out]:
            data = safetensors.numpy.save({key: a.copy(order="C") for key, a in arrays.items()})
            names.append(f"{name}-{content_hash(data)}.safetensors")
            storage.write_bytes(storage.join(self.folder, names[-1]), data)
        storage.write_bytes(f"{place}.json", json.dumps(names).encode())
        storage.remove(place)
        return [storage.join(self.folder, file) for file in names]

    def _kept(self, place: str) -> list[str]:
        """A fit's files, or none unless they are all there."""
        if storage.stat(f"{place}.json") is None:
            return []
        names = json.loads(storage.read_bytes(f"{place}.json"))
        files = [storage.join(self.folder, name) for name in names]
        return files if len(storage.stat_many(files)) == len(files) else []


def cross_validation(clips: Examples, settings: Settings) -> tuple[list[Lesson], list[np.ndarray]]:
    """A lesson for each fold and one on all clips; and each fold's mask of test clips.

    A network's members learn from runs of consecutive folds. The same runs recur from one lesson to
    the next, so five folds with two members each take five fits and not ten.
    """
    assert settings.cross_validate
    folds = clips.folds(settings.cross_validate, settings.seed)
    count, members = len(folds), settings.fusion.members
    if count < settings.cross_validate:
        log.info("There are too few groups for %d folds; using %d", settings.cross_validate, count)
    numbers = np.argmax([fold.held for fold in folds], axis=0)
    lessons = []
    for number, (learn, _) in enumerate(folds):
        after = (numbers[learn] - number - 1) % count
        lesson = Lesson(clips.where(learn), clips.none(), f" for fold {number + 1}")
        lessons.append(lesson._replace(shares=after * members // (count - 1)))
    final = Lesson(clips, clips.none(), " on all clips", numbers * members // count)
    return [*lessons, final], [fold.held for fold in folds]
