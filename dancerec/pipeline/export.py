"""`export`: a table of stretches, for correcting in ELAN or Label Studio."""

import logging
import os
from collections import defaultdict

from dancerec import storage
from dancerec.config.settings import CorpusSettings
from dancerec.corpus import annotations
from dancerec.corpus.reader import read_corpus
from dancerec.errors import DancerecError, UsageError, first_few, suggest
from dancerec.pipeline.output_folder import OutputFolder

log = logging.getLogger(__name__)

FORMATS = ("elan", "label-studio")


def export(table: str, *, to: str, out: str, settings: CorpusSettings) -> list[str]:
    """Returns the files' locations. One that has been edited since stays as it is."""
    if to not in FORMATS:
        raise UsageError(f"There is no format {to!r}. {suggest(to, FORMATS)}")
    table = segments if storage.stat(segments := storage.join(table, "segments.csv")) else table
    recordings = defaultdict(list)
    for row in read_corpus(table, settings):
        if row.end is None:
            raise DancerecError(
                f"{table} gives no end for {row.path}. `export` takes stretches, such as those of "
                "`label --segments`."
            )
        recordings[row.path].append(annotations.Stretch(row.start or 0, row.end, row.label or ""))
    root = os.path.commonprefix(list(recordings)).rpartition("/")[0]  # noqa: RUF071 (or URLs)
    if to == "elan":
        names = {
            path: path.removeprefix(f"{root}/").replace("/", "--") + ".eaf" for path in recordings
        }
        files = {
            names[path]: annotations.to_elan(path, own, out) for path, own in recordings.items()
        }
    else:
        files = annotations.to_label_studio(recordings, root)
        log.info("Label Studio finds local recordings if it serves its local files from %s", root)
    with OutputFolder.open(out) as folder:
        if edited := [name for name in files if not folder.is_replaceable(name)]:
            log.warning("Left as they are, since they have been edited: %s", first_few(edited))
        folder.commit((name, data) for name, data in files.items() if name not in edited)
        return [folder.path(name) for name in files]
