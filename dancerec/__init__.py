"""Learns to recognise dances from video and music."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dancerec.errors import ClipError, DancerecError

if TYPE_CHECKING:
    from dancerec.api import JobResult, check, extract, label, preview, report, timeline, train
    from dancerec.inference.recognizer import Prediction, Recognizer
    from dancerec.inference.timeline import Segment
    from dancerec.media.source import InMemoryClip

__version__ = "0.2.0"
__all__ = [
    "ClipError",
    "DancerecError",
    "InMemoryClip",
    "JobResult",
    "Prediction",
    "Recognizer",
    "Segment",
    "check",
    "extract",
    "label",
    "preview",
    "report",
    "timeline",
    "train",
]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `--help` and the decoder process start without torch.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "dancerec.inference.recognizer" if name[0].isupper() else "dancerec.api"
    return getattr(import_module("dancerec.api" if name == "JobResult" else module), name)
