"""Cuts WAV recordings into the windows that a model of waveforms takes."""

from __future__ import annotations

import io
import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache

import numpy as np
import soundfile

from compiler.calibration.files import File
from compiler.errors import CompileError, quoted
from compiler.ir.dims import Dim, Expr, highest, lowest
from compiler.ir.graph import Graph, Node
from compiler.options import CompileOptions
from compiler.preprocess.steps import own_grid, value_range

MAX_SOUND_BYTES, MAX_SOUND_VALUES = 256 << 20, 1 << 26
RATES = range(1000, 384_001)
LEAST_WINDOW, LEAST_ROW = 64, 256
"""Shorter axes than these hold features, not audio: in a single window, and in a table of one window a row."""
MARGIN = 1024
"""Values on either side of a window that are resampled with it, so that it does not ring at its ends."""
_RATE_NAME = re.compile(r"sr|(sampl(e|ing)_?)?rate", re.I)


class SoundReader:
    """Reads recordings for the graph's one waveform input. An input that takes the sample rate is filled too."""

    def __init__(self, graph: Graph, options: CompileOptions) -> None:
        self._inputs, self._rate, self._hop = graph.inputs, options.audio_rate, options.audio_hop
        waveforms = [x for x in graph.inputs if not (x.type.size == 1 and _RATE_NAME.fullmatch(x.name))]
        if len(waveforms) != 1:
            raise CompileError(
                f"it is one recording, but the model takes {quoted([x.name for x in waveforms])}. Name the inputs "
                'that are fed back in "state", or give .npz files with an array for each name'
            )
        (self._input,) = (x,) = waveforms
        self._grid = own_grid(graph, x)
        self._range = value_range(options.preprocess_inputs.get(x.name, options))
        self._time = max(range(x.rank), key=lambda axis: highest(x.shape[axis]), default=0)
        others = [dim for axis, dim in enumerate(x.shape) if axis != self._time and dim != 1]
        window = highest(x.shape[self._time]) if x.rank else 0
        self._is_stereo = others == [2] and x.rank > 2
        self._rows = others[0] if others and x.rank == 2 and self._time == 1 and window >= LEAST_ROW else 1
        holds_audio = x.dtype.kind == "f" or x.dtype == np.int16 or self._grid
        if window < LEAST_WINDOW or not holds_audio or (others and not self._is_stereo and self._rows == 1):
            raise CompileError(
                f'it is a recording, but input "{x.name}", {x.type}, is not a waveform. If the model takes features '
                "such as a spectrogram, compute them as your application will, and give them in .npy files"
            )
        self._decoded = lru_cache(maxsize=1)(_decode)
        self._rates_seen: set[int] = set()

    @property
    def warnings(self) -> list[str]:
        if self._rate or not self._rates_seen:
            return []
        rates = " and ".join(map(str, sorted(self._rates_seen)))
        return [
            f'No audio_rate is given, so recordings are fed to "{self._input.name}" as waveforms at their own {rates} '
            "Hz. Give the rate that the model was trained on."
        ]

    def windows(self, file: File) -> tuple[int, Callable[[int], list[np.ndarray]]]:
        """How many samples the recording makes, and a function that reads one. Too short a one ends in silence."""
        with _open_sound(file) as sound:
            own_rate, frames = sound.samplerate, sound.frames
        self._rates_seen.add(own_rate)
        x, rate = self._input, self._rate or own_rate
        length = frames * rate // own_rate
        window = _longest(x.shape[self._time], length)
        hop = self._hop or window
        hops = max(length - window, 0) // hop + 1
        rows = _longest(self._rows, hops)
        shape = [
            window if axis == self._time else rows if dim is self._rows else dim for axis, dim in enumerate(x.shape)
        ]

        def read(index: int) -> list[np.ndarray]:
            audio = self._decoded(file)
            cuts = np.stack([_cut(audio, own_rate, rate, (index * rows + row) * hop, window) for row in range(rows)])
            if self._is_stereo:
                cuts = cuts[0][:, [0, min(1, cuts.shape[2] - 1)]]
                cuts = cuts.T if x.shape.index(2) < self._time else cuts
            values = self._values(cuts if self._is_stereo else cuts.mean(2)).reshape(list(map(highest, shape)))
            return [values if other is x else _filled(other, rate) for other in self._inputs]

        return max(hops // rows, 1), read

    def _values(self, audio: np.ndarray) -> np.ndarray:
        dtype = self._input.dtype
        if self._range:  # silence stays at 0 in a range such as [-32768, 32767]
            low, high = self._range
            audio = audio * max(-low, high) if low < 0 < high else (audio + 1) * ((high - low) / 2) + low
        if dtype.kind == "f":
            return audio
        levels = audio / self._grid.scale + self._grid.zero if self._grid else audio * (1 if self._range else 32768)
        return np.rint(levels).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)


def mono(file: File, rate: int, length: int, most: int) -> list[np.ndarray]:
    """The first pieces of a recording, each of `length` samples at `rate`. The last ends in silence."""
    with _open_sound(file) as sound:
        own_rate, audio = sound.samplerate, sound.read(sound.frames, "float32", always_2d=True).mean(1, keepdims=True)
    starts = range(0, len(audio) * rate // own_rate or 1, length)[:most]
    return [_cut(audio, own_rate, rate, start, length)[:, 0] for start in starts]


def _filled(x: Node, value: int) -> np.ndarray:
    return np.full(x.type.fixed_shape, value)


def _longest(dim: Dim, available: int) -> int:
    """The longest size of an open dimension that the recording can fill."""
    return int(dim.table[dim.table <= available].max(initial=lowest(dim))) if isinstance(dim, Expr) else dim


def _cut(audio: np.ndarray, own_rate: int, rate: int, start: int, length: int) -> np.ndarray:
    """[length, channels] from `start` on, both counted at `rate`. Resampling cuts or pads the spectrum."""
    if rate == own_rate:
        return _padded(audio, start, start + length)
    theirs, ours = (each // math.gcd(rate, own_rate) for each in (own_rate, rate))  # one period that both grids share
    first, end = (start - MARGIN) // ours, -(-(start + length + MARGIN) // ours)
    spectrum = np.fft.rfft(_padded(audio, first * theirs, end * theirs), axis=0, norm="forward")
    return np.fft.irfft(spectrum, (end - first) * ours, axis=0, norm="forward")[start - first * ours :][:length]


def _padded(audio: np.ndarray, start: int, end: int) -> np.ndarray:
    inside, before = audio[max(start, 0) : end], max(-start, 0)
    return np.pad(inside, [(before, end - start - before - len(inside)), (0, 0)])


def _decode(file: File) -> np.ndarray:
    with _open_sound(file) as sound:
        return sound.read(sound.frames, "float32", always_2d=True)


@contextmanager
def _open_sound(file: File) -> Iterator[soundfile.SoundFile]:
    too_long = "it is too long. Cut it into parts of some minutes"
    if file.size > MAX_SOUND_BYTES:
        raise CompileError(too_long)
    with file.open() as stream:
        data = stream.read(file.size)
    if data[8:12] != b"WAVE":  # or libsndfile would try its every other decoder
        raise CompileError("it is not a WAV file. Export it as PCM WAV")
    try:
        with soundfile.SoundFile(io.BytesIO(data)) as sound:
            if sound.frames * sound.channels > MAX_SOUND_VALUES:
                raise CompileError(too_long)
            if not sound.frames or sound.samplerate not in RATES:
                raise CompileError(f"it holds {sound.frames} values at {sound.samplerate} Hz, which is no recording")
            yield sound
    except soundfile.LibsndfileError as error:
        raise CompileError(f"the recording is damaged ({error.error_string.rstrip('.')})") from None
