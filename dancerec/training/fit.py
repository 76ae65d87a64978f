"""Training clips -> fitted streams and their fusion. The labels of test clips never come here."""

import json
import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
import safetensors.numpy

from dancerec import storage
from dancerec.classifiers.kernel_ridge import HELD_OUT
from dancerec.config.settings import Settings
from dancerec.corpus.folds import Fold, folds_of, stratified_sample
from dancerec.errors import DamagedFile, DancerecError, MissingFile
from dancerec.features.activity import is_still
from dancerec.features.base import Arrays, time_span
from dancerec.features.store import StoredClips
from dancerec.fusion import Fusion, fit_fusion
from dancerec.fusion.search import Search
from dancerec.fusion.spare import find_spare
from dancerec.storage.hashed import hashed_name, read_arrays, read_verified
from dancerec.streams import make_streams, stream_of
from dancerec.streams.base import RESULT, ClassifierStream, Examples, Executor, FitRequest, Stream
from dancerec.streams.ensemble import Ensemble, Spare
from dancerec.streams.network import NetworkStream
from dancerec.training.folds import TrainingSet
from dancerec.utils.hashing import content_hash, fingerprint

if TYPE_CHECKING:
    from dancerec.training.trainer import Trainer

log = logging.getLogger(__name__)

_TIMED_CLIPS = 100
_FEW_SCORES = 10_000


class TrainingExecutor(Executor, Protocol):
    def train(self, title: str, trainers: Sequence["Trainer"]) -> None:
        """Runs them side by side, as far as the cluster allows."""


class MemberSplits(NamedTuple):
    """How one stream takes a training set."""

    sets: list[TrainingSet]  # one for each ensemble member
    out_of_fold: np.ndarray  # as `OutOfFoldIndex.positions`


class OutOfFoldIndex(NamedTuple):
    """Where each training clip gets a score from a fit that did not see it."""

    positions: np.ndarray  # (clips,) that member's number or, with a `file`, its row there
    file: str | None = None


class FittedStreams(NamedTuple):
    train: Examples
    ensemble: Ensemble
    out_of_fold: dict[str, OutOfFoldIndex]


class FittedFusion(NamedTuple):
    fusion: Fusion
    spare: Spare
    search: dict[str, Any]  # a summary
    keys: list[str]  # of the training clips that it has learnt from
    held_out: np.ndarray  # (clips, classes) by streams that had not seen them


@dataclass(frozen=True)
class Fitter:
    settings: Settings
    classes: list[str]
    folder: str  # where fits are kept between runs
    executor: TrainingExecutor

    def fit_streams(self, sets: Sequence[TrainingSet]) -> list[FittedStreams]:
        """For each set, each stream's members and a way to score each clip as if it were new.

        A network is near perfect on its own training clips, so a fusion fitted on those scores
        would trust whichever stream memorises best.
        """
        streams = make_streams(self.settings)
        members: list[dict[str, list[str]]] = [{} for _ in sets]
        out_of_fold: list[dict[str, OutOfFoldIndex]] = [{} for _ in sets]
        splits = {
            (name, number): self._member_splits(stream, one)
            for name, stream in streams.items()
            for number, one in enumerate(sets)
            if one.train.usable_by(stream).can_be_folded
        }
        fits = iter(
            self._fit(
                [(streams[name], one) for (name, _), own in splits.items() for one in own.sets]
            )
        )
        for (name, number), own in splits.items():
            files = list(islice(fits, len(own.sets)))
            members[number][name] = [member for member, *_ in files]
            out_of_fold[number][name] = OutOfFoldIndex(own.out_of_fold, *files[0][1:])

        skipped = [stream_of(name) for name in streams if not all(name in own for own in members)]
        if names := ", ".join(dict.fromkeys(skipped)):
            log.info("Skipping %s: too few training clips have their input", names)
        if not all(members):
            raise DancerecError("No stream has input in two classes. Choose others with --streams.")
        ensembles = (Ensemble({n: streams[n] for n in m}, m, len(self.classes)) for m in members)
        return list(map(FittedStreams, (one.train for one in sets), ensembles, out_of_fold))

    def score(self, fitted: Sequence[FittedStreams], clips: StoredClips) -> StoredClips:
        """By the members of all the ensembles at once, since folds share many and much."""
        streams, members = {}, defaultdict(dict)  # type: ignore[var-annotated]
        for _, ensemble, _ in fitted:
            streams |= ensemble.streams
            for name, files in ensemble.members.items():
                members[name] |= dict.fromkeys(files)
        union = Ensemble(
            streams, {name: list(own) for name, own in members.items()}, len(self.classes)
        )
        kept = {one.inputs_name: one.inputs_kept_by(clips) for one in streams.values()}
        tables = {name: self.executor.results(one)[RESULT] for name, one in kept.items() if one}
        return self.executor.transform("Scoring", union, clips.beside(tables))

    def fit_fusion(
        self, fitted: FittedStreams, scored: StoredClips, *, is_final: bool = True
    ) -> FittedFusion:
        """From the streams' out-of-fold scores. `scored` is what `score` gave."""
        train, ensemble, out_of_fold = fitted
        settings, streams = self.settings, ensemble.streams.values()
        # A kernel SVM costs the square of its clips.
        chosen = stratified_sample(train.labels, settings.search.max_clips, settings.seed)
        chosen &= np.any([train.stored.has_input(stream.reads) for stream in streams], axis=0)
        train, clips = train.where(chosen), np.arange(chosen.sum())
        results: Sequence[Arrays | None] = []
        if any(file is None for _, file in out_of_fold.values()):
            results = scored.of(train.stored.keys).load_all(RESULT)

        def held_out(name: str) -> np.ndarray:
            positions, file = out_of_fold[name]
            if file is None:
                return ensemble.logits(results, name)[clips, positions[chosen]]
            rows = positions[chosen]
            return np.where(rows[:, None] < 0, np.nan, read_arrays(file)[HELD_OUT][rows])

        scores = np.stack([held_out(name) for name in ensemble.streams], axis=1)
        folds = train.folds(settings.search.folds, settings.seed)
        data = content_hash(scores.tobytes() + train.labels.tobytes() + np.array(folds).tobytes())
        search: Search = partial(
            self.executor.search, fingerprint(data, settings.search.recipe(), settings.seed)
        )
        if not is_final and scores.size < _FEW_SCORES:  # done before workers would have started
            search = _search_here
        fusion, summary = fit_fusion(scores, train.labels, folds, settings, search)
        spare: Spare = {}
        if settings.fusion.skip_spare and fusion.method == "weighted":
            spare = find_spare(fusion.weighted, scores, train.labels, ensemble.streams)
        return FittedFusion(
            fusion, spare, summary, train.stored.keys, fusion.weighted.probabilities(scores)
        )

    def typical_clip(self, train: Examples) -> tuple[float, bool]:
        """How long the shorter training clips are, as far as their features show; and whether
        nothing moves in a good share of them.
        """
        some = train.where(stratified_sample(train.labels, _TIMED_CLIPS, self.settings.seed)).stored
        lengths, stills = [], []
        for clip in some:
            lengths.append(np.ptp(time_span(clip)))
            stills.append(is_still(clip))
        return round(float(np.percentile(lengths, 5)), 1), bool(np.mean(stills) > 0.1)

    def _member_splits(self, stream: Stream, whole: TrainingSet) -> MemberSplits:
        usable, seed = whole.train.stored.has_input(stream.reads), self.settings.seed
        if isinstance(stream, ClassifierStream):  # fitted once, since it cross-validates itself
            most = max(stream.max_clips, self.settings.search.max_clips)
            clips = whole.with_val or whole.train
            chosen = stratified_sample(clips.labels, most, seed)
            chosen &= clips.stored.has_input(stream.reads)
            train = clips.where(chosen).usable_by(stream)
            rows = np.where(chosen, chosen.cumsum() - 1, -1)[: len(usable)]
            beyond = clips.usable_by(stream) if len(clips) > most else None
            return MemberSplits([TrainingSet(train, train.none(), whole=beyond)], rows)
        # A network is trained a few times, each without one share of the clips.
        train, val = whole.train.usable_by(stream), whole.val.usable_by(stream)
        folds = [] if whole.blind_member is None else folds_of(whole.blind_member[usable])
        if self.settings.fusion.members == 1:
            folds = [Fold(*np.ones((2, len(train)), bool))]
        elif not folds or any(set(train.labels[learn]) != set(train.labels) for learn, _ in folds):
            folds = train.folds(self.settings.fusion.members, seed)
        members = np.zeros(len(usable), int)
        members[usable] = np.argmax([fold.held for fold in folds], axis=0)
        return MemberSplits([TrainingSet(train.where(fold.learn), val) for fold in folds], members)

    def _fit(self, wanted: Sequence[tuple[Stream, TrainingSet]]) -> list[list[str]]:
        """For each, the file of the fitted stream, and then any of held-out scores."""
        places = []
        for stream, one in wanted:
            clips = (own.identity for own in (one.train, one.val, *filter(None, [one.whole])))
            identity = fingerprint(stream.name, stream.recipe, self.classes, *clips)
            places.append(storage.join(self.folder, identity))
        kept = {place: self._kept(place) for place in set(places)}
        due = {place: one for place, one in zip(places, wanted, strict=True) if not kept[place]}
        for name in dict.fromkeys(stream.name for stream, _ in wanted):
            if all(stream.name != name for stream, _ in due.values()):
                log.info("Training %s: already done", name)
        for place, state in self._states(due):
            kept[place] = self._keep(place, due[place][0].name, state)
        return [kept[place] for place in places]

    def _states(self, due: dict[str, tuple[Stream, TrainingSet]]) -> Iterator[tuple[str, Arrays]]:
        classes, trainers = len(self.classes), []
        for place, (stream, one) in due.items():
            if isinstance(stream, ClassifierStream):
                request = FitRequest(
                    f"Training {stream.name}", one.train, classes, self.executor, one.whole
                )
                yield place, stream.fit(request)
            elif isinstance(stream, NetworkStream):
                from dancerec.training.trainer import Trainer

                trainers.append(Trainer(stream, one.train, one.val, classes, place))
        if names := " and ".join(dict.fromkeys(one.stream.name for one in trainers)):
            self.executor.train(f"Training {names}", trainers)
            yield from ((trainer.folder, trainer.checkpoints.result()) for trainer in trainers)

    def _keep(self, place: str, name: str, state: Arrays) -> list[str]:
        held_out = [{HELD_OUT: state.pop(HELD_OUT)}] if HELD_OUT in state else []
        names = []
        for arrays in [state, *held_out]:
            data = safetensors.numpy.save({key: a.copy(order="C") for key, a in arrays.items()})
            names.append(hashed_name(name, data))
            storage.write_bytes(storage.join(self.folder, names[-1]), data)
        storage.write_bytes(f"{place}.json", json.dumps(names).encode())
        storage.remove(place)
        return [storage.join(self.folder, file) for file in names]

    def _kept(self, place: str) -> list[str]:
        """A fit's files, or none unless they are all there and whole."""
        try:
            names = json.loads(storage.read_bytes(f"{place}.json"))
            files = [storage.join(self.folder, name) for name in names]
            return files if all(map(read_verified, files)) else []
        except (MissingFile, DamagedFile, ValueError, TypeError):
            return []


def _search_here(title: str, evaluate: Callable[[Any], Any], trials: Sequence[Any]) -> list[Any]:
    return list(map(evaluate, trials))
