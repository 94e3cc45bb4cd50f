"""The matrix product, on the PU.

With one constant matrix it is a 1x1 convolution. Of two run-time tensors, the right one is read as an image whose rows
are channels, and the left one is copied to where weights would lie; that is why only the right can have 16 bits.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from compiler.ir.graph import Node
from compiler.ir.ops import const, make
from compiler.ir.types import F32, I16, U8
from compiler.quant.pointwise import Hinge
from compiler.targets.k230 import hardware as hw
from compiler.targets.k230 import timing
from compiler.targets.k230.arithmetic import act0
from compiler.targets.k230.emit.program import Blob, Program, as_bytes, broadcast_box
from compiler.targets.k230.emit.views import Box, Shape, View, even_size, new_view, pieces, round_up, whole
from compiler.targets.k230.layout.builder import LayoutBuilder
from compiler.targets.k230.layout.slots import Axes, Placed, innermost, long_axes, order_of, shifted
from compiler.targets.k230.ops.conv import row_limit
from compiler.targets.k230.ops.declaration import KpuOp
from compiler.targets.k230.ops.reshape import part_of
from compiler.targets.k230.ops.slice import sliced
from compiler.targets.k230.precision.builder import LayerBuilder
from compiler.targets.k230.precision.formats import INT16_LIMIT, Format
from compiler.targets.k230.precision.tables import act0_table
from compiler.targets.k230.schedule.groups import MAX_SIDE
from compiler.targets.k230.units.act1 import copy
from compiler.targets.k230.units.layer import Layer
from compiler.targets.k230.units.pu import WIDE_SHIFT, Tile, Weights, Window, act0_rows, byte_planes

MAX_MATMUL_DEPTH = 4096
"""It bounds the strip of both operands that the smallest part of the result needs in the GLB."""


DENSE_PART = 12_288
"""With this many inputs, the weights of a whole block of outputs still load as one."""


def weight_side(node: Node) -> int | None:
    """Which operand of a matmul is one constant matrix."""
    return next((i for i in (1, 0) if node.inputs[i].is_const and set(node.inputs[i].shape[:-2]) <= {1}), None)


def _narrow(node: Node) -> Node:
    """A dense layer with more inputs or outputs than a stride register counts is a sum or a concat of smaller ones."""
    x, weights = node.inputs
    if weight_side(node) != 1 or max(weights.type.fixed_shape) <= MAX_SIDE:
        return node
    axis = weights.rank - 1 - (weights.type.fixed_shape[-2] > MAX_SIDE)
    length, sums, parts = weights.type.fixed_shape[axis], axis < weights.rank - 1, []
    for span in pieces(range(length), round_up(even_size(length, DENSE_PART), hw.PU_INPUTS * hw.PU_OUTPUTS)):
        label = f"{'from' if sums else 'to'}{span.start}"
        read = part_of(node, f"{label}/input", sliced(x, x.rank - 1, span)) if sums else x
        own = sliced(weights, axis, span).named(f"{weights.name}/{label}")
        parts.append(_narrow(part_of(node, label, make("matmul", read, own))))
    if not sums:
        return make("concat", *parts, axis=node.rank - 1).named(node.name, node.source)
    total = parts[0]
    for number, part in enumerate(parts[1:], 1):
        total = make("add", part_of(node, f"sum{number}", total), part)
    return total.named(node.name, node.source)


def _limits(node: Node) -> str | None:
    depth = node.inputs[0].type.fixed_shape[-1]
    if weight_side(node) is not None:
        return row_limit(-(-depth // hw.PU_INPUTS))
    if sum(size != 1 for size in node.shape[:-2]) > 2:
        return "it has more than two batch axes"
    return f"it sums over more than {MAX_MATMUL_DEPTH} values" if depth > MAX_MATMUL_DEPTH else None


def _layout(build: LayoutBuilder, node: Node) -> Placed:
    side = weight_side(node)
    if side is None:
        return _product_layout(build, node)
    weights, x = node.inputs[side], node.inputs[1 - side]
    channel = x.rank - 2 + side
    rest = innermost([axis for axis in order_of(build.layout(x)) if axis != channel], 3)
    axes = (rest[0], channel, *rest[1:])
    matrix = make("reshape", weights, shape=(*weights.shape[-2:], 1, 1))
    kernel = make("transpose", matrix, perm=(1, 0, 2, 3)) if side else matrix
    y = make("conv", build.integers(x, axes), kernel, const(np.zeros(kernel.type.fixed_shape[0], F32)))
    return Placed(y, shifted(axes, node.rank - x.rank))


def _product_layout(build: LayoutBuilder, node: Node) -> Placed:
    """Either A B, or the transpose of B' A': whichever moves fewer elements."""
    batch, rows, columns = innermost(long_axes(node.type.fixed_shape[:-2]), 2), node.rank - 2, node.rank - 1

    def way(axes: Axes, operands: Sequence[Node]) -> tuple[int, Axes, list[tuple[Node, Axes]]]:
        wanted = [(x, shifted(axes, x.rank - node.rank)) for x in operands]
        return sum(x.type.size for x, slots in wanted if not build.has(x, slots)), axes, wanted

    ways = way((*batch, rows, columns), node.inputs), way((*batch, columns, rows), node.inputs[::-1])
    # A product of products spans a wide range, so it gets the side that can have 16 bits.
    wide = [x.op == "matmul" and weight_side(x) is None for x in node.inputs]
    allowed = [ways[1]] if node in build.transposed else [ways[wide[0]]] if sum(wide) == 1 else ways
    _, axes, (left, right) = min(allowed, key=lambda option: option[0])
    return Placed(make("matmul", build.integers(*left, uint8_only=True), build.integers(*right)), axes)


def _product_cycles(result: Shape, depth: int, byte_planes: int) -> int:
    passes = -(-result[2] // hw.PU_OUTPUTS) * -(-depth // hw.PU_INPUTS) * byte_planes
    return result[0] * result[1] * passes * timing.pu_pass(result[3], hw.PU_OUTPUTS, 1)


def _cycles(node: Node, wide: bool) -> int:
    return _product_cycles(node.type.fixed_shape, node.inputs[0].type.fixed_shape[3], 1 + wide)


def _uint8_for(values: np.ndarray) -> Format:
    low, high = min(float(values.min()), 0), max(float(values.max()), 0)
    scale = (high - low) / 254 or 1
    return Format.uniform(U8, scale, math.ceil(-low / scale))


def _lower(build: LayerBuilder, node: Node, out: Format) -> Node:
    left, right = (build.stored(x, _uint8_for(x.array) if x.is_const else None) for x in node.inputs)
    divisor = 2**WIDE_SHIFT if right.format.dtype == I16 else 1
    largest = 255 * (INT16_LIMIT if right.format.dtype == I16 else 255) * node.inputs[0].type.fixed_shape[3] / divisor
    table, shift = act0_table(node["hinge"], left.format.scale * right.format.scale * divisor, 0, out, largest)
    layer = MatMul(left.format.zero, right.format.dtype, right.format.zero, table, shift, out.dtype)
    return build.layer(layer, [left.node, right.node], out.dtype)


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
        return _product_cycles(result, shapes[0][3], self.right_dtype.itemsize)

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


_MATMUL = KpuOp(
    narrow=_narrow,
    limits=_limits,
    layout=_layout,
    fuse=lambda node: make("kpu_matmul", *node.inputs, hinge=Hinge()),
    cycles=_cycles,
    lower=_lower,
)
DECLARED = {"matmul": _MATMUL, "kpu_matmul": _MATMUL}
