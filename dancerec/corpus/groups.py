"""Clips that share footage belong to one group, whatever the corpus says."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

import pyarrow.compute as pc
from scipy.cluster.hierarchy import DisjointSet

from dancerec.corpus.clip import Clip, origin
from dancerec.corpus.manifest import Manifest, Row
from dancerec.errors import first_few

log = logging.getLogger(__name__)

COPY = "footage"  # what copies share


def merge_groups(manifest: Manifest) -> Manifest:
    """Joins the groups of copies, and of overlapping stretches of one recording."""
    usable = manifest.usable
    contents = pc.coalesce(usable.table["digest"], usable.table["path"])
    counts = pc.value_counts(contents)
    repeated = counts.field("values").filter(pc.greater(counts.field("counts"), 1))
    is_repeated = pc.is_in(contents, repeated)  # only these can share footage
    rows = list(usable.where(is_repeated.to_numpy()))
    footage = contents.filter(is_repeated).to_pylist()
    first: dict[object, Row] = {}
    disputed = [
        f"{other.path} ({other.label}) = {row.path} ({row.label})"
        for row, content in zip(rows, footage, strict=True)
        if row.label
        and (other := first.setdefault((content, row.start, row.end), row)).label != row.label
    ]
    if disputed:
        log.warning("Identical files have different labels: %s", first_few(disputed))
    names = joined_groups(rows, footage, usable["group"])
    groups = manifest["group"]
    sizes = Counter(
        content for content, _ in set(zip(footage, (r.path for r in rows), strict=True))
    )
    copied = {row.path for row, content in zip(rows, footage, strict=True) if sizes[content] > 1}
    return manifest.with_columns(
        group=[names.get(group, group) for group in groups],
        grouped_by=[COPY if path in copied else None for path in manifest["path"]],
    )


def joined_groups(
    clips: Sequence[Clip | Row], footage: Iterable[str], groups: Iterable[str] = ()
) -> dict[str, str]:
    """The new name of each group that is joined.

    `footage` is the same for copies of a file. `groups` that differ only in case are joined too.
    """
    joined = DisjointSet()
    spellings: dict[str, str] = {}
    recordings: dict[str, list[Clip | Row]] = defaultdict(list)

    def join(a: str, b: str) -> None:
        if a != b:
            joined.add(a)
            joined.add(b)
            joined.merge(a, b)

    for group in groups:
        join(group, spellings.setdefault(group.casefold(), group))
    for clip, content in zip(clips, footage, strict=True):
        recordings[content].append(clip)
    for stretches in recordings.values():
        has_copies = any(clip.path != stretches[0].path for clip in stretches)
        # A stretch with no group of its own, such as one from ELAN, may be of any of the others'.
        default = origin(stretches[0].path)
        has_ungrouped = any(clip.label and clip.group == default for clip in stretches)
        for a, b in pairwise(stretches) if has_copies or has_ungrouped else _overlapping(stretches):
            join(a.group, b.group)
    # A copy's name is usually the longer one, so adding it leaves the group's name, and its split.
    names = ((min(subset, key=lambda n: (len(n), n)), subset) for subset in joined.subsets())
    return {group: name for name, subset in names for group in subset}


def _overlapping(stretches: list[Clip | Row]) -> Iterator[tuple[Clip | Row, Clip | Row]]:
    furthest, *rest = sorted(stretches, key=lambda clip: clip.start or 0)
    for clip in rest:
        if (clip.start or 0) < (furthest.end or math.inf):
            yield furthest, clip
        furthest = max(furthest, clip, key=lambda c: c.end or math.inf)
