"""Learns to recognise dances from video and music."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dancerec.errors import ClipError, DancerecError

if TYPE_CHECKING:
    from dancerec.api import (
        JobResult,
        check,
        evaluate,
        export,
        extract,
        index,
        label,
        load_features,
        preview,
        report,
        search,
        timeline,
        train,
    )
    from dancerec.inference.recognizer import Prediction, Recognizer
    from dancerec.inference.search import Hit, Index
    from dancerec.inference.timeline import Segment
    from dancerec.media.source import InMemoryClip

__version__ = "0.2.0"
__all__ = [
    "ClipError", "DancerecError", "Hit", "InMemoryClip", "Index", "JobResult", "Prediction",
    "Recognizer", "Segment", "check", "evaluate", "export", "extract", "index", "label",
    "load_features", "preview", "report", "search", "timeline", "train",
]  # fmt: skip

_MODULES = {
    "Hit": "inference.search",
    "Index": "inference.search",
    "InMemoryClip": "media.source",
    "Prediction": "inference.recognizer",
    "Recognizer": "inference.recognizer",
    "Segment": "inference.timeline",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `--help` and the decoder process start at once.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"dancerec.{_MODULES.get(name, 'api')}"), name)
