"""report.html, made from a run's other files."""

import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from dancerec import storage
from dancerec.corpus.clip import tidy
from dancerec.evaluation.report.pages import render
from dancerec.storage.spreadsheet import Sheet

_NO_FAMILY = "the rest"


def render_report(
    name: str, files: Mapping[str, bytes], families: Mapping[str, Sequence[str]]
) -> bytes:
    """`files` are report.json, metrics.json, failures.csv and config.yaml."""
    data, metrics = json.loads(files["report.json"]), json.loads(files["metrics.json"])
    return render(
        "report.html",
        name=name,
        related=[
            (group["why"], list(map(os.path.basename, group["paths"])))
            for group in data.pop("related", [])
        ],
        to_label=data.pop("to_label", None),
        suspects=data.pop("suspects", None),
        metrics=metrics,
        streams=[stream for stream in data["streams"] if stream in metrics["test"]],
        confusions=_confusions(data),
        largest_share=max(Counter(data["truth"]).values(), default=0) / (len(data["truth"]) or 1),
        failures=_failures(storage.decode(files["failures.csv"])[0]),
        settings=storage.decode(files["config.yaml"])[0],
        data=data | _short_paths(data["paths"]) | _families(data, families),
    )


def _confusions(data: dict[str, Any]) -> list[dict[str, Any]]:
    pairs = zip(data["truth"], data["predicted"], strict=True)
    wrong, sizes = Counter((a, b) for a, b in pairs if a != b), Counter(data["truth"])
    names = data["classes"]
    return [
        {"cell": [a, b], "truth": names[a], "predicted": names[b], "clips": count, "of": sizes[a]}
        for (a, b), count in wrong.most_common(4)
    ]


def _short_paths(paths: list[str]) -> dict[str, Any]:
    """Without the folder that all share, which is long and may be private."""
    shared = os.path.commonprefix(paths).rfind("/") + 1  # noqa: RUF071 (they may be URLs)
    return {"paths": [path[shared:] for path in paths]}


def _families(data: dict[str, Any], families: Mapping[str, Sequence[str]]) -> dict[str, Any]:
    def spelling(label: str) -> str:
        return re.sub(r"[\s_-]", "", tidy(label).casefold())

    family_of = {spelling(label): name for name, labels in families.items() for label in labels}
    found = [family_of.get(spelling(label), _NO_FAMILY) for label in data["classes"]]
    return {"families": found if families else None}


def _failures(table: str) -> list[tuple[str, list[str]]]:
    """The files for each kind of reason, the commonest kind first."""
    kinds: dict[str, list[dict[str, str]]] = defaultdict(list)
    for _, row in Sheet("failures.csv", table, "reason"):
        kinds[re.sub(r"[\d.]+", "", row["reason"])].append(row)
    ranked = sorted(kinds.values(), key=len, reverse=True)
    return [(rows[0]["reason"], [os.path.basename(row["path"]) for row in rows]) for rows in ranked]
