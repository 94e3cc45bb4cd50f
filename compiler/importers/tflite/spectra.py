"""The spectrogram at the front of audio models. A complex tensor is its two parts, stacked on a new first axis."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from compiler.importers.source import Unsupported
from compiler.importers.tflite.operation import BUILDERS, Operation, builds, part, with_new_axis, without_axes
from compiler.ir.dims import minimum
from compiler.ir.graph import Node
from compiler.ir.ops import make
from compiler.ir.ops.registry import require
from compiler.ir.types import F32

COMPLEX = "COMPLEX64"
READERS = ("REAL", "IMAG", "COMPLEX_ABS")
MOVERS = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS", "TRANSPOSE", "SLICE", "STRIDED_SLICE")
MAX_LENGTH = 4096


def move_parts(op: Operation) -> Node:
    """One of MOVERS on a complex tensor."""
    moved = [BUILDERS[op.name](replace(op, operands=[x, *op.operands[1:]])) for x in _parts(op)]
    return _joined(*(y for y in moved if isinstance(y, Node)))


def _parts(op: Operation) -> list[Node]:
    tensor = op.operator.inputs[0]
    require(tensor and tensor.type == COMPLEX, "its input is not complex")
    return [without_axes(part(op[0], 0, index, 1), [0]) for index in (0, 1)]


def _joined(*parts: Node) -> Node:
    return make("concat", *(with_new_axis(x, 0) for x in parts), axis=0)


@builds(*READERS)
def _read(op: Operation) -> Node:
    real, imaginary = _parts(op)
    if op.name != "COMPLEX_ABS":
        return real if op.name == "REAL" else imaginary
    return make("sqrt", make("add", make("mul", real, real), make("mul", imaginary, imaginary)))


@builds("RFFT2D")
def _rfft(op: Operation) -> Node:
    """Products with tables of cosines and sines, which the KPU does faster than the CPU does an FFT."""
    x, (height, width) = op.real(), op.fixed(1, "length")
    require(x.rank >= 2 and min(height, width) > 0, "it needs two axes and positive lengths")
    require(op.operator.outputs[0].type == COMPLEX, "its result is not complex")
    if max(height, width) > MAX_LENGTH:
        raise Unsupported(f"its length is over the limit of {MAX_LENGTH}")
    for axis, length in (x.rank - 2, height), (x.rank - 1, width):  # zero padding adds nothing to the sums
        x = part(x, axis, 0, minimum(x.shape[axis], length))
    rows, columns = x.shape[-2:]
    if not isinstance(rows, int) or not isinstance(columns, int):
        raise Unsupported("the axes that it transforms are open")
    op.lowering.reserve((2, height * rows + columns * (width // 2 + 1)))
    real, imaginary = (make("matmul", x, table) for table in _waves(columns, width // 2 + 1, width))
    if height == 1:
        return _joined(real, imaginary)
    cos, sin = _waves(height, rows, height)
    return _joined(
        make("sub", make("matmul", cos, real), make("matmul", sin, imaginary)),
        make("add", make("matmul", cos, imaginary), make("matmul", sin, real)),
    )


def _waves(rows: int, columns: int, period: int) -> tuple[np.ndarray, np.ndarray]:
    places = np.outer(np.arange(rows, dtype=np.int32), np.arange(columns, dtype=np.int32)) % period
    angles = np.arange(period) * (-2 * np.pi / period)
    return np.cos(angles).astype(F32)[places], np.sin(angles).astype(F32)[places]
