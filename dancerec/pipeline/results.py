"""What each file in OUT holds."""

import io
import json
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from dancerec.config.settings import Settings
from dancerec.corpus.manifest import MISSING, NOT_DOWNLOADED, Manifest
from dancerec.inference.predictions import Predictions
from dancerec.inference.suggestions import Suggestion, Suspect
from dancerec.inference.timeline import Segment
from dancerec.storage.spreadsheet import to_csv

NamedFiles = dict[str, bytes | None]

_PREDICTIONS = ("path", "start", "end", "split", "label", "predicted", "confidence", "unsure")
_GROUPS = ("path", "start", "end", "label", "group", "grouped_by")
_SEGMENTS = pa.schema(
    {
        "path": pa.string(),
        "start": pa.float64(),
        "end": pa.float64(),
        "label": pa.string(),
        "confidence": pa.float64(),
    }
)


def counts(manifest: Manifest) -> dict[str, int]:
    usable, statuses = manifest.is_usable, Counter(manifest["status"])
    splits = Counter(manifest["split"][manifest.is_labelled])
    extracted = int(manifest["extracted"][usable].sum())
    return {
        "train": splits["train"],
        "val": splits["val"],
        "test": int(manifest.is_held_out.sum()),
        "failed": int((~usable).sum()),
        "extracted": extracted,
        "reused": int(usable.sum()) - extracted,
        "missing": statuses[MISSING] + statuses[NOT_DOWNLOADED],
        "leaking": int((manifest.is_held_out & ~manifest.is_tested).sum()),
    }


def failures_csv(manifest: Manifest) -> bytes:
    failed = manifest.where(~manifest.is_usable)
    rows = ((row.path, row.start, row.end, " ".join(str(row.reason).split())) for row in failed)
    return to_csv(("path", "start", "end", "reason"), rows)


def prediction_files(predictions: Predictions) -> NamedFiles:
    """A row for each of the corpus's. If they were cut, windows.csv has a row for each window."""

    def table(own: Predictions) -> bytes:
        answers = zip(own.clips, *own.by("model"), own.reasons, strict=True)
        rows = (
            (
                *(row.path, row.start, row.end, "test" if row.fold is not None else row.split),
                row.label,
                # A labelled clip keeps its guess, which the figures count.
                None if reason == "no dance" and not row.label else best,
                *(round(confidence, 4), "true" if reason else "false", reason),
            )
            for row, best, confidence, reason in answers
        )
        return to_csv((*_PREDICTIONS, "reason"), rows)

    if not predictions.clips.has_windows:
        return {"predictions.csv": table(predictions), "windows.csv": None}
    return {"predictions.csv": table(predictions.by_recording()), "windows.csv": table(predictions)}


def groups_csv(manifest: Manifest, listed: Manifest) -> bytes:
    """The manifest as a corpus, in which a person can correct the groups.

    Its splits are those of `listed`, the corpus as it was read.
    """
    clips = manifest.usable.recordings()[0] if manifest.has_windows else manifest.usable
    columns = {name: clips.table[name].to_pylist() for name in _GROUPS}
    columns["group"] = [group.removeprefix(clips.root) for group in columns["group"]]
    if listed.listed_splits:
        columns["split"] = listed["split"][clips["row"]].tolist()
    sources = [clips.sources[row.recording or row.key] for row in clips]
    if any(source.prefers_sound for source in sources):
        columns["sound"] = [s.sound.location if s.sound else None for s in sources]
    return to_csv(list(columns), zip(*columns.values(), strict=True))


def to_label_csv(suggestions: Sequence[Suggestion]) -> bytes | None:
    """A corpus, once its labels are filled in."""
    rows = ((*one[:3], None, *one[3:]) for one in suggestions)
    return to_csv(("path", "start", "end", "label", "guess", "why"), rows) if suggestions else None


def suspects_csv(suspects: Iterable[Suspect]) -> bytes:
    return to_csv(Suspect._fields, suspects)


def segment_files(found: Iterable[tuple[str, Segment]]) -> NamedFiles:
    rows = [{"path": path, **segment.to_json()} for path, segment in found]
    return {
        "segments.parquet": _to_parquet(pa.Table.from_pylist(rows, _SEGMENTS)),
        "segments.csv": to_csv(_SEGMENTS.names, ([*row.values()] for row in rows)),
    }


def record_files(
    manifest: Manifest, settings: Settings, figures: dict[str, Any], store: str
) -> dict[str, bytes]:
    """What every job leaves."""
    notes = {"splits": split_rule_of(manifest, settings), "store": store}
    notes["settings"] = json.dumps(settings.recipe())
    return {
        "manifest.parquet": _to_parquet(manifest.table.replace_schema_metadata(notes)),
        "failures.csv": failures_csv(manifest),
        "config.yaml": settings.to_yaml().encode(),
        "metrics.json": to_json(figures),
    }


def split_rule_of(manifest: Manifest, settings: Settings) -> str:
    """Changes when the user asks for other splits, and not when clips come and go."""
    return json.dumps([settings.seed, bool(settings.cross_validate), manifest.listed_splits])


def to_json(value: object) -> bytes:
    return json.dumps(value, indent=2).encode()


def _to_parquet(table: pa.Table) -> bytes:
    pq.write_table(table, buffer := io.BytesIO(), compression="zstd")
    return buffer.getvalue()
