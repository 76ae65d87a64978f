"""Tempo, metre and the pattern within the bar, from the music's onsets and spectrogram."""

from collections.abc import Iterator

import librosa
import numpy as np
from scipy.ndimage import gaussian_filter1d, uniform_filter1d

from dancerec.features.base import Arrays, ClipFeatures
from dancerec.features.onsets import HOP, RATE
from dancerec.media.source import SAMPLE_RATE
from dancerec.streams.rhythm.patterns import patterns, stretched
from dancerec.streams.vector import VectorStream
from dancerec.utils.jit import compile_librosa

_TEMPOGRAM_COLUMNS = 384  # 9 s
_PULSES_PER_MINUTE = np.geomspace(20, 640, 121)
_LAGS = np.arange(2, 180, 2)  # up to 4 s
_BEAT_MULTIPLES = np.array([1 / 4, 1 / 3, 1 / 2, 2 / 3, 3 / 4, 1, 3 / 2, 2, 3, 4, 6, 8])
_PARTS_OF_A_BEAT = 4
_SPEEDS = (0.93, 0.965, 1.035, 1.07)  # at which each training clip is also heard


class Rhythm(VectorStream):
    reads = ("onsets", "mel")
    max_clips, scoring_cost = 10_000, 0.05

    @property
    def recipe(self) -> list[object]:
        return [*super().recipe, _SPEEDS]

    def describe(self, clip: ClipFeatures) -> list[np.ndarray]:
        onsets, mel = clip["onsets"], clip["mel"]
        assert onsets and mel
        compile_librosa(with_beats=True)
        beat = np.concatenate(list(_aspects(onsets).values()))
        return [beat, _timbre(mel["levels"]), *patterns(onsets["strength"], mel["levels"])]

    def augment(self, clip: ClipFeatures) -> Iterator[ClipFeatures]:
        # Bands play one dance at many tempos, and a few songs show only a few of them.
        onsets, mel = clip["onsets"], clip["mel"]
        assert onsets and mel
        for speed in _SPEEDS:
            yield {
                "onsets": {"strength": stretched(onsets["strength"], speed)},
                "mel": {"levels": stretched(mel["levels"], speed)},
            }

    def signatures(self, clip: ClipFeatures, description: np.ndarray) -> Arrays:
        # Speech and applause have onsets much like those of a soft waltz, but another sound.
        assert clip["mel"]
        return {"rhythm": description, "timbre": _timbre(clip["mel"]["levels"])}


def _aspects(onsets: Arrays) -> dict[str, np.ndarray]:
    strength = onsets["strength"].astype(np.float32) + 1e-4
    voices = np.vstack(
        [strength.mean(axis=0), *(part.mean(axis=0) for part in np.split(strength, 3))]
    )
    pulse = voices - voices.mean(axis=1, keepdims=True)  # all, bass, middle, treble
    echoes = librosa.autocorrelate(np.pad(pulse, [(0, 0), (0, _TEMPOGRAM_COLUMNS)]))
    echoes = gaussian_filter1d(echoes / (echoes[:, :1] + 1e-9), 1)
    tempo, beats = find_beats(onsets)
    metre_lags = _BEAT_MULTIPLES * 60 * RATE / tempo
    return {
        "tempo": np.concatenate([[np.log2(tempo)], _pulse_spectrum(pulse[0]), echoes[0, _LAGS]]),
        "metre": np.ravel([np.interp(metre_lags, np.arange(len(echo)), echo) for echo in echoes]),
        "bar": np.concatenate([_bar(voices[1:], beats, count) for count in (3, 4)]),
        "attack": np.log(np.append(voices.mean(1), voices.std(1) / voices.mean(1) + 1e-4)),
    }


def find_beats(onsets: Arrays) -> tuple[float, np.ndarray]:
    """The tempo in beats per minute, and the beats' columns."""
    compile_librosa(with_beats=True)
    envelope = onsets["strength"].astype(np.float32).mean(axis=0)
    timing = {"onset_envelope": envelope, "sr": SAMPLE_RATE, "hop_length": HOP}
    tempo = float(librosa.feature.tempo(**timing, start_bpm=110)[0])
    if not np.ptp(envelope):
        return tempo, np.empty(0, int)
    return tempo, librosa.beat.beat_track(**timing, bpm=tempo, trim=False)[1]


def _pulse_spectrum(pulse: np.ndarray) -> np.ndarray:
    """How strongly the onsets recur at each rate."""
    pulse = np.pad(pulse, (0, max(_TEMPOGRAM_COLUMNS - len(pulse), 0)))
    tempogram = librosa.feature.fourier_tempogram(
        onset_envelope=pulse, win_length=_TEMPOGRAM_COLUMNS
    )
    rates = np.fft.rfftfreq(_TEMPOGRAM_COLUMNS, 1 / (60 * RATE))
    spectrum = np.interp(_PULSES_PER_MINUTE, rates, np.abs(tempogram).mean(axis=1))
    return spectrum / (spectrum.mean() + 1e-9)


def _bar(voices: np.ndarray, beats: np.ndarray, count: int) -> np.ndarray:
    """Each voice's mean bar of `count` beats, from the beat with the most bass."""
    bars = (len(beats) - 1) // count
    if bars < 1:
        return np.full(len(voices) * count * _PARTS_OF_A_BEAT, np.nan)
    steps = np.arange(bars * count * _PARTS_OF_A_BEAT) / _PARTS_OF_A_BEAT
    columns = np.interp(steps, np.arange(len(beats)), beats).round().astype(int)
    heard = gaussian_filter1d(voices / voices.mean(axis=1, keepdims=True), 1)[:, columns]
    bar = heard.reshape(len(voices), bars, count, _PARTS_OF_A_BEAT).mean(axis=1)
    return np.roll(bar, -bar[0, :, 0].argmax(), axis=1).ravel()


def _timbre(levels: np.ndarray) -> np.ndarray:
    """In six ranges below 3.4 kHz: the level, its swing, and how clear and held notes are."""
    levels = levels[:84].astype(np.float32)
    notes = (levels - uniform_filter1d(levels, 7, axis=0)).reshape(6, 14, -1)
    loudness, power = levels.reshape(6, 14, -1).mean(axis=1), (notes**2).mean(axis=(1, 2)) + 1e-3
    held = [(notes * np.roll(notes, lag, axis=2)).mean(axis=(1, 2)) / power for lag in (2, 6)]
    return np.concatenate([loudness.mean(axis=1), loudness.std(axis=1), np.sqrt(power), *held])
