"""Joints over time: who is who from frame to frame, short gaps, and another frame rate."""

import numpy as np
import scipy

from dancerec.features.base import Arrays
from dancerec.media.joints import ANKLES, HIPS, JOINTS, KNEES, SHOULDERS, allowing_missing, length

_TRUNK_AND_LEGS = SHOULDERS + HIPS + KNEES + ANKLES
_NEAR_SECONDS = 0.25


def follow_people(points: np.ndarray) -> np.ndarray:
    """(frames, people, 17, axes) in any order -> the same, with each person in one place."""
    if points.shape[1] == 1:
        return points
    followed, latest = np.empty_like(points), np.full_like(points[0], np.nan)
    with allowing_missing():
        far = float(np.nan_to_num(np.nanmax(points) - np.nanmin(points))) + 1
        for frame, people in enumerate(points):
            gaps = np.nanmean(length((latest[:, None] - people)[:, :, _TRUNK_AND_LEGS]), axis=2)
            followed[frame] = people[
                scipy.optimize.linear_sum_assignment(np.nan_to_num(gaps, nan=2 * far))[1]
            ]
            latest = np.where(np.isnan(followed[frame]), latest, followed[frame])
    return followed


def fill_gaps(values: np.ndarray, most_frames: float) -> np.ndarray:
    """(frames, ...) with each run of NaN that is no longer than that bridged by a straight line."""
    columns, frames = values.reshape(len(values), -1).copy(), np.arange(len(values))
    for number in np.flatnonzero(np.isnan(columns).any(axis=0) & ~np.isnan(columns).all(axis=0)):
        column = columns[:, number]
        known = np.flatnonzero(~np.isnan(column))
        runs = np.diff(known, prepend=-1, append=len(column))[known.searchsorted(frames)] - 1
        is_filled = np.isnan(column) & (runs <= most_frames)
        column[is_filled] = np.interp(frames[is_filled], known, column[known])
    return columns.reshape(values.shape)


def resample(values: np.ndarray, rate: float, new_rate: float) -> np.ndarray:
    """(frames, ...) at another rate. What was missing stays so."""
    if np.isclose(rate, new_rate, rtol=0.002) or len(values) < 2:
        return values
    frames = np.arange(len(values))
    times = np.arange(0, frames[-1] + 1e-6, rate / new_rate)
    filled = np.nan_to_num(fill_gaps(values, np.inf))
    if rate > new_rate:  # against aliasing
        filled = scipy.ndimage.gaussian_filter1d(
            filled, 0.2 * rate / new_rate, axis=0, mode="nearest"
        )
    curve = scipy.interpolate.make_interp_spline(frames, filled, k=min(len(values) - 1, 3))
    return np.where(np.isnan(values[times.round().astype(int)]), np.nan, curve(times))


def keypoints_at(tracks: Arrays | None, seconds: np.ndarray) -> np.ndarray:
    """(moments, people, 17, 3) between a track's frames. The confidence is 0 where none is near."""
    if not tracks:
        return np.zeros((len(seconds), 1, JOINTS, 3), np.float32)
    times, keypoints = tracks["seconds"].ravel(), np.concatenate(tracks["keypoints"]).astype("f4")
    places = np.interp(seconds, times, np.arange(len(times)))
    nearest, before, after = (one(places).astype(int) for one in (np.round, np.floor, np.ceil))
    # People are numbered anew in each track.
    is_between = (after % tracks["seconds"].shape[1] > 0)[:, None, None, None]
    is_between = is_between & (keypoints[before, ..., 2:] * keypoints[after, ..., 2:] > 0)
    change = (keypoints[after] - keypoints[before]) * (places - before)[:, None, None, None]
    found = np.where(is_between, keypoints[before] + change, keypoints[nearest])
    return found * (np.abs(times[nearest] - seconds) < _NEAR_SECONDS)[:, None, None, None]
