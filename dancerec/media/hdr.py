"""HDR pictures as ordinary sRGB, so that a phone's HDR clip looks like its plain copy."""

import numpy as np

PQ, HLG = 16, 18  # FFmpeg's numbers for the transfer curves

_BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)
_WHITE_NITS = 203  # ITU-R BT.2408
_KNEE = 0.7


def to_srgb(image: np.ndarray, transfer: int) -> np.ndarray:
    """(height, width, 3) uint16 in BT.2020 -> uint8."""
    signal = image.astype(np.float32) / 65535
    nits = _pq_nits(signal) if transfer == PQ else _hlg_nits(signal)
    light = np.maximum(nits / _WHITE_NITS @ _BT2020_TO_BT709.T, 0)
    highlights = _KNEE + (1 - _KNEE) * np.tanh((light - _KNEE) / (1 - _KNEE))
    return np.round(255 * np.where(light > _KNEE, highlights, light) ** (1 / 2.4)).astype(np.uint8)


def _pq_nits(signal: np.ndarray) -> np.ndarray:
    root = signal ** (1 / 78.84375)
    return 10_000 * (np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)) ** 6.277395


def _hlg_nits(signal: np.ndarray) -> np.ndarray:
    bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    return 1000 * np.where(signal > 0.5, bright, signal**2 / 3) ** 1.2
