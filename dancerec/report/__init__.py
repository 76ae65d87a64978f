"""OUT/report.html, made from the other files in OUT."""

import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from dancerec import spreadsheet, storage
from dancerec.corpus.clip import tidy
from dancerec.errors import DancerecError
from dancerec.job_files import load_settings
from dancerec.report.pages import render

_EVIDENCE = "report.json"
_NO_FAMILY = "the rest"


def save_evidence(out: str, evidence: dict[str, Any]) -> None:
    storage.write_bytes(storage.join(out, _EVIDENCE), json.dumps(evidence).encode())


def write(out: str, families: Mapping[str, Sequence[str]] | None = None) -> str:
    """Returns the page's location. `families` replace those of the run."""
    if not storage.stat(storage.join(out, _EVIDENCE)):
        raise DancerecError(f"{out} holds no finished run. `dancerec run` writes one there.")
    config = storage.join(out, "config.yaml")
    families = load_settings(job_file=config).families if families is None else families
    try:
        evidence, metrics = (
            json.loads(storage.read_bytes(storage.join(out, name)))
            for name in (_EVIDENCE, "metrics.json")
        )
        page = render(
            "report.html",
            name=out.rpartition("/")[2],
            metrics=metrics,
            streams=[name for name in evidence["streams"] if name in metrics["test"]],
            confusions=_confusions(evidence),
            largest_share=max(Counter(evidence["truth"]).values()) / len(evidence["truth"]),
            failures=_failures(storage.join(out, "failures.csv")),
            settings=storage.read_text(config),
            data=evidence | _short_paths(evidence["paths"]) | _families(evidence, families),
        )
    except (ValueError, KeyError) as error:
        raise DancerecError(f"The results in {out} are damaged ({error}). Run it again.") from None
    location = storage.join(out, "report.html")
    storage.write_bytes(location, page)
    return location


def _confusions(evidence: dict[str, Any]) -> list[dict[str, Any]]:
    pairs = zip(evidence["truth"], evidence["predicted"], strict=True)
    wrong, sizes = Counter((a, b) for a, b in pairs if a != b), Counter(evidence["truth"])
    names = evidence["classes"]
    return [
        {"cell": [a, b], "truth": names[a], "predicted": names[b], "clips": count, "of": sizes[a]}
        for (a, b), count in wrong.most_common(4)
    ]


def _short_paths(paths: list[str]) -> dict[str, Any]:
    """Without the folder that all share, which is long and may be private."""
    shared = os.path.commonprefix(paths).rfind("/") + 1  # noqa: RUF071 (they may be URLs)
    return {"paths": [path[shared:] for path in paths]}


def _families(evidence: dict[str, Any], families: Mapping[str, Sequence[str]]) -> dict[str, Any]:
    def spelling(label: str) -> str:
        return re.sub(r"[\s_-]", "", tidy(label).casefold())

    family_of = {spelling(label): name for name, labels in families.items() for label in labels}
    found = [family_of.get(spelling(label), _NO_FAMILY) for label in evidence["classes"]]
    return {"families": found if families else None}


def _failures(location: str) -> list[tuple[str, list[str]]]:
    """The files for each kind of reason, the commonest kind first."""
    kinds: dict[str, list[dict[str, str]]] = defaultdict(list)
    for _, row in spreadsheet.Sheet(location, storage.read_text(location), "reason"):
        kinds[re.sub(r"[\d.]+", "", row["reason"])].append(row)
    ranked = sorted(kinds.values(), key=len, reverse=True)
    return [(rows[0]["reason"], [os.path.basename(row["path"]) for row in rows]) for rows in ranked]
