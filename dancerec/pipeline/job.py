"""What the jobs share: a corpus's manifest, OUT, a cluster, and extraction."""

import json
import logging
import posixpath
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dancerec import storage
from dancerec.config.settings import Settings, WindowSettings
from dancerec.corpus.clip import NO_SUCH_FILE
from dancerec.corpus.groups import merge_groups
from dancerec.corpus.manifest import FAILED, MISSING, Manifest
from dancerec.corpus.reader import Corpus, read_corpus
from dancerec.corpus.related import Grouping, join_related, signatures, sources_to_compare, summary
from dancerec.distributed.step import Stats
from dancerec.errors import ClipError, DancerecError
from dancerec.evaluation.report import render_report
from dancerec.evaluation.report.thumbnail import thumbnail
from dancerec.features.activity import ACTIVITY
from dancerec.features.base import Arrays, Feature
from dancerec.features.store import Store, StoredClips, Table
from dancerec.features.store.files import KnownFiles
from dancerec.features.weights import Weights
from dancerec.inference.answers import sample_windows
from dancerec.inference.model import no_input
from dancerec.inference.predictions import Predictions, TopK
from dancerec.media.decoder import Decoder
from dancerec.media.source import REVISION, Contents, Source
from dancerec.media.windows import cut, own_pieces, shared_pieces
from dancerec.pipeline import moved_files, pilot, results
from dancerec.pipeline.output_folder import MODEL, OutputFolder
from dancerec.pipeline.results import NamedFiles
from dancerec.streams.base import ClipTransform

if TYPE_CHECKING:
    from dancerec.distributed.cluster import Cluster

log = logging.getLogger(__name__)

_SHOWN_GROUPS = 200


def read_manifest(corpus: Corpus, settings: Settings, *, is_archive: bool = False) -> Manifest:
    manifest = read_corpus(corpus, settings.corpus, is_archive=is_archive)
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
    inputs = corpus if isinstance(corpus, list) else [corpus]
    return OutputFolder.open(out, [storage.absolute(one) for one in inputs if isinstance(one, str)])


def refuse_training_results(folder: OutputFolder) -> None:
    if folder.has(MODEL):
        raise DancerecError(
            f"{folder.location} holds a training run's results. Choose another --out."
        )


def aside(folder: OutputFolder, name: str) -> str:
    """What a lesser job's file names start with, so that they never replace a whole job's."""
    if not any(map(folder.has, ("predictions.csv", "segments.csv", "embeddings.parquet", MODEL))):
        return ""
    log.info("%s holds results already, so these go to its folder %s", folder.location, name)
    return f"{name}/"


@dataclass(frozen=True)
class Job:
    settings: Settings
    folder: OutputFolder
    cluster: "Cluster"
    store: Store  # of features or, if none are kept, of the job's own work
    files: KnownFiles  # that store's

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
        from dancerec.distributed.cluster import Cluster  # only now, since Ray is slow to import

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
            own = Store(store) if store else cluster.work
            yield cls(settings, folder, cluster, own, KnownFiles(own.location))

    def clips_of(self, manifest: Manifest) -> Manifest:
        """Ready for extraction: cut into windows, if the settings ask for that."""
        manifest, windows = self.keyed(manifest), self.settings.windows
        if not windows.length:
            return self._with_known_pieces(manifest)
        recipe = [1, windows.recipe()]
        table = self.store.table("windows", recipe)
        manifest, cuts = self._probe("Cutting", partial(_windows, windows), manifest, table)
        edges = {key: own_pieces(one["stretch"], one["seconds"]) for key, one in cuts.items()}
        spans = {key: one["seconds"] for key, one in cuts.items()}
        return replace(manifest.cut(spans, recipe), piece_edges=edges)

    def keyed(self, manifest: Manifest) -> Manifest:
        """Files that have been moved or copied get the keys that they had.

        Those that an earlier release misread get new ones, so that nothing made then is reused.
        """
        manifest = moved_files.recognise(manifest, self.files, self.cluster.digests)
        if not (self.store.may_hold_misread or self.cluster.work.may_hold_misread):
            return manifest
        table = self.cluster.work.table("revisions", REVISION)
        manifest, found = self._probe("Checking files", _revision, manifest, table)
        revisions = {key: int(arrays["revision"][0]) for key, arrays in found.items()}
        return manifest.with_sources(
            {k: replace(manifest.sources[k], revision=n) for k, n in revisions.items() if n > 1}
        )

    def measure(self, manifest: Manifest) -> tuple[Manifest, dict[str, Contents]]:
        """By key, how long each clip's whole recording lasts. A file is opened for that once."""
        wholes = {key: manifest.sources[key].whole for key in manifest.usable.keys}
        sources = {whole.key: whole for whole in wholes.values()}
        found, stats = self.cluster.probe("Measuring", _length, sources, self._lengths)
        measured, failures = {}, {}
        for key, whole in wholes.items():
            try:
                if whole.key in stats.failures:
                    raise ClipError(stats.failures[whole.key])
                measured[key] = _contents(found[whole.key], manifest.sources[key])
            except ClipError as error:
                failures[key] = str(error)
        require_usable(manifest := manifest.with_failures(failures), folder=self.folder)
        return manifest, measured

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
        title: str = "Extracting",
    ) -> tuple[Manifest, StoredClips, Stats]:
        """Stores the features that are lacking or, with a `transform`, only its result of them.

        With a `sample`, the manifest that comes back has only that many usable clips. With
        `keeps_stills`, a picture in which no stream finds its input does not fail yet.
        """
        tables = self.cluster.results(transform) if transform else self.store.tables(features)
        if sample:
            lacking = StoredClips.find(manifest.usable.keys, tables).lacking()
            manifest = pilot.choose(manifest, lacking, sample, self.settings.seed)
        stored, stats = self.cluster.extract(
            title, manifest.usable, features, self.store, transform
        )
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
        moved_files.remember(manifest, self.files, self.cluster.digests)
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
        files = files | self._record_files(manifest, figures, prefix)
        self.folder.commit((prefix + name, data) for name, data in files.items())
        return figures | {"folder": self.folder.path(prefix).rstrip("/")}

    def thumbnails(self, clips: Manifest) -> list[Arrays | None]:
        sources = {row.key: clips.source(row) for row in clips}
        table = self.cluster.work.table("thumbnail", [1])
        found, _ = self.cluster.probe("Drawing thumbnails", thumbnail, sources, table)
        return [found.get(key) for key in clips.keys]

    def report_files(
        self, manifest: Manifest, figures: dict[str, Any], shown: dict[str, Any]
    ) -> dict[str, bytes]:
        """The report, and the files that it can be made from again."""
        shown = shown | {"related": summary(manifest)[:_SHOWN_GROUPS]}
        files = {"report.json": json.dumps(shown).encode()} | self._record_files(manifest, figures)
        page = render_report(self.folder.location.rpartition("/")[2], files, self.settings.families)
        return {"report.html": page} | files

    def project(
        self, whole: Manifest, sampled: Manifest, stats: Stats, *, is_cut: bool = False
    ) -> Any:
        """A pilot's figures. `is_cut` if the recordings of `sampled` were taken in pieces."""
        sampled = sampled.where(sampled.is_usable & sampled["extracted"])
        if not (stats.timed_clips and len(sampled)):
            return None
        measured = {} if sampled.has_windows else self.measure(sampled)[1]
        capacity = self.cluster.grown()
        return pilot.project(stats, whole.usable, sampled, measured, capacity, is_cut=is_cut)

    def _record_files(
        self, manifest: Manifest, figures: dict[str, Any], prefix: str = ""
    ) -> dict[str, bytes]:
        store = self.store.location
        if store.startswith(f"{self.folder.location}/"):  # so that they can be moved together
            store = posixpath.relpath(store, self.folder.path(prefix))
        return results.record_files(manifest, self.settings, figures, store)

    @property
    def _lengths(self) -> Table:
        return self.store.table("lengths", 1)

    def _with_known_pieces(self, manifest: Manifest) -> Manifest:
        """Stretches of recordings that the store has in pieces need no decoding."""
        if not len(self._lengths.index()):
            return manifest
        sources = {
            k: one for k, one in manifest.sources.items() if one.start_seconds or one.end_seconds
        }
        wholes, edges = [source.whole.key for source in sources.values()], dict[str, np.ndarray]()
        lengths = StoredClips.find(wholes, {"": self._lengths}).load_all("")
        for (key, source), length in zip(sources.items(), lengths, strict=True):
            with suppress(ClipError):  # which extraction will report
                edges |= {key: shared_pieces(_contents(length, source).seconds)} if length else {}
        return replace(manifest, piece_edges=edges)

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


def _length(decoder: Decoder, source: Source) -> Arrays:
    return {"seconds": np.array([decoder.contents(source).seconds])}


def _contents(length: Arrays, source: Source) -> Contents:
    """Raises unless the recording holds that stretch."""
    contents = Contents(length["seconds"].item(), has_audio=False, digest="")
    contents.stretch(source)
    return contents


def _sample_windows(clip_seconds: float, decoder: Decoder, source: Source) -> Arrays:
    return {"seconds": sample_windows(*decoder.contents(source).stretch(source), clip_seconds)}


def _windows(settings: WindowSettings, decoder: Decoder, source: Source) -> Arrays:
    contents = decoder.contents(source)
    stretch = contents.stretch(source)
    return {"seconds": cut(contents, *stretch, settings), "stretch": np.array(stretch)}
