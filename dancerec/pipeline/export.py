"""`export`: a table of stretches, for correcting in ELAN or Label Studio."""

import logging
import os
from collections import defaultdict

from dancerec import storage
from dancerec.config.settings import CorpusSettings
from dancerec.corpus import annotations
from dancerec.corpus.annotations import Stretch
from dancerec.corpus.reader import read_corpus
from dancerec.corpus.tables import ClipTable
from dancerec.errors import DancerecError, UsageError, first_few, suggest
from dancerec.pipeline.output_folder import OutputFolder, saved_manifest
from dancerec.storage.spreadsheet import read_pages

log = logging.getLogger(__name__)

FORMATS = ("elan", "label-studio")


def export(table: str, *, to: str, out: str, settings: CorpusSettings) -> list[str]:
    """Returns the files' locations. Nothing that someone may have checked is replaced."""
    if to not in FORMATS:
        raise UsageError(f"There is no format {to!r}. {suggest(to, FORMATS)}")
    recordings: dict[str, list[Stretch]] = defaultdict(list)
    if storage.stat(segments := storage.join(table, "segments.csv")):
        # Those without a segment are the ones that most need a person.
        recordings.update({path: [] for path in _recordings_in(table)})
        table = segments
    rows = _rows(table)
    for row in read_corpus(table, settings) if rows or not recordings else ():
        if row.end is None:
            raise DancerecError(
                f"{table} gives no end for {row.path}. `export` takes stretches, such as those of "
                "`label --segments`."
            )
        recordings[row.path].append(Stretch(row.start or 0, row.end, row.label or ""))
    root = os.path.commonprefix(list(recordings)).rpartition("/")[0]  # noqa: RUF071 (or URLs)
    if to == "elan":
        names = {
            path: path.removeprefix(f"{root}/").replace("/", "--") + ".eaf" for path in recordings
        }
        files = {
            names[path]: annotations.to_elan(path, own, out) for path, own in recordings.items()
        }
    else:
        labels = {one.label for own in recordings.values() for one in own}
        if not (classes := (labels | {row.get("guess", "") for row in rows}) - {""}):
            log.warning('No dance is named yet. Add <Label value="..."/> to label-studio.xml')
        files = annotations.to_label_studio(recordings, classes, root)
        log.info("Label Studio finds local recordings if it serves its local files from %s", root)
    with OutputFolder.open(out) as folder:
        # An ELAN file that is unchanged may have been approved, and one that is gone rejected.
        kept = {
            n for n in files if not folder.is_replaceable(n) or (to == "elan" and folder.wrote(n))
        }
        if kept:
            log.warning(
                "Left as they are, since they may have been checked: %s. To export them anew, "
                "choose another --out",
                first_few(sorted(kept)),
            )
        folder.commit((name, data) for name, data in files.items() if name not in kept)
        return [folder.path(name) for name in files if folder.has(name)]


def _recordings_in(out: str) -> list[str]:
    """Those of the job in `out` that are still where they were."""
    if (clips := saved_manifest(out)) is None:
        return []
    return sorted(storage.stat_many(clips["path"].unique().to_pylist()))


def _rows(table: str) -> list[dict[str, str]]:
    """With the columns that a corpus passes over. There are none unless it is a CSV file."""
    is_csv = table.lower().endswith(".csv") and storage.stat(table)
    found = filter(None, map(ClipTable.of, read_pages(table) if is_csv else ()))
    return [row for one in found for _, row in one.sheet]
