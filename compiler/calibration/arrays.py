"""Arrays on disk, described by their headers and read a slice at a time."""

from __future__ import annotations

import io
import math
import warnings
from contextlib import ExitStack
from dataclasses import dataclass
from tokenize import TokenError
from typing import IO

import numpy as np
from numpy.lib import format as npy

from compiler.calibration.files import File
from compiler.errors import CompileError

MAX_HEADER_BYTES = 4096
MAX_FORTRAN_BYTES = 256 << 20
"""A column-major array has its samples interleaved, so it is read whole."""


@dataclass(frozen=True, eq=False)
class StoredArray:
    file: File
    dtype: np.dtype
    shape: tuple[int, ...]
    offset: int = 0
    fortran: bool = False


def read_header(file: File) -> StoredArray:
    with file.open() as stream:
        head = io.BytesIO(stream.read(MAX_HEADER_BYTES))
    if not head.getvalue().startswith(npy.MAGIC_PREFIX):
        raise CompileError("it is not a NumPy array. Save it with numpy.save or numpy.savez; pickles are never loaded")
    parse = npy.read_array_header_1_0 if npy.read_magic(head) == (1, 0) else npy.read_array_header_2_0
    try:
        with warnings.catch_warnings(action="ignore"):
            shape, fortran, dtype = parse(head)
    except (SyntaxError, TokenError, TypeError, IndexError, MemoryError):
        raise CompileError("its NumPy header is damaged") from None
    check_numeric(dtype)
    size = math.prod(shape) * dtype.itemsize
    if min(shape, default=0) < 0 or head.tell() + size > file.size:
        raise CompileError(f"it is cut short: {dtype}{list(shape)} does not fit in its {file.size:,} bytes")
    if fortran and size > MAX_FORTRAN_BYTES:
        raise CompileError("it is large and in Fortran order. Save numpy.ascontiguousarray(array) instead")
    return StoredArray(file, dtype, tuple(map(int, shape)), head.tell(), fortran)


def check_numeric(dtype: np.dtype) -> None:
    if dtype.hasobject:
        raise CompileError(
            "it holds Python objects, and pickles are never loaded. Save plain arrays, in one file for each length"
        )
    if dtype.kind not in "biuf":
        raise CompileError(f"it holds {dtype} values, which are not real numbers")


class Cursor:
    """Keeps the file that was read last open, so that a packed stack of samples is unpacked once for each pass."""

    def __init__(self) -> None:
        self._stack = ExitStack()
        self._label = ""
        self._streams: dict[StoredArray, IO[bytes]] = {}

    def read(self, array: StoredArray, index: int, shape: tuple[int, ...]) -> np.ndarray:
        """Part `index` of the array, taken as a stack of parts of this shape."""
        if array.file.label != self._label:
            self.close()
            self._label = array.file.label
        if array not in self._streams:
            self._streams[array] = self._open(array)
        size = math.prod(shape) * array.dtype.itemsize
        self._streams[array].seek(array.offset + index * size)
        return np.frombuffer(self._streams[array].read(size), array.dtype).reshape(shape)

    def close(self) -> None:
        self._streams.clear()
        self._stack.close()

    def _open(self, array: StoredArray) -> IO[bytes]:
        stream = self._stack.enter_context(array.file.open())
        if not array.fortran:
            return stream
        header, data = stream.read(array.offset), stream.read(math.prod(array.shape) * array.dtype.itemsize)
        return io.BytesIO(header + np.frombuffer(data, array.dtype).reshape(array.shape, order="F").tobytes())
