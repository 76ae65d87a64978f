"""Joints -> a picture of skeletons."""

import cv2
import numpy as np

_SURE = 0.3

# The left side is warm and the right side cool, so the way a dancer faces shows.
_BONES = {
    (5, 6): (255, 255, 255), (11, 12): (170, 170, 170), (3, 0): (255, 200, 200),
    (4, 0): (200, 200, 255), (5, 11): (255, 170, 120), (6, 12): (120, 170, 255),
    (5, 7): (255, 0, 0), (7, 9): (255, 140, 0), (11, 13): (255, 255, 0), (13, 15): (255, 0, 170),
    (6, 8): (0, 90, 255), (8, 10): (0, 255, 255), (12, 14): (0, 255, 0), (14, 16): (140, 70, 255),
}  # fmt: skip


def draw_skeletons(people: np.ndarray, width: int, height: int) -> np.ndarray:
    """(people, 17, 3) with x and y in 0..1 -> (height, width, 3) uint8 on black."""
    image = np.zeros((height, width, 3), np.uint8)
    thickness = max(round(min(width, height) / 64), 1)
    subpixel_bits = 4
    for joints in people.astype(np.float32):
        points = np.round(joints[:, :2] * (width, height) * 2**subpixel_bits).astype(int).tolist()
        sure = (joints[:, 2] > _SURE).tolist()
        for (a, b), rgb in _BONES.items():
            if sure[a] and sure[b]:
                cv2.line(image, points[a], points[b], rgb, thickness, cv2.LINE_AA, subpixel_bits)
    return image


def fit_into(points: np.ndarray, aspect: float) -> np.ndarray:
    """(..., 17, 2 or more) in any units -> (..., 17, 3) that fill a picture of that shape."""
    points, is_known = points[..., :2], np.isfinite(points[..., :2]).all(axis=-1)
    known = points[is_known] if is_known.any() else np.zeros((1, 2))
    low, high, shape = known.min(axis=0), known.max(axis=0), np.array([aspect, 1])
    size = 1.15 * ((high - low) / shape).max() * shape + 1e-9
    return np.concatenate(
        [np.nan_to_num(points - (low + high) / 2) / size + 0.5, is_known[..., None]], -1
    )
