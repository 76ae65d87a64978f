"""Where measurements are written down, round after round, and how they are printed."""

import multiprocessing
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple


class Line(NamedTuple):
    """Its ratio is the rival's time over ours, so above 1 dancerec is the quicker."""

    work: str
    rival: str
    target: float | None
    unit: str


class Sheet:
    def __init__(self) -> None:
        self._times: dict[Line, list[tuple[float, float]]] = defaultdict(list)
        self._figures: dict[str, list[float]] = defaultdict(list)

    def compare(self, line: Line, *, ours: float, theirs: float) -> None:
        self._times[line].append((ours, theirs))
        print(f"{line.work}: {ours:.3g} against {theirs:.3g} for {line.rival}", flush=True)

    def note(self, figure: str, value: float) -> None:
        self._figures[figure].append(value)
        print(f"{figure}: {value:.3g}", flush=True)

    def __str__(self) -> str:
        rows = ["| work | compared with | ours | theirs | speed | target |", "|---" * 6 + "|"]
        for (work, rival, target, unit), pairs in self._times.items():
            ratios = [theirs / ours for ours, theirs in pairs]
            ours, theirs = (f"{statistics.median(s):.3g} {unit}" for s in zip(*pairs, strict=True))
            verdict = "met" if statistics.median(ratios) >= (target or 0) else "missed"
            aim = f"{target:.2f}, {verdict}" if target else ""
            rows.append(f"| {work} | {rival} | {ours} | {theirs} | {_spread(ratios)} | {aim} |")
        rows += ["", "| also | measured |", "|---|---|"]
        rows += [f"| {figure} | {_spread(values)} |" for figure, values in self._figures.items()]
        return "\n".join(rows)


def _spread(values: list[float]) -> str:
    """The median, and the range of the rounds."""
    median, low, high = (f"{of(values):.3g}" for of in (statistics.median, min, max))
    return median if low == high else f"{median} ({low} to {high})"


def seconds(work: Callable[..., object], *arguments: Any) -> float:
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def new_process() -> ProcessPoolExecutor:
    """One that shares no thread pools and no allocator settings with this one."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
