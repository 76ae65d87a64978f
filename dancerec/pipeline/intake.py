"""A corpus's way through a job: which clips are still in it, which failed, and why."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from itertools import compress
from typing import Any, TypeVar

import numpy as np

from dancerec import storage
from dancerec.config import Settings
from dancerec.corpus import read_corpus
from dancerec.corpus.clip import MISSING, SPLITS, Clip
from dancerec.distributed.cluster import Cluster
from dancerec.distributed.extract import Order, Tally
from dancerec.distributed.recordings import Surveyor
from dancerec.errors import DancerecError
from dancerec.features.base import Arrays
from dancerec.features.windows import Windows
from dancerec.media.source import Source
from dancerec.model import no_input
from dancerec.pipeline import outputs, pilot
from dancerec.store import Store, Stored
from dancerec.streams import features_for, weights_for
from dancerec.streams.base import RESULT
from dancerec.verdicts import Judge, Verdict

T = TypeVar("T")
log = logging.getLogger(__name__)


class Intake:
    def __init__(self, clips: list[Clip], settings: Settings, out: str, sample: int | None) -> None:
        self.out = out
        self.clips = [clip for clip in clips if clip.source]
        self.failures = [(clip, MISSING) for clip in clips if not clip.source]
        self.settings = _with_published_images(settings, self._sources())
        self.features = features_for(self.settings)
        self._corpus_size = len(self.clips)
        self._sample = sample
        self._tally = Tally()
        self._ordered: set[str] = set()

    @classmethod
    def of(cls, corpus: str, settings: Settings, out: str, sample: int | None = None) -> "Intake":
        intake = cls(read_corpus(corpus, settings.corpus), settings, out, sample)
        missing = f", and {len(intake.failures):,} are missing" if intake.failures else ""
        log.info("Found %s clips%s", f"{len(intake.clips):,}", missing)
        intake.require_any_usable()
        return intake

    def cluster(
        self, out: str, store: str | None, weights: Sequence[str] = (), inputs: Sequence[str] = ()
    ) -> AbstractContextManager[Cluster]:
        """One whose nodes have proved that they see a few files from across the corpus."""
        spread = self._sources()[:: len(self.clips) // 3 + 1]
        return Cluster.open(
            self.settings.resources,
            out=out,
            store=store,
            inputs=[*storage.stat_many(source.location for source in spread), *inputs],
            weights=[*weights_for(self.features.values()), *weights],
        )

    def extract(self, cluster: Cluster, store: Store) -> Stored:
        """Extracts what the store lacks. Returns where the features of `clips` are."""
        self._cut(cluster, store)
        tables = store.tables(self.features)
        stored = Stored.find(self._keys(), tables)
        lacking = np.column_stack([stored.lacks(name) for name in tables])
        if self._order(cluster, lacking, store, "Extracting"):
            stored = Stored.find(self._keys(), tables)
        usable = np.any([stored.has_input([name]) for name in tables], axis=0)
        whole = ~np.any([stored.lacks(name) for name in tables], axis=0)
        kept = self._keep(usable & whole, no_input(self.settings))
        return stored if len(kept) == len(stored) else stored.take(kept)

    def label(self, cluster: Cluster, judge: Judge, store: Store | None) -> list[Verdict | None]:
        """The verdict on each of `clips`, keeping their features only if there is a `store`."""
        if store:
            return judge.verdicts(cluster.read("Labelling", judge, self.extract(cluster, store)))
        self._cut(cluster, cluster.work)
        lacking = cluster.results(judge, self._keys()).lacks(RESULT)
        self._order(cluster, lacking[:, None].repeat(len(self.features), 1), judge, "Labelling")
        return judge.verdicts(cluster.results(judge, self._keys()).load_all(RESULT))

    def survey(self, cluster: Cluster, surveyor: Surveyor) -> list[Arrays | None]:
        """What `surveyor` makes of each of `clips`, whole."""
        lacking = self._pilot(cluster.results(surveyor, self._keys()).lacks(RESULT)[:, None])
        due = {source.key: source for source in compress(self._sources(), lacking[:, 0])}
        self._tally, self._ordered = (
            cluster.survey("Labelling", surveyor, [*due.values()]),
            set(due),
        )
        return cluster.results(surveyor, self._keys()).load_all(RESULT)

    def settle(self, results: Sequence[T | None], recipe: Settings) -> list[tuple[Clip, T]]:
        """Pairs `clips` with their results. Those without one have failed."""
        self._keep([result is not None for result in results], no_input(recipe))
        return list(zip(self.clips, filter(None, results), strict=True))

    def counts(self) -> dict[str, int]:
        splits = Counter(clip.split for clip in self.clips if clip.label)
        extracted = sum(key in self._ordered for key in self._keys()) if self._ordered else 0
        return {split: splits[split] for split in SPLITS} | {
            "failed": len(self.failures),
            "extracted": extracted,
            "reused": len(self.clips) - extracted,
            "missing": sum(reason == MISSING for _, reason in self.failures),
            "leaking": sum(clip.leaks for clip in self.clips if clip.split == "test"),
        }

    def projection(self, cluster: Cluster) -> dict[str, Any]:
        if not self._sample:
            return {}
        return {"pilot": pilot.project(self._tally, self._corpus_size, cluster.capacity)}

    def require_any_usable(self) -> None:
        if not self.clips:
            raise self._refusal("No clip can be used")

    def require_most_usable(self) -> None:
        kept = {id(clip.whole or clip) for clip in self.clips}
        failed = (clip for clip, _ in self.failures if clip.source or not clip.may_be_missing)
        lost = len({id(clip.whole or clip) for clip in failed} - kept)
        if lost > len(kept):
            raise self._refusal(f"Most clips cannot be used ({lost:,} of {lost + len(kept):,})")

    def _refusal(self, headline: str) -> DancerecError:
        ledger = outputs.write_failures(self.out, self.failures)
        [(reason, _)] = Counter(reason for _, reason in self.failures).most_common(1)
        example = next(clip for clip, why in self.failures if why == reason)
        hint = " If the files are in another folder, name it with --videos." * (reason == MISSING)
        return DancerecError(
            f"{headline}. For example, {example.path} {reason}.{hint} See {ledger}."
        )

    def _cut(self, cluster: Cluster, store: Store) -> None:
        """Puts their windows in the place of `clips`, if the settings ask for that."""
        if not self.settings.windows.length:
            return
        features = {"windows": Windows(self.settings.windows)}
        keys, tables = self._keys(), store.tables(features)
        due = compress(self._sources(), Stored.find(keys, tables).lacks("windows"))
        orders = {source.key: Order(source, ("windows",)) for source in due}
        self._tally = cluster.extract([*orders.values()], features, store, "Cutting")
        cuts = self.settle(Stored.find(keys, tables).load_all("windows"), self.settings)
        self.require_any_usable()
        recipe = features["windows"].recipe
        self.clips = [w for clip, cut in cuts for w in clip.cut(cut["seconds"].tolist(), recipe)]
        self._corpus_size = len(self.clips)

    def _pilot(self, lacking: np.ndarray) -> np.ndarray:
        """Cuts `clips` down to the sample, if there is one, and the rows of `lacking` with them."""
        if not self._sample:
            return lacking
        due, in_a_row = np.flatnonzero(lacking.any(axis=1)), bool(self.clips[0].whole)
        chosen = pilot.choose(due, len(self.clips), self._sample, self.settings.seed, in_a_row)
        self.clips = [self.clips[n] for n in chosen]
        return lacking[chosen]

    def _order(
        self, cluster: Cluster, lacking: np.ndarray, into: Store | Judge, title: str
    ) -> bool:
        """Extracts the (clips, features) that are `lacking`. False if nothing has changed."""
        lacking, names = self._pilot(lacking), np.array(list(self.features))
        sources = self._sources()
        members: dict[str, dict[str, int]] = defaultdict(dict)  # a recording's clips, by their keys
        for n in np.flatnonzero(lacking.any(axis=1)).tolist():
            members[sources[n].cut_from or sources[n].key][sources[n].key] = n

        def order(clips: list[int]) -> Order:
            features = tuple(names[lacking[clips].any(axis=0)].tolist())
            if (whole := self.clips[clips[0]].whole) and whole.source:
                return Order(whole.source, features, tuple(sources[n] for n in clips))
            return Order(sources[clips[0]], features)

        orders = [order([*clips.values()]) for clips in members.values()]
        self._tally = cluster.extract(orders, self.features, into, title)
        self._ordered = {key for clips in members.values() for key in clips}
        return bool(orders or self._sample)

    def _keep(self, usable: Iterable[bool], reason: str) -> list[int]:
        """Moves the other clips to the failures. Returns the kept ones' former positions."""
        kept = []
        for index, (clip, is_usable) in enumerate(zip(self.clips, usable, strict=True)):
            if is_usable:
                kept.append(index)
            else:
                assert clip.source
                self.failures.append((clip, self._tally.failures.get(clip.source.key, reason)))
        self.clips = [self.clips[index] for index in kept]
        outputs.write_failures(self.out, self.failures)
        return kept

    def _sources(self) -> list[Source]:
        return [clip.source for clip in self.clips if clip.source]

    def _keys(self) -> list[str]:
        return [source.key for source in self._sources()]


def _with_published_images(settings: Settings, sources: Sequence[Source]) -> Settings:
    for layer in ("flow", "pose") if settings.corpus.published_images else ():
        if 2 * sum(layer in (source.layers or ()) for source in sources) > len(sources):
            log.info("Using the published %s images, which the model will need too", layer)
            settings = settings.changed({f"{layer}.method": "published"})
    return settings
