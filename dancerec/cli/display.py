"""Results as text, on standard output."""

import math
import statistics
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.filesize import decimal
from rich.table import Table

from dancerec.errors import first_few
from dancerec.utils.progress import clock, duration, printable

if TYPE_CHECKING:
    from dancerec import Hit, Prediction, Segment

_EXAMPLES = 10


def say(text: str = "") -> None:
    print(printable(text), flush=True)


def results(metrics: dict[str, Any], out: str) -> None:
    """Of `run` and `evaluate`."""
    if metrics["test"]:
        _scores(metrics)
    else:
        say(
            f"The model has learnt from all {metrics['clips']['train']:,} labelled "
            "clips, and is untested."
        )
    for first, others in metrics.get("spare", {}).items():
        if others:
            kind = "a picture" if first == "xclip" else "only sound"
            say(
                f"For clips with {kind}, the model skips {', '.join(others)}: no gain "
                "on held-out clips."
            )
    if versus := metrics.get("comparison"):
        (own, other), (low, high) = versus["accuracies"], versus["difference_ci95"]
        say(
            f"On {versus['clips']:,} clips it has {own:.1%}, and {versus['against']} has "
            f"{other:.1%}: {100 * (own - other):+.1f} points (95% interval {100 * low:+.1f} to "
            f"{100 * high:+.1f})."
        )
    work_done(metrics, out)
    say(f"Open {out.rstrip('/')}/report.html to see more.")


def _scores(metrics: dict[str, Any]) -> None:
    """The paper's Tables 2 and 3."""
    test, clips = metrics["test"], metrics["clips"]
    fusions = {"average": "average", "weighted": "weighted", "svm": "SVM", "model": "model"}
    if best := metrics.get("search", {}).get("best"):
        gamma = f", gamma={best['gamma']:.2g}" if best["gamma"] else ""
        fusions["svm"] += f" ({best['kernel']}, C={best['C']:.2g}{gamma})"
        fusions["model"] += "" if "cross_validation" in metrics else f" ({metrics['model']})"
    streams = [method for method in test if method not in fusions]
    unit = "Windows" if "test_by_recording" in metrics else "Clips"

    def share(figures: dict[str, Any], key: str = "accuracy") -> list[str]:
        return [f"{figures[method][key]:.1%}" if method in figures else "-" for method in test]

    columns = {
        "Streams": [method if method in streams else "all" for method in test],
        "Fusion": [fusions.get(method, "-") for method in test],
        unit: [figures["clips"] for figures in test.values()],
        "Accuracy": share(test),
        "95% interval": ["{:.1%} to {:.1%}".format(*f["accuracy_ci95"]) for f in test.values()],
        "Balanced": share(test, "balanced_accuracy"),
        "Precision": share(test, "precision"),
        "Recall": share(test, "recall"),
    }
    extras = {
        "By recording": metrics.get("test_by_recording"),
        "Fused without it": metrics.get("test_without"),
        "As published": metrics.get("test_as_published"),
        "Paper": {method: {"accuracy": value} for method, value in metrics["published"].items()},
    }
    columns |= {title: share(figures) for title, figures in extras.items() if figures}
    _table(list(columns), zip(*columns.values(), strict=True), text_columns=2)
    for caveat in metrics["caveats"]:
        say(f"{caveat}\n")
    if clips["leaking"]:
        say(
            f"{clips['leaking']:,} of the {clips['test']:,} test clips share a group with training "
            "or validation clips. Only 'As published' counts them.\n"
        )
    if len(classes := test["model"]["f1"]) <= 30:
        f1 = [[c, *(f"{test[method]['f1'].get(c, 0):.2f}" for method in test)] for c in classes]
        _table(["F1", *test], f1)
    if folds := metrics.get("cross_validation", {}).get("folds"):
        say(f"{unit}: {clips['test']:,}, each tested once in {folds} folds, then all learnt from.")
    elif clips["train"]:
        say(f"{unit}: {clips['train']:,} train, {clips['val']:,} val, {clips['test']:,} test.")
    say(f"The model's calibration error is {test['model']['calibration_error']:.1%}.")


def words_table(rows: Sequence[dict[str, Any]], small: int, large: int, gamma: float) -> None:
    """Table 2 of the Graph-of-Words paper."""
    names = {
        "bag-small": f"BoW {small}",
        "bag-large": f"BoW {large}",
        "graph-small": f"GoW {small}",
        "graph-large": f"GoW {large}",
        "through": f"GoW {small} through {large}",
    }
    header = ["Encoding", "Kernel", "Gamma", "Power", "C", "Training folds", "Test", "95% interval"]
    lines = [
        [
            names[row["kind"]],
            *(("heat", f"{gamma:g}", row["power"]) if row["power"] else "---"),
            f"2^{math.log2(row['C']):.0f}",
            f"{row['training']:.1%}",
            f"{row['accuracy']:.1%}",
            "{:.1%} to {:.1%}".format(*row["accuracy_ci95"]),
        ]
        for row in rows
    ]
    _table(header, lines, text_columns=2)


def timeline(segments: Sequence["Segment"]) -> None:
    rows = [
        [one.label, clock(one.start), clock(one.end), f"{one.confidence:.0%}"] for one in segments
    ]
    if rows and segments[0].dancer:
        numbered = ([one.dancer, *row] for one, row in zip(segments, rows, strict=True))
        _table(["Dancer", "Dance", "Start", "End", "Confidence"], numbered, text_columns=2)
    elif rows:
        _table(["Dance", "Start", "End", "Confidence"], rows)
    else:
        say("No dance is sure for long enough. A lower --unsure-below shows the guesses.")


def hits(found: Sequence["Hit"]) -> None:
    rows = ([one.path, clock(one.start), clock(one.end), f"{one.score:.2f}"] for one in found)
    _table(["Recording", "Start", "End", "Score"], rows)


def work_done(metrics: dict[str, Any], out: str) -> None:
    clips = metrics["clips"]
    missing = f" ({clips['missing']:,} missing)" if clips["missing"] else ""
    failed = f"{clips['failed']:,} failed{missing}" + (": see failures.csv" * bool(clips["failed"]))
    say(f"{clips['extracted']:,} extracted, {clips['reused']:,} reused, {failed}.")
    if pilot := metrics.get("pilot"):
        gpu = f" and {pilot['gpu_hours']:.3g} GPU-hours" if pilot["gpu_hours"] else ""
        workers = f"{pilot['cpus']} CPUs" + f" and {pilot['gpus']} GPUs" * bool(pilot["gpus"])
        say(
            f"From {pilot['timed_clips']:,} timed clips, all {pilot['corpus_clips']:,} (about "
            f"{duration(pilot['corpus_hours'] * 3600)} long) need {pilot['cpu_hours']:.3g} "
            f"CPU-hours{gpu}, and {decimal(pilot['bytes'])} stored. On the {workers} here now, "
            f"that is at least {duration(pilot['hours'] * 3600)}, after a start-up of "
            f"{duration(pilot['start_up_seconds'])}."
        )
    elif "pilot" in metrics:
        say("No projection: the clips were done already, or too few for each worker to time one.")
    for name, hours in metrics.get("training", {}).get("hours", {}).items():
        say(
            f"Training {name} would take one {metrics['training']['worker']} "
            f"{duration(hours * 3600)}."
        )
    say(f"Took {duration(metrics['seconds']['total'])}. Results are in {out}")


def prediction(path: str, result: "Prediction") -> None:
    best, *others = (f"{label} {p:.0%}" for label, p in list(result.probabilities.items())[:3])
    if result.label is None:
        say(f"{path}: unsure, no dance")
    elif result.shares:
        shares = ", ".join(f"{label} {share:.0%}" for label, share in result.shares.items())
        say(
            f"{path}: unsure, mixed: {shares} of the time. `dancerec timeline` shows which is when."
        )
    elif result.reason == "unfamiliar":
        say(f"{path}: unsure, unfamiliar (nearest: {result.label})")
    else:
        say(f"{path}: {best}{', unsure, close' * result.unsure} (then {', '.join(others)})")


def corpus(found: Any) -> None:
    """What `api.check` has found."""
    usable, missing = [clip for clip in found.clips if "error" not in clip], set(found.missing)
    _counts("Class", usable, lambda clip: 1)
    if any("windows" in clip for clip in usable):
        _counts("Windows", usable, lambda clip: clip["windows"])
    classes, groups = ({clip[name] for clip in usable} - {None} for name in ("label", "group"))
    say(f"{len(usable):,} clips in {len(classes):,} classes and {len(groups):,} groups.")

    opened = [clip for clip in usable if "seconds" in clip]
    if seconds := [clip["seconds"] for clip in opened]:
        say(
            f"They last from {min(seconds):.1f} to {max(seconds):.1f} s, "
            f"{statistics.median(seconds):.1f} s at the median and {duration(sum(seconds))} in all."
        )
    _some("Without sound", [clip["path"] for clip in opened if not clip["has_audio"]])
    _some(
        "Without picture",
        [clip["path"] for clip in opened if not (clip["width"] or clip.get("has_joints"))],
    )
    _some("Missing", found.missing)
    broken = (clip for clip in found.clips if "error" in clip and clip["path"] not in missing)
    _some("Broken", [f"{clip['path']} {clip['error']}" for clip in broken])
    _some("Identical files, kept in one group", [" = ".join(same) for same in found.copies])
    joined = [one for one in found.related if one["paths"] not in found.copies]
    _some(
        "Related clips, kept in one group",
        [f"same {' and '.join(one['why'])}: {first_few(one['paths'], 4)}" for one in joined],
    )
    leaks = [f"{clip['path']} ({clip['split']})" for clip in usable if "leaks" in clip]
    _some("Leaks, which share a group with an earlier split and are left out", leaks)
    for remark in found.remarks:
        say(f"\n{remark.removesuffix('.')}.")


def _counts(title: str, clips: Iterable[dict[str, Any]], count: Callable[[Any], int]) -> None:
    counts: Counter[tuple[str, str]] = Counter()
    for clip in clips:
        counts[clip["label"] or "(no label)", clip["split"] or "no split"] += count(clip)
    splits = [s for s in ("train", "val", "test", "no split") if any(s == k[1] for k in counts)]
    labels = sorted({label for label, _ in counts})
    rows = [[counts[label, split] for split in splits] for label in labels]
    rows.append([sum(column) for column in zip(*rows, strict=True)])
    named = zip([*labels, "(all)"], rows, strict=True)
    _table([title, *splits, "all"], [[label, *row, sum(row)] for label, row in named])


def _some(title: str, lines: Sequence[str]) -> None:
    if lines:
        say(f"\n{title}: {len(lines):,}")
        for line in lines[:_EXAMPLES]:
            say(f"  {line}")
    if len(lines) > _EXAMPLES:
        say(f"  and {len(lines) - _EXAMPLES:,} more")


def _table(header: Sequence[str], rows: Iterable[Sequence[object]], text_columns: int = 1) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for number, title in enumerate(header):
        table.add_column(title, justify="left" if number < text_columns else "right")
    for row in rows:
        table.add_row(*map(printable, row))
    # Wider than any table, so that a narrow terminal or a log never cuts a figure short.
    Console(markup=False, emoji=False, highlight=False, width=400).print(table, "")
