"""librosa's compiled parts, which numba makes on first use and keeps on disk."""

import os
import tempfile
from functools import cache
from pathlib import Path

import librosa
import numpy as np
from filelock import FileLock


@cache
def compile_librosa() -> None:
    """Call it before any use: two processes that compile at once leave a cache that crashes."""
    with FileLock(Path(tempfile.gettempdir(), f"dancerec-numba-{os.getuid()}.lock")):
        librosa.beat.beat_track(onset_envelope=np.arange(200, dtype=np.float32) % 20, trim=False)
