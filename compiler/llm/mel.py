"""The log-mel spectrogram that Whisper's encoder takes."""

from __future__ import annotations

import numpy as np

from compiler.ir.types import F32

RATE, WINDOW, HOP = 16_000, 400, 160
DECADES = 8
"""Of power below the loudest, beyond which all is alike."""
_KNEE_HZ, _KNEE_MEL, _MELS_PER_LOG = 1000, 15, 27 / np.log(6.4)
"""Slaney's scale is linear up to its knee, and logarithmic above."""


def log_mel(audio: np.ndarray, bands: int, columns: int) -> np.ndarray:
    """[1, bands, columns] of samples from -1 to 1, at RATE. They are cut, or end in silence."""
    padded = np.pad(np.pad(audio, (0, columns * HOP))[: columns * HOP], WINDOW // 2, "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, WINDOW)[::HOP][:columns]
    power = np.abs(np.fft.rfft(frames * np.hanning(WINDOW + 1)[:-1])) ** 2
    levels = np.log10(np.maximum(_filters(bands) @ power.T, 1e-10))
    return ((np.maximum(levels, levels.max() - DECADES) + 4) / 4).astype(F32)[None]


def _filters(bands: int) -> np.ndarray:
    """Triangles of equal area."""
    mels = np.linspace(0, _KNEE_MEL + np.log(RATE / 2 / _KNEE_HZ) * _MELS_PER_LOG, bands + 2)
    corners = _KNEE_HZ * np.where(mels < _KNEE_MEL, mels / _KNEE_MEL, np.exp((mels - _KNEE_MEL) / _MELS_PER_LOG))
    hertz = np.fft.rfftfreq(WINDOW, 1 / RATE)
    return np.array([np.interp(hertz, at, [0, 2 / np.ptp(at), 0]) for at in (corners[i : i + 3] for i in range(bands))])
