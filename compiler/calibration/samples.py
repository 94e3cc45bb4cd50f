"""A calibration set as a sequence of samples. Opening it checks every header; values are read on demand."""

from __future__ import annotations

import weakref
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import accumulate
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from compiler.calibration.arrays import Cursor, StoredArray, check_numeric, read_header
from compiler.calibration.files import File, Finder, blamed_on
from compiler.calibration.fitting import convert, fit_shapes, pick_keys, raw_shape
from compiler.calibration.sanity_checks import SURVEYED, survey
from compiler.errors import CompileError, quoted
from compiler.ir.graph import Graph
from compiler.options import CompileOptions

if TYPE_CHECKING:
    from compiler.calibration.photos import PhotoReader

Source = str | PathLike[str] | Mapping[str, Any] | np.ndarray
MAX_SAMPLES = 100_000

_FORMS = "Calibration data is .npz, .npy, raw .bin or photos, as files, a folder or a .zip"
_PHOTOS = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff", ".gif", ".ppm", ".pgm", ".pnm"}
_REFUSED = {
    **dict.fromkeys((".pkl", ".pickle", ".pt", ".pth"), "pickles are never loaded. Save the arrays with numpy.savez"),
    **dict.fromkeys((".heic", ".heif", ".avif"), "this photo format is not read. Export it as JPEG or PNG"),
    ".zip": "it is a zip inside a zip. Unpack the inner one",
}


@dataclass(frozen=True)
class _Stack:
    """The samples of one file."""

    label: str
    count: int
    read: Callable[[int], list[np.ndarray]]


class Samples(Sequence[list[np.ndarray]]):
    """Each sample is a list of arrays, one for each input of the graph, in that input's type."""

    def __init__(self, stacks: Sequence[_Stack], limit: int | None, graph: Graph, resources: ExitStack) -> None:
        self._stacks, self._inputs = stacks, graph.inputs
        self._starts = [0, *accumulate(stack.count for stack in stacks)]
        self._length = min(self._starts[-1], limit or self._starts[-1])
        self.close = weakref.finalize(self, resources.close)
        self.warnings: list[str] = []
        self.is_noise = False

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> list[np.ndarray]:  # type: ignore[override]
        index = range(self._length)[index]
        place = bisect_right(self._starts, index) - 1
        stack, within = self._stacks[place], index - self._starts[place]
        with blamed_on(f"{stack.label}[{within}]" if stack.count > 1 else stack.label):
            return [convert(array, x) for array, x in zip(stack.read(within), self._inputs, strict=True)]

    def __iter__(self) -> Iterator[list[np.ndarray]]:
        return (self[index] for index in range(self._length))


def open_samples(sources: Sequence[Source] | Source, graph: Graph, options: CompileOptions, layout: str) -> Samples:
    """The samples for `graph`, which is the graph after preprocessing. No sources give no samples."""
    if isinstance(sources, str | PathLike | Mapping | np.ndarray):
        sources = [sources]
    with ExitStack() as resources:
        reader = _Reader(graph, options, layout, resources)
        stacks, total = [], 0
        for stack in reader.stacks(sources):
            stacks.append(stack)
            total += stack.count
            if options.samples_count and total >= options.samples_count:
                break
        samples = Samples(stacks, options.samples_count, graph, resources.pop_all())
    if len(samples) > MAX_SAMPLES:
        raise CompileError(
            f"There are {len(samples):,} calibration samples, over the limit of {MAX_SAMPLES:,}. Set samples_count.",
            {"samples_count": 500},
        )
    if len(samples):
        spread = np.unique(np.linspace(0, len(samples) - 1, SURVEYED).astype(int))
        notes = reader.warnings()
        warnings, samples.is_noise = survey((samples[i] for i in spread), graph, options, layout)
        samples.warnings = notes + warnings
    elif sources:
        found = f"only {quoted(reader.skipped)}" if reader.skipped else "nothing"
        raise CompileError(f"The calibration data holds no samples; {found} was found. {_FORMS}.")
    return samples


class _Reader:
    """Tells each source's form, and checks it against the graph's inputs."""

    def __init__(self, graph: Graph, options: CompileOptions, layout: str, resources: ExitStack) -> None:
        self._graph, self._options, self._layout = graph, options, layout
        self._finder, self._cursor = Finder(resources), Cursor()
        resources.callback(self._cursor.close)
        self._photos: PhotoReader | None = None
        self._notes: dict[str, None] = {}
        self._unused: dict[str, None] = {}
        self.skipped: list[str] = []

    def warnings(self) -> list[str]:
        notes = [*self._notes, *(self._photos.warnings if self._photos else [])]
        if self.skipped:
            notes.append(f"These files are not calibration data and were skipped: {quoted(self.skipped)}.")
        if self._unused:
            notes.append(f"These calibration arrays match no input and were skipped: {quoted(list(self._unused))}.")
        return notes

    def stacks(self, sources: Sequence[Source]) -> Iterator[_Stack]:
        for number, source in enumerate(sources):
            if isinstance(source, str | PathLike):
                for file in self._finder.find(Path(source)):
                    with blamed_on(file.label):
                        stack = self._from_file(file)
                    yield from [stack] if stack else []
            else:
                with blamed_on(f"sample {number}"):
                    named = source if isinstance(source, Mapping) else self._alone(source)
                    stack = self._from_arrays(f"sample {number}", named, _in_memory)
                yield stack

    def _from_file(self, file: File) -> _Stack | None:
        if file.suffix in _REFUSED:
            raise CompileError(_REFUSED[file.suffix])
        if file.suffix in _PHOTOS:
            self._alone(file)
            return self._from_photo(file)
        if file.suffix == ".npz":
            return self._from_arrays(file.label, self._finder.arrays_in(file), read_header)
        if file.suffix == ".npy":
            return self._from_arrays(file.label, self._alone(file), read_header)
        if file.suffix in (".bin", ".raw"):
            named = self._alone(file)
            stored = StoredArray(file, self._graph.inputs[0].dtype, raw_shape(file.size, self._graph))
            return self._from_arrays(file.label, named, lambda _: stored)
        self.skipped.append(file.label)
        return None

    def _alone(self, item: Any) -> dict[str, Any]:
        names = [x.name for x in self._graph.inputs]
        if len(names) != 1:
            raise CompileError(
                f"it is one array, but the model takes {quoted(names)}. Give .npz files with an array for each name"
            )
        return {names[0]: item}

    def _from_photo(self, file: File) -> _Stack:
        from compiler.calibration.photos import PhotoReader, open_photo  # Pillow is slow to load

        photos = self._photos = self._photos or PhotoReader(self._graph, self._options, self._layout)
        with open_photo(file):
            return _Stack(file.label, 1, lambda _: [photos.read(file)])

    def _from_arrays(self, label: str, named: Mapping[str, Any], describe: Callable[[Any], Any]) -> _Stack:
        if not self._graph.inputs:
            raise CompileError("the model has no inputs to feed it to")
        keys = pick_keys(named, self._graph.inputs)
        self._unused |= dict.fromkeys(key for key in named if key not in keys)
        arrays = [describe(named[key]) for key in keys]
        count, shapes = fit_shapes([array.shape for array in arrays], self._graph)
        for array, x in zip(arrays, self._graph.inputs, strict=True):
            if array.dtype == np.uint8 and x.dtype.kind == "f":
                note = (
                    f'The calibration data for "{x.name}" is uint8, but that input takes floats; the values are used '
                    'as they are. To feed the kmodel bytes, set "preprocess" and input_type.'
                )
                self._notes[note] = None
        cursor = self._cursor

        def read(index: int) -> list[np.ndarray]:
            return [
                cursor.read(a, index, shape) if isinstance(a, StoredArray) else a.reshape(count, *shape)[index]
                for a, shape in zip(arrays, shapes, strict=True)
            ]

        return _Stack(label, count, read)


def _in_memory(value: Any) -> np.ndarray:
    array = np.asarray(value)
    check_numeric(array.dtype)
    return array
