"""Safetensors files that are named by their hash, so that damage shows."""

import numpy as np
import safetensors.numpy

from dancerec import storage
from dancerec.errors import DamagedFile
from dancerec.utils.hashing import content_hash


def read_arrays(location: str) -> dict[str, np.ndarray]:
    return safetensors.numpy.load(read_verified(location))


def read_verified(location: str) -> bytes:
    """A file that `hashed_name` named."""
    data = storage.read_bytes(location)
    if not location.endswith(hashed_name("", data)):
        raise DamagedFile(f"{location} is damaged. Copy it again, or run its job again.")
    return data


def hashed_name(name: str, data: bytes) -> str:
    return f"{name}-{content_hash(data)}.safetensors"
