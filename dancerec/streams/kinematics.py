"""Movement from pose tracks: joint angles and speeds, turning, periodicity, and partners.

Lengths are in metres or in torsos, and people are pooled, so it does not matter where they stand,
how large they appear, or in which order they were found.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from dancerec.features.base import Arrays, ClipFeatures
from dancerec.features.pose.series import resample
from dancerec.media.joints import (
    ANKLES,
    HIPS,
    NOSE,
    SHOULDERS,
    WRISTS,
    across,
    allowing_missing,
    bends,
    length,
    middle,
    spine,
    unit,
)
from dancerec.streams.vector import VectorStream

_PERCENTILES = (3, 25, 50, 75, 97)
_PERIOD_SECONDS = (0.3, 0.5, 0.8, 1.2, 1.8)
_TURN_SECONDS = (0.2, 0.8, 2.0)
_SAME_BODY_TORSOS = 0.25


class Kinematics(VectorStream):
    reads = ("tracks",)

    def describe(self, clip: ClipFeatures) -> np.ndarray:
        assert clip["tracks"]
        return np.concatenate(list(_aspects(clip["tracks"], self.settings.tracks.rate).values()))


class _Dancers(NamedTuple):
    """Both are (tracks, people, frames, 17, axes), and NaN where nobody was found."""

    points: np.ndarray
    bodies: np.ndarray

    @classmethod
    def of(cls, tracks: Arrays, rate: float) -> "_Dancers":
        keypoints, bodies = (tracks[name].astype(float) for name in ("keypoints", "bodies"))
        found, own_rate = keypoints[..., 2:].any(axis=3, keepdims=True), tracks.get("rate", [rate])
        by_frame = (
            np.where(found, one, np.nan).swapaxes(0, 1) for one in (keypoints[..., :2], bodies)
        )
        return cls(*(np.moveaxis(resample(one, own_rate[0], rate), 0, 2) for one in by_frame))

    @property
    def torsos(self) -> np.ndarray:
        """(tracks, people, 1) as long as they appear."""
        return np.maximum(np.nanmedian(length(spine(self.points)), axis=2, keepdims=True), 1e-3)

    @property
    def facing(self) -> np.ndarray:
        """(tracks, people, frames) complex numbers of length 1."""
        left = across(self.bodies, SHOULDERS) + across(self.bodies, HIPS)
        return np.exp(1j * np.arctan2(left[..., 2], left[..., 0]))


def _aspects(tracks: Arrays, rate: float) -> dict[str, np.ndarray]:
    with allowing_missing():
        dancers = _Dancers.of(tracks, rate)
        posture = _posture(dancers.bodies)
        return {
            "posture": _spread(posture),
            "speed": _spread(np.abs(_change(posture, 1)) * rate, (50, 90)),
            "travel": _spread(_travel(dancers) * rate, (50, 90)),
            "turning": _turning(dancers.facing, rate),
            "periodicity": _periodicity(posture, rate),
            "partners": _partners(dancers),
        }


def _posture(bodies: np.ndarray) -> np.ndarray:
    """(tracks, people, frames, measures), the same whichever way a dancer faces."""
    shoulders, wrists, ankles = (bodies[..., pair, :] for pair in (SHOULDERS, WRISTS, ANKLES))
    up = np.array([0, -1, 0])
    left = unit(across(bodies, HIPS) * (1, 0, 1))[..., None, :]
    ahead = np.cross(up, left)
    neck, chest = shoulders.mean(axis=-2, keepdims=True), across(bodies, SHOULDERS)[..., None, :]
    ends = np.concatenate([wrists, ankles, neck, bodies[..., [NOSE], :] - neck, chest], axis=-2)
    return np.concatenate(
        [
            *bends(bodies),
            *((ends * axis).sum(axis=-1) for axis in (left, up, ahead)),
            np.stack([length(across(bodies, pair)) for pair in (WRISTS, ANKLES)], axis=-1),
        ],
        axis=-1,
    )


def _travel(dancers: _Dancers) -> np.ndarray:
    """How far the hips, hands and feet move across the picture, and up and down it."""
    parts = [middle(dancers.points, HIPS), *(dancers.points[..., n, :] for n in WRISTS + ANKLES)]
    return np.abs(_change(np.concatenate(parts, axis=-1), 1)) / dancers.torsos[..., None]


def _turning(facing: np.ndarray, rate: float) -> np.ndarray:
    """How far dancers turn within a moment, a beat or two, and a bar."""
    steps = np.angle(facing[:, :, 1:] / facing[:, :, :-1])
    heading = np.nancumsum(steps, axis=2) + 0 * steps
    turns = [_change(heading, round(seconds * rate))[..., None] for seconds in _TURN_SECONDS]
    return np.concatenate([_spread(np.abs(turn), (50, 80, 95, 100)) for turn in turns])


def _periodicity(posture: np.ndarray, rate: float) -> np.ndarray:
    """How alike each measure is to itself a little later."""
    swing = posture - np.nanmean(posture, axis=2, keepdims=True)
    lags = [round(seconds * rate) for seconds in _PERIOD_SECONDS]
    echoes = [np.nanmean(swing[:, :, lag:] * swing[:, :, :-lag], axis=(0, 1, 2)) for lag in lags]
    return np.ravel(echoes / (np.nanmean(swing**2, axis=(0, 1, 2)) + 1e-6))


def _partners(dancers: _Dancers) -> np.ndarray:
    """Of each pair: how far apart, how near their hands, and whether they face the same way."""
    points, facing, torsos = dancers.points, dancers.facing, dancers.torsos
    pairs = []
    for a, b in list(combinations(range(points.shape[1]), 2)) or [(0, 0)]:
        torso = (torsos[:, a] + torsos[:, b]) / 2
        apart = np.nanmedian(length(points[:, a] - points[:, b]), axis=-1) / torso
        hands = length(points[:, a][:, :, WRISTS, None] - points[:, b][:, :, None, WRISTS])
        agreement = (facing[:, a] / facing[:, b]).real
        measures = np.stack([apart, np.nanmin(hands, axis=(2, 3)) / torso, agreement], axis=-1)
        # In a close hold both tracks often settle on one dancer.
        pairs.append(np.where(apart[..., None] > _SAME_BODY_TORSOS, measures, np.nan))
    return np.append(_spread(np.array(pairs)), np.isfinite(pairs).mean())


def _spread(values: np.ndarray, percentiles: tuple[int, ...] = _PERCENTILES) -> np.ndarray:
    """Percentiles of each measure on the last axis, over all tracks, people and frames."""
    rows = np.vstack([values.reshape(-1, values.shape[-1]), np.full(values.shape[-1], np.nan)])
    return np.nanpercentile(rows, percentiles, axis=0).ravel()


def _change(values: np.ndarray, frames: int) -> np.ndarray:
    return values[:, :, frames:] - values[:, :, :-frames]
