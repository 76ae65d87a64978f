"""Joints over time: who is who from frame to frame, short gaps, and another frame rate."""

import numpy as np
from scipy.interpolate import make_interp_spline
from scipy.ndimage import gaussian_filter1d
from scipy.optimize import linear_sum_assignment

from dancerec.media.joints import ANKLES, HIPS, KNEES, SHOULDERS, allowing_missing, length

_TRUNK_AND_LEGS = SHOULDERS + HIPS + KNEES + ANKLES


def follow_people(points: np.ndarray) -> np.ndarray:
    """(frames, people, 17, axes) in any order -> the same, with each person in one place."""
    if points.shape[1] == 1:
        return points
    followed, latest = np.empty_like(points), np.full_like(points[0], np.nan)
    with allowing_missing():
        far = float(np.nan_to_num(np.nanmax(points) - np.nanmin(points))) + 1
        for frame, people in enumerate(points):
            gaps = np.nanmean(length((latest[:, None] - people)[:, :, _TRUNK_AND_LEGS]), axis=2)
            followed[frame] = people[linear_sum_assignment(np.nan_to_num(gaps, nan=2 * far))[1]]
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
        filled = gaussian_filter1d(filled, 0.2 * rate / new_rate, axis=0, mode="nearest")
    curve = make_interp_spline(frames, filled, k=min(len(values) - 1, 3))
    return np.where(np.isnan(values[times.round().astype(int)]), np.nan, curve(times))
