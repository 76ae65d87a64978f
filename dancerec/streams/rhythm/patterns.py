"""How music repeats itself, in forms that change little or not at all with its tempo.

They start from autocorrelations, which a change of tempo only shifts if lags are logarithmic.
"""

import librosa
import numpy as np
from scipy.ndimage import gaussian_filter1d, uniform_filter1d

from dancerec.features import mel, onsets
from dancerec.media.source import SAMPLE_RATE

_LONGEST_LAG = 344  # columns: 8 s
_LAGS = np.geomspace(6, 200, 300)  # from a sixteenth note to two bars
_PULSES_HZ = np.geomspace(0.4, 13, 240)
_RATIOS = np.array([1 / 4, 1 / 3, 1 / 2, 2 / 3, 3 / 4, 1, 1.25, 1.5, 2, 2.5, 3, 3.5, 4, 5, 6, 8])
_USUAL_BEAT = 24  # columns: 108 per minute
# Mel bands. The treble is from 3.9 to 10 kHz, where shakers, claves and hi-hats are.
_BASS, _MIDDLE, _UPPER, _TREBLE = slice(12), slice(12, 40), slice(40, 84), slice(89, 123)
_PITCHED = slice(8, 70)


def patterns(strength: np.ndarray, levels: np.ndarray) -> list[np.ndarray]:
    """From the features `onsets` and `mel`."""
    strength = strength.astype(np.float32)
    levels = stretched(levels, onsets.HOP / mel.HOP)
    bands = _autocorrelation(np.vstack([strength, strength.mean(axis=0)])[:, None])
    recurrence = _on_log_lags(np.vstack([bands[-1:], _spectral_recurrence(levels)]))
    changes = _on_log_lags(np.vstack([bands[-1:], _harmonic_rhythm(levels)]))
    return [
        _periodicities(bands),
        _scale_transform(bands),
        recurrence[:, ::4].ravel(),
        _beat_ratios(recurrence),
        changes[1:, 100::6].ravel(),
        _beat_ratios(changes),
        _attacks(levels[: _UPPER.stop]),
        _treble(levels[_TREBLE]),
    ]


def stretched(rows: np.ndarray, speed: float) -> np.ndarray:
    """(rows, columns), played that many times as fast."""
    return _at(rows, np.arange(0, rows.shape[1] - 0.5, speed)).astype(np.float32)


def _periodicities(autocorrelations: np.ndarray) -> np.ndarray:
    """Pohle et al.'s (2009) onset patterns: each band's spectrum, coarse and logarithmic."""
    tapered = autocorrelations * np.hanning(2 * _LONGEST_LAG)[_LONGEST_LAG:]
    spectra = _at(np.abs(np.fft.rfft(tapered, 2048)), _PULSES_HZ * 2048 / onsets.RATE)
    spectra = gaussian_filter1d(spectra, 2)[:, ::4]
    return np.sqrt(spectra / (spectra.mean(axis=1, keepdims=True) + 1e-9)).ravel()


def _scale_transform(autocorrelations: np.ndarray) -> np.ndarray:
    """Its magnitude is the same at any tempo (Holzapfel and Stylianou, 2011)."""
    scales = np.abs(librosa.fmt(autocorrelations, n_fmt=2048, t_min=1, kind="linear"))
    return scales[:, :120].reshape(-1, 2).mean(axis=1)


def _spectral_recurrence(levels: np.ndarray) -> np.ndarray:
    """When the same notes come back, and not only some onset: that marks the bar."""
    low = levels[: _UPPER.stop]
    amplitudes = 10 ** (low / 255 * mel.RANGE_DB / 40)
    notes = librosa.util.normalize(np.maximum(low - uniform_filter1d(low, 7, axis=0), 0), norm=2)
    chords = uniform_filter1d(notes, 16)
    voices = [one[bands] for one in (_rises(low), low) for bands in (_BASS, _MIDDLE, _UPPER)]
    voices += [amplitudes[:10], amplitudes[10:], _rises(amplitudes[:10])]
    voices.append(np.linalg.norm(_change(chords, 16), axis=0, keepdims=True))
    return np.array([_autocorrelation(voice, unbiased=True) for voice in voices])


def _harmonic_rhythm(levels: np.ndarray) -> np.ndarray:
    """When the chord and the bass note change, which tells three beats in a bar from four."""
    pitched = 10 ** (levels[_PITCHED] / 255 * mel.RANGE_DB / 40)
    octaves = np.log2(librosa.mel_frequencies(mel.BANDS + 2, fmax=SAMPLE_RATE / 2)[1:][_PITCHED])
    classes = np.maximum(np.cos(2 * np.pi * (octaves - np.arange(12)[:, None] / 12)) - 0.7, 0)
    chroma = classes @ np.maximum(pitched - uniform_filter1d(pitched, 5, axis=0), 0)
    voices = librosa.util.normalize(chroma, norm=2), levels[:10]
    changes = (_change(uniform_filter1d(one, n), n) for one in voices for n in (10, 24))
    return _autocorrelation(np.array([np.linalg.norm(one, axis=0)[None] for one in changes]))


def _attacks(levels: np.ndarray) -> np.ndarray:
    """In ranges of pitch, how sharply notes begin: drums, or strings."""
    rises = _rises(levels, 2).reshape(-1, 12, levels.shape[1]).mean(axis=1)
    sizes = np.percentile(rises, [25, 50, 75, 90, 98], axis=1)
    return np.log(np.append(sizes, sizes[1:] / (sizes[:-1] + 0.1)) + 0.1)


def _beat_ratios(recurrence: np.ndarray) -> np.ndarray:
    """Each voice at fractions and multiples of the beat, over all likely beats and not just one."""
    likelihood = np.maximum(recurrence[0], 0) ** 2
    likelihood *= np.exp(-0.5 * (np.log(_LAGS / _USUAL_BEAT) / 0.35) ** 2)
    shifts = np.log(_RATIOS) / np.log(_LAGS[1] / _LAGS[0])
    shifted = _at(recurrence, np.arange(len(_LAGS)) + shifts[:, None])
    return (shifted @ likelihood / (likelihood.sum() + 1e-9)).ravel()


def _treble(levels: np.ndarray) -> np.ndarray:
    """NaN for a half of it that a low bit rate has cut off."""
    halves = levels.reshape(2, -1, levels.shape[1])
    echoes = _autocorrelation(_rises(halves, 2).mean(axis=1, keepdims=True))
    is_heard = (halves > 0).mean(axis=(1, 2)) > 0.3
    return np.where(is_heard[:, None], _periodicities(echoes).reshape(2, -1), np.nan).ravel()


def _autocorrelation(rows: np.ndarray, *, unbiased: bool = False) -> np.ndarray:
    """(..., rows, columns) -> (..., lags), summed over the rows, and 1 at no lag."""
    rows = rows - rows.mean(axis=-1, keepdims=True)
    size = 1 << (rows.shape[-1] + _LONGEST_LAG).bit_length()
    sums = np.fft.irfft((np.abs(np.fft.rfft(rows, size)) ** 2).sum(axis=-2))[..., :_LONGEST_LAG]
    overlap = np.maximum(1 - np.arange(_LONGEST_LAG) / rows.shape[-1], 0.3) if unbiased else 1
    return sums / (sums[..., :1] + 1e-9) / overlap


def _on_log_lags(autocorrelations: np.ndarray) -> np.ndarray:
    """Their peaks, without their slow decay."""
    curves = gaussian_filter1d(_at(autocorrelations, _LAGS), 2.5)
    return curves - gaussian_filter1d(curves, 25)


def _rises(rows: np.ndarray, columns: int = 3) -> np.ndarray:
    return np.maximum(_change(rows, columns), 0)


def _change(rows: np.ndarray, columns: int) -> np.ndarray:
    return rows - rows.take(np.arange(rows.shape[-1]) - columns, axis=-1, mode="clip")


def _at(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return np.array([np.interp(columns, np.arange(len(row)), row) for row in rows])
