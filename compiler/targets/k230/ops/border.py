"""Where tensors enter and leave the KPU, and where they become integers for a unit that takes nothing else."""

from __future__ import annotations

import numpy as np

from compiler.ir.graph import Node
from compiler.ir.ops import make
from compiler.ir.types import F16, F32, I8, U8, TensorType
from compiler.quant.pointwise import Grid
from compiler.targets.k230.ops.declaration import KpuOp, free
from compiler.targets.k230.precision.builder import LayerBuilder
from compiler.targets.k230.precision.formats import INPUT_RANGE, Format, range_of
from compiler.targets.k230.units.act1 import Elementwise, Source

FLIP_SIGN_BIT = np.array([[127.5, 1, 1, 128, -128, 0, 255]], F16)
"""Between the bytes of int8 and those of the same value plus 128."""


def _enter(build: LayerBuilder, node: Node, out: Format) -> Node:
    x = build.nodes[node.inputs[0]]
    if x.dtype == F32 and out.scale[0] != 1:
        x = make("mul", x, 1 / out.scale[0]).named(f"{node.name}/scaled", node.source)
    entered = build.named(make("to_kpu", x, type=TensorType(out.dtype, node.shape)))
    return _flipped(build, entered) if x.dtype == I8 else entered


def _flipped(build: LayerBuilder, x: Node) -> Node:
    return build.layer(Elementwise((Source(U8),), FLIP_SIGN_BIT, U8), [x], U8, x.shape)


def leave(build: LayerBuilder, node: Node) -> Node:
    (x,) = node.inputs
    if node.dtype == F16:
        return build.named(make("from_kpu", build.stored(x, Format.uniform(F16)).node, type=node.type))
    if node.dtype != F32:
        stored = build.stored(x, Format.of_grid(Grid(1.0, 0, node.dtype))).node
        return build.named(make("from_kpu", _flipped(build, stored) if node.dtype == I8 else stored, type=node.type))
    peak = range_of(x, build.scheme).peak
    format = Format.uniform(F16) if INPUT_RANGE[0] <= peak <= INPUT_RANGE[1] else Format.half_for(peak)
    y = build.named(make("from_kpu", build.stored(x, format).node, type=node.type))
    return y if format.scale[0] == 1 else make("mul", y, format.scale[0]).named(f"{node.name}/scaled", node.source)


DECLARED = {
    "to_kpu": KpuOp(lower=_enter),
    "kpu_operand": KpuOp(cycles=free, lower=lambda build, node, out: build.stored(node.inputs[0], out).node),
}
