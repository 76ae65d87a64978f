"""Learns to recognise dances from video and music."""

from typing import TYPE_CHECKING, Any

from dancerec.errors import ClipError, DancerecError

if TYPE_CHECKING:
    from dancerec.recognizer import Prediction, Recognizer
    from dancerec.segments import Segment

__all__ = ["ClipError", "DancerecError", "Prediction", "Recognizer", "Segment"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `--help` and the decoder process start without torch.
    if name in __all__:
        from dancerec import recognizer

        return getattr(recognizer, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
