"""Stretches and their labels, as ELAN and Label Studio hold them."""

import json
import logging
import mimetypes
import os
import posixpath
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import parse_qs, quote, unquote, urlsplit
from xml.etree import ElementTree

from dancerec import storage
from dancerec.corpus import columns, folders
from dancerec.errors import DancerecError, first_few
from dancerec.storage.spreadsheet import Page, to_csv

log = logging.getLogger(__name__)

SUFFIXES = (".eaf", ".json")
_TIER = "dance (model-labelled)"
_MODEL = "dancerec (model-labelled)"


class Stretch(NamedTuple):
    start: float  # seconds
    end: float
    label: str  # may be empty


def read(locations: Sequence[str]) -> Page:
    """As one table of clips."""
    rows: list[tuple[object, ...]] = []
    for location in locations:
        is_elan = location.lower().endswith(".eaf")
        try:
            found = (_read_elan if is_elan else _read_label_studio)(location)
            rows += [(path, *one) for path, one in found if one.label.strip()]
        except DancerecError:
            raise
        except Exception as error:  # the readers trust their input, and fail anywhere
            kind = "an ELAN file" if is_elan else "Label Studio's JSON export"
            raise DancerecError(f"{location} cannot be read as {kind} ({error!r}).") from None
    text = to_csv(("path", *Stretch._fields), rows).decode()
    return Page(locations[0], first_few(locations), "clips", text)


def to_elan(path: str, stretches: Sequence[Stretch], folder: str) -> bytes:
    """For a file in `folder`. It links to the recording by both its paths, as ELAN does."""
    from pympi import Eaf

    document, is_local = Eaf(author="dancerec"), not (storage.is_s3(path) or storage.is_s3(folder))
    document.remove_tier("default")
    document.add_tier(_TIER, ann=_MODEL)
    url, relative = (f"file://{path}", os.path.relpath(path, folder)) if is_local else (path, None)
    document.add_linked_file(url, relative, mimetypes.guess_type(path)[0] or "unknown")
    for start, end, label in stretches:
        document.add_annotation(_TIER, round(start * 1000), round(end * 1000), _for_xml(label))
    with tempfile.TemporaryDirectory() as scratch:
        document.to_file(file := os.path.join(scratch, "one.eaf"))
        return Path(file).read_bytes()


def to_label_studio(
    recordings: Mapping[str, Sequence[Stretch]], classes: Iterable[str], root: str
) -> dict[str, bytes]:
    """Its tasks, with our labels as predictions, and the layout of the page that edits them."""
    tasks = []
    for path, stretches in recordings.items():
        served = f"/data/local-files/?d={quote(path.removeprefix(f'{root}/'))}"
        results = [
            {"id": f"dance-{number}", "from_name": "dance", "to_name": "sound", "type": "labels"}
            | {"value": {"start": start, "end": end, "labels": [label] if label else []}}
            for number, (start, end, label) in enumerate(stretches)
        ]
        data = {"video": path if storage.is_s3(path) else served, "path": path}
        tasks.append({"data": data, "predictions": [{"model_version": _MODEL, "result": results}]})
    view = ElementTree.Element("View")
    ElementTree.SubElement(view, "Video", name="video", value="$video", sync="sound")
    choices = ElementTree.SubElement(view, "Labels", name="dance", toName="sound")
    for label in sorted(classes):
        ElementTree.SubElement(choices, "Label", value=_for_xml(label))
    ElementTree.SubElement(view, "Audio", name="sound", value="$video", sync="video")
    ElementTree.indent(view)
    return {
        "label-studio.json": json.dumps(tasks, indent=2).encode(),
        "label-studio.xml": ElementTree.tostring(view, "unicode").encode(),
    }


def _read_elan(location: str) -> Iterator[tuple[str, Stretch]]:
    from pympi import Eaf

    with tempfile.TemporaryDirectory() as scratch:  # pympi opens only paths
        (file := Path(scratch, "one.eaf")).write_bytes(storage.read_bytes(location))
        document = Eaf(file, suppress_version_warning=True)
    tiers, words = document.get_tier_names(), "|".join(("label", *columns.NAMES["label"]))
    tiers = [name for name in tiers if re.match(rf"({words})s?\b", name, re.IGNORECASE)] or tiers
    tiers = list(filter(document.get_annotation_data_for_tier, tiers))
    if len(tiers) > 1:
        raise DancerecError(
            f"{location} has the tiers {first_few(map(repr, tiers))}, and each could hold the "
            "labels. Name only the right one dance."
        )
    if not document.media_descriptors:
        raise DancerecError(f"{location} is linked to no recording. Link one in ELAN.")
    media, folder = document.media_descriptors[0], location.rpartition("/")[0]
    urls = [
        media.get("RELATIVE_MEDIA_URL"),
        media["MEDIA_URL"],
        posixpath.basename(media["MEDIA_URL"]),
    ]
    paths = [re.sub(r"^file:(//)?", "", url) for url in urls if url]
    options = (storage.resolve(folder, one) for path in paths for one in (path, unquote(path)))
    path = next(filter(storage.stat, options), storage.resolve(folder, paths[-2]))
    origin = int(media.get("TIME_ORIGIN") or 0)
    for start, end, label, *_ in (
        sorted(document.get_annotation_data_for_tier(*tiers)) if tiers else ()
    ):
        yield path, Stretch((origin + start) / 1000, (origin + end) / 1000, label or "")


def _read_label_studio(location: str) -> Iterator[tuple[str, Stretch]]:
    """Predictions that nobody has submitted are passed over."""
    unchecked = []
    for task in json.loads(storage.read_text(location)):
        path = _recording_of(task["data"])
        done = [one for one in task.get("annotations", ()) if not one.get("was_cancelled")]
        if not done:
            unchecked.append(path)
            continue
        for result in max(reversed(done), key=lambda one: one.get("updated_at") or "")["result"]:
            if result["type"] == "timelinelabels":
                raise DancerecError(
                    f"{location} counts frames. Label on a sound track, as `export` sets up."
                )
            for label in result["value"].get("labels", ()) if result["type"] == "labels" else ():
                yield path, Stretch(result["value"]["start"], result["value"]["end"], label)
    if unchecked:
        log.warning("Not used, since nobody has submitted their labels: %s", first_few(unchecked))


def _recording_of(data: Mapping[str, Any]) -> str:
    if "path" in data:
        return data["path"]
    url = next(one for one in data.values() if isinstance(one, str) and folders.is_media(one))
    return parse_qs(urlsplit(url).query).get("d", [url])[0]


def _for_xml(text: str) -> str:
    return re.sub(r"[\x00-\x1f]", " ", text)
