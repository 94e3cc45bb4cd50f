"""Tells the form of each calibration file, and checks it against the model's inputs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from compiler.calibration.arrays import Cursor, StoredArray, check_numeric, read_header
from compiler.calibration.files import PHOTOS, SOUNDS, File, Finder, blamed_on
from compiler.calibration.fitting import fit_shapes, pick_keys, raw_shape, unnested
from compiler.calibration.listings import Row, Upload, find_rows
from compiler.errors import CompileError, quoted
from compiler.ir.graph import Graph, Node
from compiler.options import CompileOptions

if TYPE_CHECKING:
    from compiler.calibration.framing import Placement
    from compiler.calibration.photos import PhotoReader
    from compiler.calibration.sounds import SoundReader

Source = str | PathLike[str] | Upload | Mapping[str, Any] | np.ndarray | Sequence[np.ndarray]

_UNREAD_PHOTOS = (".heic", ".heif", ".avif")
_REFUSED = {
    **dict.fromkeys((".pkl", ".pickle", ".pt", ".pth"), "pickles are never loaded. Save the arrays with numpy.savez"),
    ".zip": "it is a zip inside a zip. Unpack the inner one",
}


@dataclass(frozen=True)
class Stack:
    """The samples of one file."""

    label: str
    count: int
    read: Callable[[int], list[np.ndarray]]
    photo: File | None = None
    """Only decoding shows that a photo is damaged or is a mask, so that waits until it is chosen."""
    is_recording: bool = False


class Reader:
    """Gives stacks for the inputs of `graph`. `every_input` adds those that are fed back, which data may also hold."""

    def __init__(
        self, graph: Graph, every_input: Sequence[Node], options: CompileOptions, layout: str, resources: ExitStack
    ) -> None:
        self._graph, self._every_input, self._options, self._layout = graph, every_input, options, layout
        self._finder, self._cursor = Finder(resources), Cursor()
        resources.callback(self._cursor.close)
        self._photos: dict[Node, PhotoReader] = {}
        self._sounds: SoundReader | None = None
        self._notes: list[str] = []
        self._unused: dict[str, None] = {}
        self.skipped: list[str] = []
        self.misfit: CompileError | None = None
        """Why recordings were skipped: the error to give if there is nothing else."""

    def warnings(self) -> list[str]:
        notes = [*self._notes, *(text for photos in self._photos.values() for text in photos.warnings)]
        notes += self._sounds.warnings if self._sounds else []
        if self.skipped:
            notes.append(f"These files are not calibration data and were skipped: {quoted(self.skipped)}.")
        state = [x.name for x in self._every_input if x.name in self._unused]
        if state:
            notes.append(f"The calibration arrays for {quoted(state)} were not needed: the compiler fills that in.")
        if unused := [key for key in self._unused if key not in state]:
            notes.append(f"These calibration arrays match no input and were skipped: {quoted(unused)}.")
        return list(dict.fromkeys(notes))

    def stacks(self, sources: Sequence[Source]) -> Iterator[Stack]:
        items: list[Any] = []
        for source in self._unnested(sources):
            is_path = isinstance(source, str | PathLike)
            if is_path or isinstance(source, Upload):
                items += map(_Files, find_rows(Path(source) if is_path else source, self._finder, self._notes))
            else:
                items.append(source)
        singles = self.each([item.row[0] for item in items if isinstance(item, _Files) and len(item.row) == 1])
        for number, item in enumerate(items):
            if not isinstance(item, _Files):
                with blamed_on(f"sample {number}"):
                    named = item if isinstance(item, Mapping) else self._alone(item)
                    stack: Stack | None = self._from_arrays(f"sample {number}", named, _in_memory, self._graph)
            elif len(item.row) > 1:
                stack = self._from_row(item.row)
            else:
                stack = next(singles)
            yield from [stack] if stack else []

    def each(self, files: Sequence[File]) -> Iterator[Stack | None]:
        """A stack for each file; None for one that holds no samples."""
        photos = {file.label.removesuffix(Path(file.label).suffix) for file in files if file.suffix in PHOTOS}
        for file in files:
            with blamed_on(file.label):
                stack = None if _is_cache(file, photos) else self._from_file(file, self._graph)
            yield stack

    def placed(self, stack: Stack, index: int) -> tuple[list[np.ndarray], Placement | None]:
        """A sample, and if it is a photo, where that lies in the image that the model sees."""
        if stack.photo is None or stack.photo.suffix not in PHOTOS:
            return stack.read(index), None
        array, placement = self._photos[self._graph.inputs[0]].read(stack.photo)
        return [array], placement

    def _unnested(self, sources: Sequence[Source]) -> Sequence[Any]:
        lists: list[Any] = [source for source in sources if isinstance(source, list | tuple) and source]
        if not lists or len(lists) < len(sources) or not all(isinstance(x, np.ndarray) for xs in lists for x in xs):
            return sources
        with blamed_on("in lists"):
            with suppress(CompileError):
                if len(self._every_input) > len(self._graph.inputs):
                    whole = Graph(tuple(self._every_input), (), ())
                    samples = unnested(lists, whole)
                    fit_shapes([array.shape for array in samples[0].values()], whole)
                    return samples
            return unnested(lists, self._graph)

    def _from_file(self, file: File, graph: Graph) -> Stack | None:
        if file.suffix in _REFUSED:
            raise CompileError(_REFUSED[file.suffix])
        if file.suffix in _UNREAD_PHOTOS:
            return Stack(file.label, 1, _refuse_format, file)
        if file.suffix in PHOTOS:
            self._alone(file, graph)
            return self._from_photo(file, graph)
        if file.suffix in SOUNDS:
            return self._from_sound(file)
        if file.suffix == ".npz":
            return self._from_arrays(file.label, self._finder.arrays_in(file), read_header, graph)
        if file.suffix == ".npy":
            return self._from_arrays(file.label, self._alone(file, graph), read_header, graph)
        if file.suffix in (".bin", ".raw"):
            named = self._alone(file, graph)
            stored = StoredArray(file, graph.inputs[0].dtype, raw_shape(file.size, graph))
            return self._from_arrays(file.label, named, lambda _: stored, graph)
        self.skipped.append(file.label)
        return None

    def _from_row(self, row: Row) -> Stack:
        """A line of a list, with a file for each input."""
        label, parts = " ".join(file.label for file in row), []
        inputs = self._every_input if len(row) == len(self._every_input) else self._graph.inputs
        with blamed_on(label):
            if len(row) != len(inputs):
                raise CompileError(f"it has {len(row)} files, but the model takes {quoted([x.name for x in inputs])}")
        for file, x in zip(row, inputs, strict=True):
            if x in self._graph.inputs:
                alone = Graph((x,), self._graph.outputs, self._graph.output_names)
                with blamed_on(file.label):
                    part = None if file.suffix in SOUNDS else self._from_file(file, alone)
                    if part is None or part.count != 1:
                        raise CompileError("each file on a line of several must be one photo or one array")
                parts.append(part)

        def read(index: int) -> list[np.ndarray]:
            arrays = [array for part in parts for array in part.read(index)]
            fit_shapes([array.shape for array in arrays], self._graph)
            return arrays

        return Stack(label, 1, read)

    def _alone(self, item: Any, graph: Graph | None = None) -> dict[str, Any]:
        names = [x.name for x in (graph or self._graph).inputs]
        if len(names) != 1:
            raise CompileError(
                f"it is one array, but the model takes {quoted(names)}. Give .npz files with an array for each name, "
                'or name the inputs that are fed back in "state"'
            )
        return {names[0]: item}

    def _from_photo(self, file: File, graph: Graph) -> Stack:
        from compiler.calibration.photos import PhotoReader  # Pillow is slow to load

        (x,) = graph.inputs
        photos = self._photos[x] = self._photos.get(x) or PhotoReader(graph, self._options, self._layout)
        return Stack(file.label, 1, lambda _: [photos.read(file)[0]], file)

    def _from_sound(self, file: File) -> Stack | None:
        from compiler.calibration.sounds import SoundReader

        try:
            with blamed_on(file.label):
                self._sounds = self._sounds or SoundReader(self._graph, self._options)
        except CompileError as error:  # recordings may lie beside the features that were made of them
            self.misfit = self.misfit or error
            self.skipped.append(file.label)
            return None
        return Stack(file.label, *self._sounds.windows(file), is_recording=True)

    def _from_arrays(self, label: str, named: Mapping[str, Any], describe: Callable[[Any], Any], graph: Graph) -> Stack:
        if not graph.inputs:
            raise CompileError("the model has no inputs to feed it to")
        if set(named) == {f"arr_{index}" for index in range(len(self._every_input))}:
            named = {x.name: named[f"arr_{index}"] for index, x in enumerate(self._every_input)}
        keys = pick_keys(named, graph.inputs)
        self._unused |= dict.fromkeys(key for key in named if key not in keys)
        arrays = [describe(named[key]) for key in keys]
        count, shapes = fit_shapes([array.shape for array in arrays], graph)
        for array, x in zip(arrays, graph.inputs, strict=True):
            if array.dtype == np.uint8 and x.dtype.kind == "f":
                self._notes.append(
                    f'The calibration data for "{x.name}" is uint8, but that input takes floats; the values are used '
                    'as they are. To feed the kmodel bytes, set "preprocess" and input_type.'
                )
        cursor = self._cursor

        def read(index: int) -> list[np.ndarray]:
            return [
                cursor.read(a, index, shape) if isinstance(a, StoredArray) else a.reshape(count, *shape)[index]
                for a, shape in zip(arrays, shapes, strict=True)
            ]

        return Stack(label, count, read, is_recording=count > 1)


@dataclass(frozen=True)
class _Files:
    row: Row


def _is_cache(file: File, photos: set[str]) -> bool:
    """Training with Ultralytics' cache=disk leaves each photo's pixels beside it, under the same name."""
    if file.suffix != ".npy" or file.label[: -len(".npy")] not in photos:
        return False
    array = read_header(file)
    return array.dtype == np.uint8 and len(array.shape) in (2, 3) and array.shape[2:] in ((), (1,), (3,), (4,))


def _refuse_format(_: int) -> list[np.ndarray]:
    raise CompileError("this photo format is not read. Export it as JPEG or PNG")


def _in_memory(value: Any) -> np.ndarray:
    try:
        array = np.asarray(value)
    except ValueError:
        raise CompileError("its arrays differ in shape. Give each sample apart") from None
    check_numeric(array.dtype)
    return array
