"""`check`: what a run would see of a corpus, found in minutes and without Ray."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from dancerec.config.settings import Settings
from dancerec.corpus import related
from dancerec.corpus.groups import merge_groups
from dancerec.corpus.manifest import LEAKING, OK, Manifest
from dancerec.corpus.reader import Corpus, read_corpus
from dancerec.corpus.related.signatures import signature
from dancerec.corpus.splits import assign_splits, cross_validated_if_small
from dancerec.errors import ClipError, DancerecError
from dancerec.media.decoder import Decoder, read_each
from dancerec.media.windows import cut
from dancerec.utils.progress import Progress


@dataclass(frozen=True)
class CorpusCheck:
    clips: list[dict[str, Any]]  # as `dancerec check --json` prints them
    missing: list[str]
    copies: list[list[str]]  # the paths of identical files
    remarks: list[str]
    related: list[dict[str, list[str]]]  # for each group that was found: `why`, and its `paths`


def check(corpus: Corpus, settings: Settings, *, open_media: bool) -> CorpusCheck:
    listed = read_corpus(corpus, settings.corpus, open_media=open_media)
    if open_media:
        manifest, media, spans = _open_all(listed, settings)
    else:
        manifest, media, spans = listed.with_columns(status=[OK] * len(listed)), {}, {}
    manifest = merge_groups(manifest)
    manifest, caveats = related.join_related(
        manifest, _signatures(manifest, settings) if open_media else {}
    )
    settings, on_folds = cross_validated_if_small(manifest, settings)
    trial = manifest.cut(spans, None) if spans else manifest
    try:
        trial, remarks = assign_splits(trial, settings)
    except DancerecError as error:
        remarks = [f"`run` would stop: {error}"]
    firsts = trial.take(np.unique(trial["row"], return_index=True)[1])
    clips = []
    for row, tried, grouped_by in zip(manifest, firsts, manifest["grouped_by"], strict=True):
        # A corpus's own splits are shown as listed; the remarks say what a run makes of them.
        split = row.split or (tried.split if tried.fold is None else "test")
        notable = {
            "start": row.start,
            "end": row.end,
            "grouped_by": grouped_by,
            "leaks": tried.status == LEAKING or None,
            "windows": len(spans.get(row.key, ())) or None,
            "error": None if row.status == OK else row.reason,
        }
        clips.append(
            {"path": row.path, "label": row.label, "group": row.group, "split": split}
            | media.get(row.key, {})
            | {name: value for name, value in notable.items() if value is not None}
        )
    paths = defaultdict(set)
    for digest, path in zip(manifest["digest"], manifest["path"], strict=True):
        paths[digest].add(path)
    copies = [sorted(same) for digest, same in paths.items() if digest and len(same) > 1]
    missing, remarks = listed["path"][~listed.is_usable].tolist(), [*caveats, *on_folds, *remarks]
    return CorpusCheck(clips, missing, copies, remarks, related.summary(manifest))


def _signatures(manifest: Manifest, settings: Settings) -> dict[str, np.ndarray]:
    sources, records = related.sources_to_compare(manifest), {}
    found = read_each(signature, sources.values(), settings.resources.decode_timeout_seconds)
    with Progress("Finding related clips", len(sources), "clips") as progress:
        for key, arrays in zip(sources, found, strict=True):
            progress.advance()
            if not isinstance(arrays, ClipError):
                records[key] = arrays["record"]
    return records


def _open_all(
    manifest: Manifest, settings: Settings
) -> tuple[Manifest, dict[str, dict[str, Any]], dict[str, np.ndarray]]:
    """With failures and digests; and by key, what each file holds and where it would be cut."""
    sources = {key: manifest.sources[key] for key in manifest.usable.keys}
    opened = read_each(
        Decoder.contents, sources.values(), settings.resources.decode_timeout_seconds
    )
    failures, digests, media, spans = {}, {}, {}, {}
    with Progress("Checking", len(sources), "clips") as progress:
        for (key, source), contents in zip(sources.items(), opened, strict=True):
            progress.advance()
            try:
                if isinstance(contents, ClipError):
                    raise contents
                start, end = contents.stretch(source)
            except ClipError as error:
                failures[key] = str(error)
                continue
            digests[key] = contents.digest
            media[key] = {
                "seconds": round(end - start, 3),
                "width": contents.width or None,
                "height": contents.height or None,
                "has_audio": contents.has_audio,
            } | ({"has_joints": True} if contents.has_joints else {})
            if settings.windows.length:
                spans[key] = cut(contents, start, end, settings.windows)
    manifest = manifest.with_columns(digest=[digests.get(key) for key in manifest.keys])
    return manifest.with_failures(failures), media, spans
