"""The files that a job leaves in OUT."""

import io
import json
import logging
from collections.abc import Iterable, Sequence
from itertools import count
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


def aside(out: str, name: str) -> str:
    """Where a lesser job's files go, so that they never replace a whole job's."""
    if not storage.stat_many(storage.join(out, f) for f in ("predictions.csv", "segments.csv")):
        return out
    log.info("%s holds results already, so these go to its folder %s", out, name)
    return storage.join(out, name)


def store_of(out: str) -> str:
    """Where features go if no store is named."""
    return storage.join(out, "features")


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

    # The table is there to be corrected, so one that someone has changed is left alone.
    for number in count(1):
        name = "segments.csv" if number == 1 else f"segments-{number}.csv"
        location, receipt = storage.join(out, name), storage.join(out, "work", f"{name}.hash")
        written = storage.stat(receipt) and storage.read_bytes(receipt)
        if not storage.stat(location) or written == _hash_of(location):
            break
    if number > 1:
        log.info("segments.csv has been edited, so this run's table is %s", name)
    spreadsheet.write(location, _SEGMENTS.names, ([*row.values()] for row in rows))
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
