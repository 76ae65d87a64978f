"""`index`: an archive's windows, embedded for search. Its features stay in the store for later."""

import io
import json
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import safetensors.numpy

from dancerec.config.settings import Settings
from dancerec.corpus.manifest import Manifest
from dancerec.corpus.reader import Corpus
from dancerec.errors import UsageError
from dancerec.features.store import StoredClips
from dancerec.inference import suggestions
from dancerec.inference.embeddings import STILL, Embed, fit_projections
from dancerec.inference.search import EMBEDDINGS, PROJECTIONS
from dancerec.media.windows import over_pieces, shared_pieces
from dancerec.pipeline import results
from dancerec.pipeline.job import Job, open_out, read_manifest, refuse_training_results
from dancerec.streams import features_for, weights_for
from dancerec.streams.base import RESULT
from dancerec.utils.progress import Stopwatch

_SAMPLE = 600  # windows, on which the principal components are found
_WINDOWS_AT_ONCE = 50_000


def index(
    corpus: Corpus, *, out: str, store: str | None = None, settings: Settings
) -> dict[str, Any]:
    clock, features, describe = Stopwatch(), features_for(settings), Embed(settings)
    if not describe.kinds:
        raise UsageError("An index needs xclip, movement or rhythm among --streams.")
    manifest = read_manifest(corpus, settings, is_archive=True)
    with open_out(out, corpus) as folder:
        refuse_training_results(folder)
        folder.require_replaceable("metrics.json", EMBEDDINGS, PROJECTIONS)
        store, weights = store or folder.path("features"), weights_for(features.values(), manifest)
        with Job.start(manifest, settings, folder, store, weights) as job:
            windows = _windows(job, manifest)
            with clock("extract"):
                _, extracted = job.cluster.extract_pieces(windows.usable, features, job.store)
            with clock("embed"):
                sample = _sample(windows.usable, _SAMPLE)
                _, described, _ = job.extract(sample, features, describe, title="Describing")
                projections = fit_projections(list(described.load_by_key(RESULT).values()))
                embed = Embed(settings, projections)
                windows, stored, stats = job.extract(windows, features, embed, title="Embedding")
            windows = windows.with_columns(
                extracted=[key in extracted.keys for key in windows.keys]
            )
            windows = windows.without_gaps(stats.failures)
            figures = {"clips": results.counts(windows.by_recording()), "windows": len(stored)}
            files = {
                EMBEDDINGS: _embeddings(windows.usable, stored, embed.kinds, settings),
                PROJECTIONS: safetensors.numpy.save(projections),
                "to-label.csv": results.to_label_csv(_varied(windows.usable, stored)),
            }
            return job.finish(windows, figures | {"seconds": clock.read()}, files, "")


def _windows(job: Job, manifest: Manifest) -> Manifest:
    manifest, measured = job.measure(job.keyed(manifest))
    edges = {key: shared_pieces(one.seconds) for key, one in measured.items()}
    spans = {
        k: over_pieces(edges[k], *one.stretch(manifest.sources[k])) for k, one in measured.items()
    }
    return replace(manifest.cut(spans, "index"), piece_edges=edges)


def _sample(windows: Manifest, count: int) -> Manifest:
    """Keys are hashes, so the lowest are a random sample, whatever the archive's order."""
    return windows.take(np.sort(windows["key"].argsort()[:count]))


def _embeddings(
    windows: Manifest, stored: StoredClips, kinds: list[str], settings: Settings
) -> bytes:
    places = windows.table.select(["path", "start", "end"])
    schema = pa.schema([*places.schema, *((kind, pa.list_(pa.float16())) for kind in kinds)])
    parts = []
    for first in range(0, len(stored), _WINDOWS_AT_ONCE):
        last = min(first + _WINDOWS_AT_ONCE, len(stored))
        own = list(filter(None, stored.take(range(first, last)).load_all(RESULT)))
        vectors = ([one.get(kind) for one in own] for kind in kinds)
        parts.append(pa.table([*places[first:last].columns, *vectors], schema=schema))
    table = pa.concat_tables(parts or [schema.empty_table()])
    table = table.drop_columns([kind for kind in kinds if table[kind].null_count == len(table)])
    table = table.replace_schema_metadata({"settings": json.dumps(settings.recipe())})
    pq.write_table(table, buffer := io.BytesIO(), use_dictionary=["path"])
    return buffer.getvalue()


def _varied(windows: Manifest, stored: StoredClips) -> list[suggestions.Suggestion]:
    """Without a model, every window is as doubtful as any other."""
    windows = windows.where(suggestions.candidates(np.random.default_rng(0).random(len(windows))))
    found = list(filter(None, stored.of(windows.keys).load_all(RESULT)))
    windows = windows.where(np.array([STILL not in one for one in found], bool))
    found = [one for one in found if STILL not in one]
    blanks = {kind: np.zeros_like(vector) for one in found for kind, vector in one.items()}
    vectors = np.array([np.concatenate(list((blanks | one).values())) for one in found])
    rows = list(
        windows.take(np.array(suggestions.choose(windows, vectors, np.ones(len(found))), int))
    )
    return [suggestions.Suggestion(row.path, row.start, row.end) for row in rows]
