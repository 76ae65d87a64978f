"""What a finished run in OUT means for the next: which splits to keep, and whether to go on."""

import io
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import yaml

from dancerec import storage
from dancerec.config.settings import Settings
from dancerec.corpus.manifest import Manifest
from dancerec.corpus.splits import EarlierSplits
from dancerec.corpus.tables import parse_seconds
from dancerec.errors import DamagedFile, DancerecError, MissingFile
from dancerec.inference.model import Model
from dancerec.pipeline.output_folder import MODEL, OutputFolder
from dancerec.pipeline.results import split_rule_of
from dancerec.storage.spreadsheet import Sheet

_RELATED_SHARE = 0.25  # of the smaller corpus


def earlier_splits(
    folder: OutputFolder, manifest: Manifest, settings: Settings, *, overwrite: bool
) -> EarlierSplits:
    """Refuses if the run would replace a model that it has no right to."""
    folder.require_replaceable("metrics.json", "report.json", "report.html")
    if not folder.has(MODEL):
        return {}
    clips, rule = _earlier_clips(folder, manifest)
    if not overwrite:
        _refuse_foreign_model(folder)
        if clips and not _is_related(clips, manifest):
            raise DancerecError(
                f"{folder.location} holds a model of another corpus, with clips such as "
                f"{clips[0]['path']}. Choose another --out, or add --overwrite."
            )
    if rule != split_rule_of(manifest, settings):
        return {}
    return {(c["path"], c["start"] or 0): c["split"] for c in clips if c["split"] and c["label"]}


def _refuse_foreign_model(folder: OutputFolder) -> None:
    if folder.is_replaceable(MODEL):
        return
    if folder.wrote(MODEL):
        try:
            Model.load(folder.path("model"))
        except DamagedFile:
            return  # which this run mends
    raise DancerecError(
        f"{folder.path(MODEL)} is not the model that dancerec saved there. Move it, choose "
        "another --out, or add --overwrite."
    )


def _earlier_clips(folder: OutputFolder, manifest: Manifest) -> tuple[list[dict[str, Any]], str]:
    """Each one's path, start, label, split and bytes; and the rule by which they were split."""
    with suppress(MissingFile, pa.ArrowException, OSError):
        table = pq.read_table(io.BytesIO(folder.read("manifest.parquet")))
        clips = table.select(["path", "start", "label", "split", "bytes"]).to_pylist()
        return clips, table.schema.metadata[b"splits"].decode()
    # Release 0.1.0 saved no manifest.
    with suppress(DancerecError, ValueError, KeyError, TypeError, yaml.YAMLError):
        text = storage.decode(folder.read("predictions.csv"))[0]
        rows = [row for _, row in Sheet("predictions.csv", text, "path")]
        sizes = {f.location: f.size for f in storage.stat_many(r["path"] for r in rows).values()}
        clips = [
            r | {"start": parse_seconds(r["start"]), "bytes": sizes.get(r["path"])} for r in rows
        ]
        with suppress(DancerecError, yaml.YAMLError):
            return clips, split_rule_of(
                manifest, Settings.of(yaml.safe_load(folder.read("config.yaml")))
            )
        return clips, ""
    return [], ""


def _is_related(earlier: Sequence[dict[str, Any]], manifest: Manifest) -> bool:
    """By their paths or, since a corpus may have been moved, by labels, names and sizes."""
    paths, files = set(manifest["path"]), set()
    for path, label, size in zip(*(manifest[c] for c in ("path", "label", "bytes")), strict=True):
        files |= {(label, os.path.basename(path), size), (label, os.path.basename(path), None)}
    shared = {
        clip["path"]
        for clip in earlier
        if clip["path"] in paths
        or (clip["label"], os.path.basename(clip["path"]), clip["bytes"]) in files
    }
    return len(shared) >= _RELATED_SHARE * min(len(paths), len({clip["path"] for clip in earlier}))
