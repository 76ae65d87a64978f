"""librosa's compiled parts, which numba makes on first use and keeps on disk."""

import os
import tempfile
from functools import cache
from pathlib import Path

import librosa
import numpy as np
from filelock import FileLock


@cache
def compile_librosa(*, with_beats: bool = False) -> None:
    """Call it before any use: two processes that compile at once leave a cache that crashes."""
    with FileLock(Path(tempfile.gettempdir(), f"dancerec-numba-{os.getuid()}.lock")):
        pulse = np.arange(4096, dtype=np.float32) % 20
        librosa.onset.onset_strength(y=pulse)
        if with_beats:
            librosa.beat.beat_track(onset_envelope=pulse[:200], trim=False)
