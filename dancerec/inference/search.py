"""Searching an indexed archive by example or by text. It needs no Ray."""

import io
import json
import os
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import safetensors.numpy

from dancerec import storage
from dancerec.classifiers.distances import unit_rows
from dancerec.config.settings import Settings
from dancerec.corpus.published import KINETICS_400_DANCES
from dancerec.errors import ClipError, DamagedFile, DancerecError, MissingFile, UsageError, suggest
from dancerec.features import make_features
from dancerec.features.base import Arrays, middle_of
from dancerec.features.embedding import encode_texts
from dancerec.features.extractor import Extractor
from dancerec.inference.embeddings import LOOK, MOVEMENT, MUSIC, READS, Embed
from dancerec.inference.recognizer import Location, source_at
from dancerec.media.source import InMemoryClip
from dancerec.media.windows import shared_pieces
from dancerec.utils import hardware

EMBEDDINGS, PROJECTIONS = "embeddings.parquet", "projections.safetensors"

_LONGEST_QUERY_SECONDS = 30
_WINDOWS_PER_HIT = 2000  # at most, among the best that are looked at


@dataclass(frozen=True)
class Hit:
    path: str
    start: float  # seconds
    end: float
    score: float  # the cosine of its best window


class Index:
    """What `dancerec.index` wrote: `Index.load("runs/archive").search("clip.mp4")`."""

    def __init__(
        self, table: pa.Table, settings: Settings, projections: Arrays, device: str | None = None
    ) -> None:
        self._table, self._settings, self._embed = table, settings, Embed(settings, projections)
        self._device = device
        self._columns: dict[str, tuple[np.ndarray, np.ndarray]] = {}

    @classmethod
    def load(cls, out: Location, *, device: str | None = None) -> Self:
        folder = storage.absolute(os.fspath(out))
        try:
            table = pq.read_table(io.BytesIO(storage.read_bytes(storage.join(folder, EMBEDDINGS))))
            projections = safetensors.numpy.load(
                storage.read_bytes(storage.join(folder, PROJECTIONS))
            )
            settings = Settings.from_recipe(json.loads(table.schema.metadata[b"settings"]))
        except MissingFile:
            raise DancerecError(
                f"There is no index in {folder}. `dancerec index` writes one."
            ) from None
        except (pa.ArrowException, OSError, KeyError, TypeError, safetensors.SafetensorError):
            raise DamagedFile(
                f"The index in {folder} is damaged. Run `dancerec index` again."
            ) from None
        return cls(table, settings, projections, device)

    @property
    def kinds(self) -> list[str]:
        """What it can be searched by."""
        return [kind for kind in READS if kind in self._table.column_names]

    def search(
        self,
        clip: Location | InMemoryClip | None = None,
        *,
        text: str | None = None,
        by: str | None = None,
        start_seconds: float | None = None,
        end_seconds: float | None = None,
        top: int = 10,
    ) -> list[Hit]:
        """The stretches that are most like a clip, or a part of it, or that best fit a text."""
        if (clip is None) == (not (text or "").strip()):
            raise UsageError("Search by either a clip or --text.")
        if text and (by not in (None, LOOK) or (start_seconds, end_seconds) != (None, None)):
            raise UsageError(
                "--text is compared with the look, and takes no --by, --start or --end."
            )
        if by and by not in READS:
            raise UsageError(f"There is no search by {by!r}. {suggest(by, READS)}")
        if (by := LOOK if text else by) and by not in self.kinds:
            raise DancerecError(f"This index has no {by}, but only {' and '.join(self.kinds)}.")
        if clip is not None:
            return self.nearest(*self._query(clip, by, start_seconds, end_seconds), top=top)
        texts, device = (
            [str(text), *sorted(KINETICS_400_DANCES)],
            hardware.choose_device(self._device),
        )
        meanings = unit_rows(encode_texts(texts, device)[1].cpu().numpy())
        # Some pictures suit every text, so most of what all dances' names share is taken out.
        return self.nearest(
            LOOK, unit_rows(meanings[0] - 0.75 * meanings[1:].mean(axis=0)), top=top
        )

    def nearest(self, kind: str, query: np.ndarray, *, top: int = 10) -> list[Hit]:
        """A window joins a better hit that it touches, if its score is nearer that than usual."""
        if top < 1:
            raise UsageError(f"--top must be at least 1, not {top}.")
        rows, vectors = self._column(kind)
        scores = vectors @ query.astype(np.float32)
        count = min(top * _WINDOWS_PER_HIT, len(scores))
        usual = np.median(scores[:: len(scores) // 10_000 + 1])
        best = np.argpartition(-scores, count - 1)[:count]
        best = best[np.argsort(-scores[best], kind="stable")]
        windows = self._places.take(rows[best]).to_pydict().values()
        found: dict[str, list[Hit]] = {}
        for path, start, end, score in zip(*windows, scores[best].tolist(), strict=True):
            own = found.setdefault(path, [])
            touching = [hit for hit in own if hit.start <= end and start <= hit.end]
            peak = max((hit.score for hit in touching), default=score)
            if touching and score >= (peak + usual) / 2:
                edges = [start, end, *(at for hit in touching for at in (hit.start, hit.end))]
                own[:] = [
                    *(hit for hit in own if hit not in touching),
                    Hit(path, min(edges), max(edges), peak),
                ]
            elif not touching and (len(found) <= 2 * top or own):
                own.append(Hit(path, start, end, score))
        hits = (hit for own in found.values() for hit in own)
        return sorted(hits, key=lambda hit: -hit.score)[:top]

    @cached_property
    def _places(self) -> pa.Table:
        return self._table.select(["path", "start", "end"]).combine_chunks()

    def _column(self, kind: str) -> tuple[np.ndarray, np.ndarray]:
        """The rows that have that vector, and the vectors."""
        if kind not in self._columns:
            rows = np.flatnonzero(self._table[kind].is_valid())
            values = np.concatenate(pc.list_flatten(self._table[kind]).chunks, dtype=np.float32)
            self._columns[kind] = rows, values.reshape(len(rows), -1)
        return self._columns[kind]

    def _query(
        self, clip: Location | InMemoryClip, by: str | None, start: float | None, end: float | None
    ) -> tuple[str, np.ndarray]:
        source = source_at(clip, start, end, self._settings.corpus.openpose_rate)
        contents = self._extractor.contents(source)
        has = {
            LOOK: contents.layers,
            MOVEMENT: contents.layers or contents.has_joints,
            MUSIC: contents.has_audio,
        }
        kind = by or next((kind for kind in self.kinds if has[kind]), self.kinds[0])
        first, last = middle_of(*contents.stretch(source), _LONGEST_QUERY_SECONDS)
        edges = first + shared_pieces(last - first)
        [features] = self._extractor.sweep(source, np.array([[first, last]]), edges, READS[kind])
        if isinstance(features, ClipError):
            raise features
        if kind not in (vectors := self._embed([features])[0] or {}):
            raise ClipError(f"has no {kind} to search by")
        return kind, vectors[kind]

    @cached_property
    def _extractor(self) -> Extractor:
        features = make_features(
            (name for kind in self.kinds for name in READS[kind]), self._settings
        )
        timeout = self._settings.resources.decode_timeout_seconds
        device = hardware.choose_device(self._device)
        return Extractor(features, device=device, timeout_seconds=timeout)
