"""Related clips are put in one group, or the test would hold what the model has learnt from."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from dancerec.corpus.clip import name_of
from dancerec.corpus.groups import COPY
from dancerec.corpus.manifest import Manifest
from dancerec.corpus.related import search
from dancerec.corpus.related.signatures import SIGNATURE
from dancerec.errors import first_few
from dancerec.media.source import Source

# How far apart the clips of one song, or of one scene, may be on average.
_SONG, _SCENE = 0.76, 0.64
_IF_LISTED = 0.55  # of that, for a clip whose group or split the corpus names: it may know better
_LARGEST_SHARE = 0.4  # of a class, that a song, a scene or a take of several classes may join
# The groups that a class must keep: of any kind, with training clips, and with only test clips.
_LEAST = {"any": 3, "train": 2, "test": 1}


class Grouping(NamedTuple):
    manifest: Manifest
    caveats: list[str]  # what should be said beside the figures


def sources_to_compare(manifest: Manifest) -> dict[str, Source]:
    """By key, the whole recordings whose signatures `join_related` takes."""
    rows = () if manifest.groups_are_final else manifest.where(manifest.is_labelled)
    return {key: manifest.sources[key] for key in (row.recording or row.key for row in rows)}


def join_related(manifest: Manifest, records: Mapping[str, np.ndarray]) -> Grouping:
    """`records` are signatures, by key. Without them, names alone count."""
    open_rows = manifest.where(manifest.is_labelled)
    if manifest.groups_are_final or not len(open_rows):
        return Grouping(manifest, [])
    clips = open_rows.recordings()[0] if manifest.has_windows else open_rows
    clips = clips.take(clips.order_by_path())
    relations = [
        ("name", own) for own in sorted(search.named_alike(clips["path"].tolist()), key=len)
    ]
    if records:
        signatures = np.zeros(len(clips), SIGNATURE)
        for position, row in enumerate(clips):
            if (record := records.get(row.recording or row.key)) is not None:
                signatures[position] = record.view(SIGNATURE)[0]
        relations += _relations(clips, signatures)
    if not relations:
        return Grouping(manifest, [])
    groups, classes, reasons = _Groups(clips), set(), set()
    for reason, members in sorted(relations, key=lambda relation: relation[0] != COPY):
        if not groups.join(members, reason):
            classes.add(groups.labels[members[0]])
            reasons.add(reason)
    caveat = (
        f"The clips of {first_few(map(repr, sorted(classes)))} could not be split without parting "
        f"ones that share a {' or '.join(sorted(reasons))}. The figures may be too high: add "
        "clips from elsewhere."
    )
    return Grouping(groups.applied_to(manifest), [caveat] if classes else [])


def _relations(clips: Manifest, signatures: np.ndarray) -> Iterator[tuple[str, Sequence[int]]]:
    """The surest first, and of each kind the smallest sets first."""
    paths, labels = clips["path"], np.unique(clips["label"], return_inverse=True)[1]
    is_listed = clips["group"] != np.array(list(map(name_of, paths)), object)
    within = np.where(is_listed | clips["split"].astype(bool), _IF_LISTED, 1)
    has_picture = signatures["setting"].any(axis=1, keepdims=True)  # and not skeletons
    scenes = np.hstack([signatures["look"] * has_picture, signatures["setting"]])
    kinds = {
        COPY: search.copies(signatures),
        "sound": search.same_sound(signatures),
        # Whoever lists stretches of one file apart knows that they are one take.
        "take": ((a, b) for a, b in search.consecutive(signatures) if paths[a] != paths[b]),
        "song": _songs(signatures, labels, _SONG * within),
        "scene": search.clusters(scenes, labels, _SCENE * within, apart=0.7),
    }
    return ((reason, one) for reason, sets in kinds.items() for one in sorted(sets, key=len))


def _songs(signatures: np.ndarray, labels: np.ndarray, within: np.ndarray) -> search.Sets:
    """Beside a picture, a song counts only if other classes are not danced to it."""
    songs, is_seen = signatures["song"], np.asarray(signatures["look"].any(axis=1))
    yield from search.clusters(songs * is_seen[:, None], labels, within, apart=1)
    for label in np.unique(labels[~is_seen]):
        own = np.flatnonzero((labels == label) & ~is_seen)
        yield from (own[s] for s in search.clusters(songs[own], labels[own], within[own], apart=1))


class _Groups:
    """Joins groups, unless a class could then no longer be trained and tested."""

    def __init__(self, clips: Manifest) -> None:
        self.labels, self._groups = clips["label"], clips["group"]
        self._sizes = Counter(self.labels)
        self._parent: dict[str, str] = {}
        self._reasons: dict[str, str] = {}
        self._held: dict[str, Counter[tuple[str, str | None]]] = defaultdict(Counter)
        for group, label, split in zip(self._groups, self.labels, clips["split"], strict=True):
            self._held[group][label, split] += 1
        self._counts = Counter(role for held in self._held.values() for role in _roles(held))

    def join(self, clips: Sequence[int], reason: str) -> bool:
        groups = {self._root(self._groups[clip]) for clip in clips}
        if len(groups) == 1:
            return True
        held = sum((self._held[group] for group in groups), Counter())
        lost = Counter(role for group in groups for role in _roles(self._held[group]))
        lost.subtract(_roles(held))
        sizes = Counter(label for label, _ in held.elements())
        is_short = any(n and self._counts[role] - n < _LEAST[role[1]] for role, n in lost.items())
        is_broad = reason in ("song", "scene") or len(sizes) > 1
        is_large = is_broad and any(n > _LARGEST_SHARE * self._sizes[c] for c, n in sizes.items())
        if reason != COPY and (is_short or is_large):
            return False
        name = min(groups, key=lambda group: (len(group), group))
        for group in groups - {name}:
            self._parent[group] = name
        self._held[name] = held
        self._counts.subtract(lost)
        for clip in clips:
            self._reasons.setdefault(self._groups[clip], reason)
        return True

    def applied_to(self, manifest: Manifest) -> Manifest:
        groups, earlier = manifest["group"], manifest["grouped_by"]
        reasons = [
            was or self._reasons.get(group) for was, group in zip(earlier, groups, strict=True)
        ]
        return manifest.with_columns(group=list(map(self._root, groups)), grouped_by=reasons)

    def _root(self, group: str) -> str:
        while group in self._parent:
            group = self._parent[group]
        return group


def _roles(held: Counter[tuple[str, str | None]]) -> set[tuple[str, str]]:
    """What a group is good for, to each class that it holds."""
    is_clean = all(split == "test" for _, split in held)
    roles = {(label, "any") for label, _ in held}
    return roles | {(c, s) for c, s in held if s == "train" or (s == "test" and is_clean)}


def summary(manifest: Manifest) -> list[dict[str, list[str]]]:
    """Each group that was joined: why, and its files. The largest come first."""
    joined = manifest.where(manifest.table["grouped_by"].is_valid().to_numpy())
    groups: dict[str, dict[str, dict[str, None]]] = defaultdict(lambda: {"why": {}, "paths": {}})
    for group, why, path in zip(*(joined[n] for n in ("group", "grouped_by", "path")), strict=True):
        groups[group]["why"][why] = groups[group]["paths"][path] = None
    listed = [{name: sorted(values) for name, values in own.items()} for own in groups.values()]
    return sorted(listed, key=lambda group: -len(group["paths"]))
