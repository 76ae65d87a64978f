"""A corpus's way through a job: which clips are still in it, which failed, and why."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from dancerec import storage
from dancerec.config import Settings
from dancerec.corpus import read_corpus
from dancerec.corpus.clip import MISSING, SPLITS, Clip
from dancerec.distributed.cluster import Cluster
from dancerec.distributed.extract import Order, Tally
from dancerec.errors import DancerecError
from dancerec.features.base import Arrays
from dancerec.media.source import Source
from dancerec.model import Judge, no_input
from dancerec.pipeline import outputs, pilot
from dancerec.store import Store, Stored
from dancerec.streams import features_for, make_streams
from dancerec.streams.base import RESULT, Examples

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

    def extract(self, cluster: Cluster, store: Store) -> Stored:
        """Extracts what the store lacks. Returns where the features of `clips` are."""
        tables = store.tables(self.features)
        stored = Stored.find(self._keys(), tables)
        lacking = np.column_stack([stored.lacks(name) for name in tables])
        if self._order(cluster, lacking, store):
            stored = Stored.find(self._keys(), tables)
        streams = make_streams(self.settings).values()
        usable = np.any([stored.has_input(stream.reads) for stream in streams], axis=0)
        whole = ~np.any([stored.lacks(name) for name in tables], axis=0)
        kept = self._keep(usable & whole, no_input(self.settings))
        return stored if len(kept) == len(stored) else stored.take(kept)

    def label(self, cluster: Cluster, judge: Judge, store: Store | None) -> list[Arrays | None]:
        """The verdict on each of `clips`, keeping their features only if there is a `store`."""
        if store:
            return cluster.read("Labelling", judge, self.extract(cluster, store))
        lacking = cluster.results(judge, self._keys()).lacks(RESULT)
        self._order(cluster, np.repeat(lacking[:, None], len(self.features), axis=1), judge)
        return cluster.results(judge, self._keys()).load_all(RESULT)

    def settle(
        self, verdicts: Sequence[Arrays | None], recipe: Settings
    ) -> list[tuple[Clip, Arrays]]:
        """Pairs `clips` with their verdicts. Those without one have failed."""
        self._keep([verdict is not None for verdict in verdicts], no_input(recipe))
        return list(zip(self.clips, filter(None, verdicts), strict=True))

    def examples(self, stored: Stored) -> tuple[list[str], Examples, Examples]:
        """The classes, and the training and validation clips. Test labels are not looked at."""
        classes = sorted({clip.label or "" for clip in self.clips if clip.split == "train"} - {""})
        numbers = {label: number for number, label in enumerate(classes)}

        def of(split: str) -> Examples:
            chosen = [
                (clip.path, clip.start or 0, index)
                for index, clip in enumerate(self.clips)
                if clip.split == split and clip.label in numbers and not clip.leaks
            ]
            indices = [index for *_, index in sorted(chosen)]  # whatever the table's order
            labels = np.array([numbers[self.clips[n].label or ""] for n in indices], int)
            groups: dict[str, int] = {}
            members = [groups.setdefault(self.clips[n].group, len(groups)) for n in indices]
            return Examples(stored.take(indices), labels, np.array(members, int))

        return classes, of("train"), of("val")

    def some_files(self) -> list[str]:
        """A few files from across the corpus, for nodes to prove that they see it."""
        spread = self._sources()[:: len(self.clips) // 3 + 1]
        return list(storage.stat_many(source.location for source in spread))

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
        lost = sum(bool(clip.source) or not clip.may_be_missing for clip, _ in self.failures)
        if lost > len(self.clips):
            raise self._refusal(
                f"Most clips cannot be used ({lost:,} of {lost + len(self.clips):,})"
            )

    def _refusal(self, headline: str) -> DancerecError:
        ledger = outputs.write_failures(self.out, self.failures)
        [(reason, _)] = Counter(reason for _, reason in self.failures).most_common(1)
        example = next(clip for clip, why in self.failures if why == reason)
        hint = " If the files are in another folder, name it with --videos." * (reason == MISSING)
        return DancerecError(
            f"{headline}. For example, {example.path} {reason}.{hint} See {ledger}."
        )

    def _order(self, cluster: Cluster, lacking: np.ndarray, into: Store | Judge) -> bool:
        """Extracts the (clips, features) that are `lacking`. False if nothing has changed."""
        due = np.flatnonzero(lacking.any(axis=1))
        if self._sample:
            due = pilot.choose(due, len(self.clips), self._sample, self.settings.seed)
            self.clips, lacking = [self.clips[n] for n in due], lacking[due]
            due = np.flatnonzero(lacking.any(axis=1))
        sources, names = self._sources(), np.array(list(self.features))
        orders = {sources[n].key: Order(sources[n], tuple(names[lacking[n]].tolist())) for n in due}
        self._tally = cluster.extract(list(orders.values()), self.features, into)
        self._ordered = set(orders)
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
