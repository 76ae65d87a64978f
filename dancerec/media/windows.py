"""Where a long recording is cut into overlapping clips."""

import numpy as np

from dancerec.config.settings import WindowSettings
from dancerec.media.source import NOMINAL_FRAME_RATE, Contents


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
