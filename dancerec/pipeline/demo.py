"""A small corpus of drawn dancers and synthesised music."""

from collections.abc import Callable, Iterable

import cv2
import numpy as np

from dancerec import storage
from dancerec.media.encode import encode_mp4
from dancerec.media.source import SAMPLE_RATE
from dancerec.storage import spreadsheet
from dancerec.utils.progress import Progress

DANCES = (
    ("wave", "waltz"),
    ("wave", "march"),
    ("kick", "march"),
    ("kick", "swing"),
    ("jump", "swing"),
)
CLIPS_PER_DANCE = {"train": 16, "val": 2, "test": 10}
SECONDS = 3
FRAME_RATE = 15
WIDTH, HEIGHT = 320, 240

# A swing in 0..1 -> each arm's and leg's angle from hanging straight, and the height of a leap.
_MOVES: dict[str, Callable[[float], tuple[float, float, float, float, float]]] = {
    "wave": lambda swing: (-2.0 - swing, 3.0 - swing, -0.1, 0.1, 0),
    "kick": lambda swing: (-1.5, 1.5, -0.05, 0.1 + 1.3 * swing, 0),
    "jump": lambda swing: (-0.25, 0.25, -0.05 - 0.4 * swing, 0.05 + 0.4 * swing, 0.2 * swing),
}
# The beats in a bar, and its notes as (beat, pitch in Hz or 0 for a drum, length in seconds).
_TUNES: dict[str, tuple[int, list[tuple[float, int, float]]]] = {
    "waltz": (3, [(0, 130, 0.4), (1, 390, 0.25), (1, 490, 0.25), (2, 390, 0.25), (2, 490, 0.25)]),
    "march": (2, [(0, 80, 0.08), (0, 0, 0.05), (1, 80, 0.08), (1, 0, 0.05), (1.5, 0, 0.03)]),
    "swing": (2, [(0, 110, 0.2), (2 / 3, 1500, 0.05), (1, 165, 0.2), (5 / 3, 1900, 0.05)]),
}


def generate(folder: str) -> str:
    """Writes the clips that are not there yet, and returns the location of their table."""
    rows = [
        (f"{move}-{tune}/{split}-{number:02d}.mp4", f"{move}-{tune}", split)
        for move, tune in DANCES
        for split, count in CLIPS_PER_DANCE.items()
        for number in range(count)
    ]
    with Progress("Drawing a synthetic corpus", len(rows), "clips") as progress:
        for seed, (path, label, _) in enumerate(rows):
            if not storage.stat(storage.join(folder, path)):
                storage.write_bytes(
                    storage.join(folder, path), make_clip(*label.split("-"), seed=seed)
                )
            progress.advance()
    table = storage.join(folder, "clips.csv")
    if not storage.stat(table):
        spreadsheet.write(table, ("path", "label", "split"), rows)
    return table


def make_clip(move: str, tune: str, *, seed: int) -> bytes:
    rng = np.random.default_rng(seed)
    beat_seconds = rng.uniform(0.4, 0.55)  # alike for all tunes, or the picture would betray them
    return encode_mp4(
        draw_dancer(move, beat_seconds, rng), FRAME_RATE, play(tune, beat_seconds, rng)
    )


def draw_dancer(
    move: str, beat_seconds: float, rng: np.random.Generator, seconds: int = SECONDS
) -> Iterable[np.ndarray]:
    room = np.empty((HEIGHT, WIDTH, 3), np.uint8)
    room[:] = rng.integers(170, 250, 3)
    room[int(HEIGHT * rng.uniform(0.7, 0.8)) :] = rng.integers(110, 170, 3)
    shirt, trousers = rng.integers(10, 150, (2, 3)).tolist()
    skin = (np.array([235, 185, 150]) * rng.uniform(0.55, 1)).tolist()
    height, place, phase = rng.uniform(130, 165), rng.uniform(0.35, 0.65) * WIDTH, rng.random()

    def limb(
        start: np.ndarray, angle: float, length: float, width: float, rgb: list[int]
    ) -> np.ndarray:
        end = start + height * length * np.array([np.sin(angle), np.cos(angle)])
        a, b = np.array([start, end], int).tolist()
        cv2.line(image, a, b, rgb, int(height * width), cv2.LINE_AA)
        return end

    for frame in range(seconds * FRAME_RATE):
        swing = np.sin(np.pi * (frame / FRAME_RATE / (2 * beat_seconds) + phase)) ** 2
        left_arm, right_arm, left_leg, right_leg, leap = _MOVES[move](swing)
        image = room.copy()
        hips = np.array([place, HEIGHT * 0.92 - height * (0.48 + leap)])
        for side, angle in ((-1, left_leg), (1, right_leg)):
            limb(hips + np.array([side * 0.05 * height, 0]), angle, 0.46, 0.08, trousers)
        neck = limb(hips + np.array([0, -0.05 * height]), np.pi, 0.22, 0.18, shirt)
        for side, angle in ((-1, left_arm), (1, right_arm)):
            elbow = limb(neck + np.array([side * 0.1, -0.03]) * height, angle, 0.16, 0.06, shirt)
            limb(elbow, angle, 0.17, 0.05, skin)
        head = neck + np.array([0, -0.16 * height])
        limb(head + np.array([0, -0.02 * height]), 0, 0, 0.14, [50, 35, 25])
        limb(head, 0, 0.02, 0.12, skin)
        for side in (-1, 1):
            limb(head + np.array([side * 0.025 * height, 0]), 0, 0, 0.02, [30, 30, 30])
        yield image


def play(
    tune: str, beat_seconds: float, rng: np.random.Generator, seconds: int = SECONDS
) -> np.ndarray:
    beats, notes = _TUNES[tune]
    key, bar_seconds = 2 ** rng.uniform(-0.3, 0.3), beats * beat_seconds
    clock = np.arange(seconds * SAMPLE_RATE) / SAMPLE_RATE + rng.uniform(0, bar_seconds)
    sound = rng.normal(0, 0.003, len(clock))
    for beat, pitch, length in notes:
        age = (clock - beat * beat_seconds) % bar_seconds
        overtones = sum(np.sin(2 * np.pi * pitch * key * n * age) / n for n in (1, 2, 3))
        sound += 0.15 * np.exp(-age / length) * (overtones if pitch else rng.normal(size=len(age)))
    return sound.astype(np.float32)
