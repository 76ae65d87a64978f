"""Where a long recording is cut: into overlapping windows, and into pieces that they share."""

from typing import Any

import numpy as np

from dancerec.config.settings import WindowSettings
from dancerec.media.source import NOMINAL_FRAME_RATE, Contents

_SHARED_SECONDS = 4


def cut(contents: Contents, start: float, end: float, settings: WindowSettings) -> np.ndarray:
    """(windows, 2) starts and ends. A stretch shorter than a window is one window."""
    assert settings.length
    length, hop = settings.length, settings.length - settings.overlap
    if settings.unit == "frames" and len(contents.frame_seconds):
        times = contents.frame_seconds
        edges = np.append(times[(start <= times) & (times < end)], end)
        firsts = np.arange(0, len(edges) - int(length), int(hop))
        spans = np.column_stack([edges[firsts], edges[firsts + int(length)]])
    else:
        unit = 1 / NOMINAL_FRAME_RATE if settings.unit == "frames" else 1
        starts = np.arange(start, end - length * unit + 0.001, hop * unit)
        spans = np.column_stack([starts, starts + length * unit])
    # Rounded down, so that a window still holds its first frame.
    return np.floor((spans if len(spans) else np.array([[start, end]])) * 1e4 + 1e-7) / 1e4


def equal_pieces(start: float, end: float, seconds: float) -> np.ndarray:
    """The edges of pieces that are about that long."""
    return np.linspace(start, end, max(round((end - start) / max(seconds, 0.1)), 1) + 1)


def shared_pieces(recording_seconds: float, window_seconds: float | None = None) -> np.ndarray:
    """The same edges for every window but a very short one, so that all jobs can share them."""
    if window_seconds and window_seconds < _SHARED_SECONDS / 2:
        return equal_pieces(0, recording_seconds, window_seconds)
    return equal_pieces(0, recording_seconds, _SHARED_SECONDS)


def touched(edges: np.ndarray, start: float, end: float) -> range:
    """The numbers of the pieces that a window needs."""
    first = edges[1:-1].searchsorted(start + 0.001, "right")
    return range(first, max(edges[1:-1].searchsorted(end - 0.001), first) + 1)


def own_pieces(stretch: Any, spans: np.ndarray) -> np.ndarray:
    """For windows that are trained on: pieces as long as they are."""
    return equal_pieces(stretch[0], stretch[1], float(np.median(np.diff(spans))))


def over_pieces(edges: np.ndarray, start: float, end: float) -> np.ndarray:
    """(windows, 2) that cover a stretch. Each is two pieces, so it shares one with the next."""
    inner = edges[(edges > start + 1) & (edges < end - 1)]
    bounds = np.concatenate([[start], inner, [end]]).round(3)
    return np.column_stack([bounds[:-2], bounds[2:]]) if len(inner) else bounds[None]
