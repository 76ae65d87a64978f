"""What the jobs share: a corpus's manifest, OUT, a cluster, and extraction."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dancerec import storage
from dancerec.config.settings import Settings, WindowSettings
from dancerec.corpus.clip import NO_SUCH_FILE
from dancerec.corpus.groups import merge_groups
from dancerec.corpus.manifest import FAILED, MISSING, Manifest
from dancerec.corpus.reader import Corpus, read_corpus
from dancerec.corpus.related import Grouping, join_related, signatures, sources_to_compare
from dancerec.distributed.cluster import Cluster
from dancerec.distributed.map import Stats
from dancerec.errors import DancerecError
from dancerec.features.activity import ACTIVITY
from dancerec.features.base import Arrays, Feature
from dancerec.features.store import Store, StoredClips, Table
from dancerec.features.weights import Weights
from dancerec.inference.answers import sample_windows
from dancerec.inference.model import no_input
from dancerec.inference.predictions import Predictions, TopK
from dancerec.media.decoder import Decoder
from dancerec.media.source import REVISION, Source
from dancerec.media.windows import cut
from dancerec.pipeline import pilot, results
from dancerec.pipeline.output_folder import MODEL, OutputFolder
from dancerec.pipeline.results import NamedFiles
from dancerec.streams.base import ClipTransform

log = logging.getLogger(__name__)


def read_manifest(corpus: Corpus, settings: Settings) -> Manifest:
    manifest = read_corpus(corpus, settings.corpus)
    found = manifest.is_usable.sum()
    missing = f", and {len(manifest) - found:,} are missing" if found < len(manifest) else ""
    log.info("Found %s clips%s", f"{found:,}", missing)
    require_usable(manifest)
    return manifest


def with_published_images(settings: Settings, manifest: Manifest) -> Settings:
    sources = manifest.sources.values()
    for layer in ("flow", "pose") if settings.corpus.published_images else ():
        if 2 * sum(layer in (source.layers or ()) for source in sources) > len(sources):
            log.info("Using the published %s images, which the model will need too", layer)
            settings = settings.changed({f"{layer}.method": "published"})
    return settings


def require_usable(
    manifest: Manifest, *, most: bool = False, folder: OutputFolder | None = None
) -> None:
    """Refuses unless some clip is usable, or `most` are. A `folder` may get failures.csv."""
    kept = set(manifest["row"][manifest.is_usable])
    lost = len(set(manifest["row"][np.isin(manifest["status"], [FAILED, MISSING])]) - kept)
    if kept and not (most and lost > len(kept)):
        return
    failed = manifest.where(~manifest.is_usable)
    [(reason, _)] = Counter(failed["reason"]).most_common(1)
    example = next(row.path for row in failed if row.reason == reason)
    hint = " If the files are in another folder, name it with --videos." * (reason == NO_SUCH_FILE)
    where = "`dancerec check` lists them all"
    if folder and not folder.has("metrics.json"):  # earlier results stay as they are
        folder.commit({"failures.csv": results.failures_csv(manifest)}.items())
        where = f"See {folder.path('failures.csv')}"
    most_lost = f"Most clips cannot be used ({lost:,} of {lost + len(kept):,})"
    headline = most_lost if kept else "No clip can be used"
    raise DancerecError(f"{headline}. For example, {example} {reason}.{hint} {where}.")


def open_out(out: str, corpus: Corpus) -> AbstractContextManager[OutputFolder]:
    return OutputFolder.open(out, [storage.absolute(corpus)] if isinstance(corpus, str) else [])


def aside(folder: OutputFolder, name: str) -> str:
    """What a lesser job's file names start with, so that they never replace a whole job's."""
    if not any(map(folder.has, ("predictions.csv", "segments.csv", MODEL))):
        return ""
    log.info("%s holds results already, so these go to its folder %s", folder.location, name)
    return f"{name}/"


@dataclass(frozen=True)
class Job:
    settings: Settings
    folder: OutputFolder
    cluster: Cluster
    store: Store  # of features or, if none are kept, of the job's own work

    @classmethod
    @contextmanager
    def start(
        cls,
        manifest: Manifest,
        settings: Settings,
        folder: OutputFolder,
        store: str | None,
        weights: Sequence[Weights],
        inputs: Sequence[str] = (),
    ) -> Iterator[Self]:
        """On a cluster whose nodes have proved that they see a few files from across the corpus."""
        spread = islice(manifest.sources.values(), 0, None, len(manifest.sources) // 3 + 1)
        with (
            folder.log_name() as log_name,
            Cluster.open(
                settings.resources,
                out=folder.location,
                log_name=log_name,
                store=store,
                inputs=[*storage.stat_many(source.location for source in spread), *inputs],
                weights=weights,
            ) as cluster,
        ):
            yield cls(settings, folder, cluster, Store(store) if store else cluster.work)

    def clips_of(self, manifest: Manifest) -> Manifest:
        """Ready for extraction: cut into windows, if the settings ask for that."""
        manifest, windows = self.revised(manifest), self.settings.windows
        return self.cut(manifest, windows, "windows")[0] if windows.length else manifest

    def revised(self, manifest: Manifest) -> Manifest:
        """Files that an earlier release misread get new keys, so nothing made then is reused."""
        if not (self.store.may_hold_misread or self.cluster.work.may_hold_misread):
            return manifest
        table = self.cluster.work.table("revisions", REVISION)
        manifest, found = self._probe("Checking files", _revision, manifest, table)
        revisions = {key: int(arrays["revision"][0]) for key, arrays in found.items()}
        return manifest.with_sources(
            {k: replace(manifest.sources[k], revision=n) for k, n in revisions.items() if n > 1}
        )

    def cut(
        self, manifest: Manifest, windows: WindowSettings, table: str
    ) -> tuple[Manifest, dict[str, Arrays]]:
        """With windows in place of recordings; and by key, their `seconds` and `stretch`."""
        recipe = [1, windows.recipe()]
        read = partial(_windows, windows)
        manifest, cuts = self._probe("Cutting", read, manifest, self.store.table(table, recipe))
        return manifest.cut({key: cut["seconds"] for key, cut in cuts.items()}, recipe), cuts

    def sample_windows(self, manifest: Manifest, clip_seconds: float) -> Manifest:
        """With a few windows in the place of each long clip."""
        recipe, read = ["sample", clip_seconds], partial(_sample_windows, clip_seconds)
        manifest, cuts = self._probe("Cutting", read, manifest, self.store.table("windows", recipe))
        return manifest.cut({key: cut["seconds"] for key, cut in cuts.items()}, recipe)

    def group(self, manifest: Manifest) -> Grouping:
        """Joins the groups of related clips."""
        manifest, table = merge_groups(manifest), self.store.table("signatures", signatures.VERSION)
        sources = sources_to_compare(manifest)
        found, _ = self.cluster.probe("Finding related clips", signatures.signature, sources, table)
        return join_related(manifest, {key: arrays["record"] for key, arrays in found.items()})

    def extract(
        self,
        manifest: Manifest,
        features: Mapping[str, Feature],
        transform: ClipTransform | None = None,
        sample: int | None = None,
        *,
        keeps_stills: bool = False,
    ) -> tuple[Manifest, StoredClips, Stats]:
        """Stores the features that are lacking or, with a `transform`, only its result of them.

        With a `sample`, the manifest that comes back has only that many usable clips. With
        `keeps_stills`, a picture in which no stream finds its input does not fail yet.
        """
        into, title = (transform, "Labelling") if transform else (self.store, "Extracting")
        tables = self.cluster.tables(features, into)
        if sample:
            lacking = StoredClips.find(manifest.usable.keys, tables).lacking()
            manifest = pilot.choose(manifest, lacking, sample, self.settings.seed)
        stored, stats = self.cluster.extract(title, manifest.usable, features, into)
        has_input = np.any(
            [stored.has_input([name]) for name in tables if keeps_stills or name != ACTIVITY],
            axis=0,
        )
        unusable = [*stored.take(np.flatnonzero(~has_input)).keys, *stored.lacking()]
        reasons = dict.fromkeys(unusable, no_input(self.settings)) | stats.failures
        keys = manifest.table["key"]
        manifest = manifest.with_failures(reasons).with_columns(
            digest=stored.digests_of(keys),
            extracted=pc.is_in(keys, pa.array(list(stats.keys), pa.string())),
        )
        return manifest, stored.of(manifest.usable.keys) if reasons else stored, stats

    def predictions(
        self, manifest: Manifest, found: Mapping[str, Arrays], top: TopK
    ) -> tuple[Manifest, Predictions]:
        """Clips that `top` has `found` nothing for have failed."""
        reason = no_input(top.predictor.settings)
        manifest = manifest.with_failures(
            {k: reason for k in manifest.usable.keys if k not in found}
        )
        return manifest, Predictions.of(manifest, found, top)

    def finish(
        self, manifest: Manifest, figures: dict[str, Any], files: NamedFiles, prefix: str
    ) -> dict[str, Any]:
        """Commits a job that makes no model. Returns its figures, with their `folder`."""
        require_usable(manifest, folder=self.folder)
        files = files | results.record_files(manifest, self.settings, figures)
        self.folder.commit((prefix + name, data) for name, data in files.items())
        return figures | {"folder": self.folder.path(prefix).rstrip("/")}

    def _probe(
        self, title: str, read: Callable[..., Arrays], manifest: Manifest, table: Table
    ) -> tuple[Manifest, dict[str, Arrays]]:
        sources = {key: manifest.sources[key] for key in manifest.usable.keys}
        found, stats = self.cluster.probe(title, read, sources, table)
        manifest = manifest.with_failures(stats.failures)
        require_usable(manifest, folder=self.folder)
        return manifest, found


def _revision(decoder: Decoder, source: Source) -> Arrays:
    decoder.contents(source).stretch(source)  # which refuses more than it once did
    return {"revision": np.array([decoder.revision(source)])}


def _sample_windows(clip_seconds: float, decoder: Decoder, source: Source) -> Arrays:
    return {"seconds": sample_windows(*decoder.contents(source).stretch(source), clip_seconds)}


def _windows(settings: WindowSettings, decoder: Decoder, source: Source) -> Arrays:
    contents = decoder.contents(source)
    stretch = contents.stretch(source)
    return {"seconds": cut(contents, *stretch, settings), "stretch": np.array(stretch)}
