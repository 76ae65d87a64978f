"""Movement in time: its speed, its accents, and which limb follows which.

Each dancer becomes some tens of signals, such as where a wrist is from its shoulder. Fixed random
filters run along them, as in ROCKET and Hydra (Dempster et al., 2020 and 2023).
"""

import math
from collections.abc import Iterator
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import sparse

from dancerec.features.base import Arrays, ClipFeatures
from dancerec.features.pose.series import fill_gaps, resample
from dancerec.media import joints
from dancerec.media.joints import ANKLES, ELBOWS, HIPS, KNEES, NOSE, SHOULDERS, WRISTS, length
from dancerec.streams.vector import VectorStream

_RATE = 30  # frames per second
_PIECE_FRAMES = 12 * _RATE  # a longer track is described in parts, to bound the memory
_LONGEST_GAP_FRAMES = 6
_SPEED = _RATE / 4  # torsos per quarter second, which makes speeds about as large as lengths
_DILATIONS, _TAPS, _FILTERS = (1, 2, 4, 8), 9, 128
_RIVALS = 8  # filters that compete for each moment
_POSES = _PAIRS = 768
_LAG_FRAMES = 4
_STILL = 0.003  # torsos. Without it, rounding would give a rigid limb a rhythm
_MIRROR, _FLAT = np.array([[-1, 1, 1], [1, 1, 0]], np.float32)


class Movement(VectorStream):
    reads = ("tracks",)

    def describe(self, clip: ClipFeatures) -> list[np.ndarray]:
        """Each aspect as a camera sees it, and then in three dimensions."""
        assert clip["tracks"]
        with joints.allowing_missing():
            pieces = list(_pieces(clip["tracks"], self.settings.tracks.rate))
            described = [[*_aspects(flat, False), *_aspects(solid, True)] for flat, solid in pieces]
            weights = np.array([np.isfinite(flat).sum() for flat, _ in pieces])
            return [
                weights @ np.nan_to_num(aspect) / (weights @ np.isfinite(aspect))
                for aspect in map(np.stack, zip(*described, strict=True))
            ]


def _pieces(tracks: Arrays, rate: float) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Of each dancer, flat and solid (frames, 17, 3) in torsos. The solid is NaN without depth."""
    keypoints, bodies = (tracks[name].astype(np.float32) for name in ("keypoints", "bodies"))
    rate = tracks.get("rate", [rate])[0]
    depths = tracks.get("depths", np.zeros(keypoints.shape[:3], np.float32))
    flats = np.where(keypoints[..., 2:] > 0, keypoints * _FLAT, np.nan)
    dancers = np.argwhere(np.isfinite(joints.spine(flats)).any(axis=(1, 3)))
    for track, person in dancers if len(dancers) else [(0, 0)]:
        flat, body = flats[track, :, person], bodies[track, :, person]
        hips = joints.middle(flat, HIPS) + depths[track, :, person, None] * (1 - _FLAT)
        solid = body / _torso(body) + hips[:, None] / _torso(flat) + 0 * flat
        solid = solid if np.nan_to_num(body[..., 2]).any() else solid * np.nan
        both = resample(np.stack([flat / _torso(flat), solid], axis=1), rate, _RATE)
        both = fill_gaps(both if len(both) > 1 else both.repeat(2, 0), _LONGEST_GAP_FRAMES)
        for piece in np.array_split(both.astype(np.float32), math.ceil(len(both) / _PIECE_FRAMES)):
            yield piece[:, 0], piece[:, 1]


def _torso(points: np.ndarray) -> float:
    """Its length when it is not foreshortened."""
    return float(np.nanpercentile(length(joints.spine(points)), 75)) + 1e-6


def _aspects(points: np.ndarray, is_solid: bool) -> list[np.ndarray]:
    """They are the same for a dancer's mirror image, except for the last."""
    own, mirrored = (_signals(p, is_solid) for p in (points, points[:, joints.MIRRORED] * _MIRROR))
    aspects = [a + b for a, b in zip(_measure(own), _measure(mirrored), strict=True)]
    side = [moment(own, axis=1) - moment(mirrored, axis=1) for moment in (np.nanmean, np.nanstd)]
    return [*aspects, np.concatenate(side)]


def _signals(points: np.ndarray, is_solid: bool) -> np.ndarray:
    """(signals, frames). In three dimensions they do not depend on which way the dancer faces."""
    bones = [(ELBOWS, SHOULDERS), (WRISTS, ELBOWS), (WRISTS, SHOULDERS)]
    bones += [(KNEES, HIPS), (ANKLES, KNEES), (ANKLES, HIPS)]
    limbs = np.hstack([points[:, end] - points[:, start] for end, start in bones])
    spans = [joints.across(points, pair) for pair in (SHOULDERS, HIPS, WRISTS, ANKLES)]
    head = points[:, NOSE] - joints.middle(points, SHOULDERS)
    parts = np.hstack([limbs, np.stack([*spans, joints.spine(points), head], axis=1)])
    travel = np.gradient(joints.middle(points, HIPS), axis=0) * _SPEED
    vectors = np.hstack([parts, travel[:, None]])
    if is_solid:
        left = joints.unit((spans[0] + spans[1]) * (1, 0, 1))
        ahead = np.cross((0, -1, 0), left)
        axes = [(vectors * axis[:, None]).sum(axis=2) for axis in (left, ahead)]
        turning = (np.gradient(left, axis=0) * ahead).sum(axis=1, keepdims=True) * _SPEED
        axes += [vectors[..., 1], turning]
    else:
        axes = [vectors[..., 0], vectors[..., 1]]
    moving = np.hstack([points[:, [NOSE]], points[:, SHOULDERS[0] :], parts])
    speeds = np.sqrt(length(np.gradient(moving, axis=0)) * _SPEED)
    reaches = length(np.hstack([limbs[:, 4:6], limbs[:, 10:], np.stack(spans[2:], axis=1)]))
    angles = 0.6 * np.hstack(joints.bends(points))
    return np.ascontiguousarray(np.hstack([*axes, angles, reaches, speeds]).T, np.float32)


def _measure(signals: np.ndarray) -> list[np.ndarray]:
    count, frames = signals.shape
    filters, poses, phases, (firsts, seconds) = _random_filters(count)
    reach = _DILATIONS[-1] * (_TAPS // 2)
    shifted = sliding_window_view(np.pad(signals, [(0, 0), (reach, reach)], "edge"), frames, 1)
    taps = (shifted[:, reach - d * (_TAPS // 2) :: d][:, :_TAPS] for d in _DILATIONS)
    response = np.vstack([w @ t.reshape(-1, frames) for w, t in zip(filters, taps, strict=True)])
    size, rivals = np.abs(response), response.reshape(-1, _RIVALS, frames)
    strength = _mean(np.sqrt(size))
    best = rivals.max(axis=1, keepdims=True)
    wins = _mean(rivals == best, (best / (np.abs(best) + _STILL)) ** 2)
    steps = np.diff(signals)
    steps /= np.nanstd(steps, axis=1, keepdims=True) + _STILL
    return [
        strength,
        _mean(response / (size + _STILL)),  # whether it mostly rises or falls
        _mean(response, size) / (_mean(size, size) + _STILL**2),  # and which is the sharper
        strength / np.sqrt(_mean(size) + 1e-3),  # steady, or in bursts
        np.sqrt(wins).ravel(),
        _mean(np.cos(poses @ signals + phases)),  # the poses that it passes through
        _mean(steps[firsts], steps[seconds]),  # what moves together
        _mean(steps[firsts, _LAG_FRAMES:], steps[seconds, :-_LAG_FRAMES]),  # and what follows what
    ]


def _mean(values: np.ndarray, factors: np.ndarray | None = None) -> np.ndarray:
    """Of the values times any factors, over the frames that are known."""
    factors = np.ones(values.shape[-1], np.float32) if factors is None else factors
    means = np.vecdot(values, factors) / values.shape[-1]
    if (gappy := np.isnan(means)).any():
        means[gappy] = np.nanmean((values * factors)[gappy], axis=-1)
    return means


@cache
def _random_filters(
    signals: int,
) -> tuple[list[sparse.csr_array], sparse.csr_array, np.ndarray, np.ndarray]:
    """Sparse, so that a missing joint spoils only the few that read it."""
    rng = np.random.RandomState(0)  # its numbers, unlike a Generator's, are the same in every NumPy
    filters = np.zeros((len(_DILATIONS), _FILTERS, signals, _TAPS), np.float32)
    for one in filters.reshape(-1, signals, _TAPS):
        taps = rng.normal(size=(rng.randint(1, 4), _TAPS))
        taps -= taps.mean(axis=1, keepdims=True)
        one[rng.choice(signals, len(taps), replace=False)] = taps / np.linalg.norm(taps)
    poses = 1.2 * rng.normal(size=(_POSES, signals)) * (rng.rand(_POSES, signals) < 6 / signals)
    return (
        [sparse.csr_array(own.reshape(_FILTERS, -1)) for own in filters],
        sparse.csr_array(poses.astype(np.float32)),
        rng.uniform(0, 2 * np.pi, (_POSES, 1)).astype(np.float32),
        rng.randint(signals, size=(2, _PAIRS)),
    )
