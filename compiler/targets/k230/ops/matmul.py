"""The product of two run-time tensors: a 1x1 convolution over the right one, with the left one as its weights."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from compiler.ir.types import U8
from compiler.targets.k230 import hardware as hw
from compiler.targets.k230.arithmetic import act0
from compiler.targets.k230.emit.program import Blob, Program, as_bytes, broadcast_box
from compiler.targets.k230.emit.views import Box, Shape, View, even_size, new_view, pieces, whole
from compiler.targets.k230.ops.base import Layer
from compiler.targets.k230.ops.elementwise import copy
from compiler.targets.k230.ops.pu import WIDE_SHIFT, Tile, Weights, Window, act0_rows, byte_planes


@dataclass(frozen=True, eq=False, repr=False)
class MatMul(Layer):
    """[N, C, M, K] of uint8 by [N, C, K, columns]; N and C broadcast."""

    left_zero: int
    right_dtype: np.dtype
    right_zero: int
    table: np.ndarray
    """One row, or one for each of C."""
    shift: int
    dtype: np.dtype

    unit = "PU"
    grain = 512 << 10

    def evaluate(self, *operands: np.ndarray) -> np.ndarray:
        sums = (operands[0] - np.float32(self.left_zero)) @ (operands[1] - np.float32(self.right_zero))
        if self.right_dtype.itemsize == 2:
            sums = np.floor(sums / 2**WIDE_SHIFT)
        return act0(sums, self.table, self.shift, self.dtype)

    def granule(self, result: Shape) -> Shape:
        return 1, 1, hw.PU_OUTPUTS, 1

    def needs(self, box: Box, shapes: Sequence[Shape]) -> list[Box]:
        left, right = (broadcast_box(box[:2], shape[:2]) for shape in shapes)
        depth = range(shapes[0][3])
        return [(*left, box[2], depth), (*right, depth, box[3])]

    def cycles(self, shapes: Sequence[Shape], result: Shape) -> int:
        passes = -(-result[2] // hw.PU_OUTPUTS) * -(-shapes[0][3] // hw.PU_INPUTS) * self.right_dtype.itemsize
        return result[0] * result[1] * passes * (max(result[3], hw.PU_OUTPUTS) + hw.STEP_CYCLES)

    def emit(self, program: Program, box: Box, shapes: Sequence[Shape], sources: Sequence[View], target: View) -> None:
        left, right = new_view("transient", U8, sources[0].shape, hw.PU_INPUTS), sources[1]
        copy(program, sources[0], left)
        rows = np.repeat(act0_rows(self.table), hw.PU_OUTPUTS, 0)
        at = program.constant(Blob(as_bytes(np.full(hw.LINE_BYTES, self.left_zero, U8), rows)))
        width = even_size(target.shape[3], hw.L1_BYTES // right.itemsize)
        planes = byte_planes(self.right_dtype, self.right_zero, U8)
        for part in product(*map(pieces, whole(target.shape), (1, 1, hw.PU_OUTPUTS, width))):
            tile = Tile(program, (1, len(part[2]), 1, len(part[3])))
            for depth in pieces(range(left.shape[3]), hw.PU_INPUTS):
                tile.load(_rows_as_channels(right((*broadcast_box(part[:2], right.shape[:2]), depth, part[3]))), True)
                address = left((*broadcast_box(part[:2], left.shape[:2]), part[2], depth)).address
                for plane in planes:
                    tile.multiply(Weights(address, at, (1, 1), left.strides[2]), Window(0, (1, len(part[3]))), plane)
            row = (box[1].start + part[1].start) * (len(self.table) > 1) * hw.PU_OUTPUTS
            tile.finish(at.plus(hw.LINE_BYTES + row * hw.HINGE_BYTES), self.shift, _rows_as_channels(target(part)))


def _rows_as_channels(matrix: View) -> View:
    (_, _, rows, columns), pitch = matrix.shape, matrix.strides[2]
    return matrix._replace(shape=(1, rows, 1, columns), strides=(rows * pitch, pitch, pitch, 1))
