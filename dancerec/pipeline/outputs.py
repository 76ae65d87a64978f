"""The files that a job leaves in OUT."""

import io
import json
import logging
from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from dancerec import spreadsheet, storage
from dancerec.config import Settings
from dancerec.corpus.clip import Clip
from dancerec.hashing import content_hash
from dancerec.model import Predictor
from dancerec.segments import Segment
from dancerec.verdicts import Judged, Verdict, by_recording

log = logging.getLogger(__name__)

_PREDICTIONS = ("path", "start", "end", "split", "label", "predicted", "confidence", "unsure")
_SEGMENTS = pa.schema(
    {
        "path": pa.string(),
        "start": pa.float64(),
        "end": pa.float64(),
        "label": pa.string(),
        "confidence": pa.float64(),
    }
)


def write_failures(out: str, failures: Iterable[tuple[Clip, str]]) -> str:
    location = storage.join(out, "failures.csv")
    rows = ((clip.path, clip.start, clip.end, " ".join(why.split())) for clip, why in failures)
    spreadsheet.write(location, ("path", "start", "end", "reason"), rows)
    return location


def write_predictions(out: str, predictor: Predictor, judged: Judged) -> None:
    """A row for each of the corpus's. If they were cut, windows.csv has a row for each window."""

    def row(clip: Clip, verdict: Verdict) -> tuple[object, ...]:
        best, confidence = verdict.answer
        unsure = "true" if predictor.is_unsure(confidence) else "false"
        known = clip.path, clip.start, clip.end, clip.split, clip.label
        return *known, best, round(confidence, 4), unsure

    def write(name: str, rows: Judged) -> None:
        spreadsheet.write(storage.join(out, name), _PREDICTIONS, (row(*one) for one in rows))

    if predictor.settings.windows.length:
        write("windows.csv", judged)
        judged = by_recording(judged)
    write("predictions.csv", judged)


def write_segments(out: str, found: Iterable[tuple[Clip, Sequence[Segment]]]) -> None:
    rows = [{"path": _storable(c.path), **one.to_json()} for c, own in found for one in own]
    parquet = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows, _SEGMENTS), parquet)
    storage.write_bytes(storage.join(out, "segments.parquet"), parquet.getvalue())

    # segments.csv is there to be corrected, so a copy that someone has changed is left alone.
    location = storage.join(out, "segments.csv")
    receipt = storage.join(out, "work", "segments.hash")
    written = storage.stat(receipt) and storage.read_bytes(receipt)
    is_edited = storage.stat(location) and written != _hash_of(location)
    if is_edited:
        location = storage.join(out, "segments-new.csv")
        log.info("segments.csv has been edited, so this run's go to %s", location)
    spreadsheet.write(location, _SEGMENTS.names, ([*row.values()] for row in rows))
    if not is_edited:
        storage.write_bytes(receipt, _hash_of(location))


def write_record(out: str, settings: Settings, figures: dict[str, Any]) -> None:
    storage.write_bytes(storage.join(out, "config.yaml"), settings.to_yaml().encode())
    write_json(storage.join(out, "metrics.json"), figures)


def write_json(location: str, value: object) -> None:
    storage.write_bytes(location, json.dumps(value, indent=2).encode())


def _hash_of(location: str) -> bytes:
    return content_hash(storage.read_bytes(location)).encode()


def _storable(path: str) -> str:
    return path.encode(errors="backslashreplace").decode()
