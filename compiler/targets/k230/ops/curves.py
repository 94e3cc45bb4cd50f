"""Smooth functions of one value, as a table of 16 straight segments on ACT1. `precision/tables.py` fits the table."""

from __future__ import annotations

import math

from compiler.ir.graph import Node, post_order
from compiler.ir.ops import make
from compiler.ir.types import F16
from compiler.quant.pointwise import Hinge
from compiler.targets.k230.ops import reshape, slice, transpose
from compiler.targets.k230.ops.declaration import KpuOp
from compiler.targets.k230.ops.slice import sliced
from compiler.targets.k230.ops.statistics import is_statistic, refined_rsqrt
from compiler.targets.k230.precision.builder import TAME, LayerBuilder
from compiler.targets.k230.precision.formats import Format, range_of
from compiler.targets.k230.precision.tables import Domain, curve_table
from compiler.targets.k230.units.act1 import Elementwise, Source

MAGNITUDE_TURNS = 5
"""These leave an angle below 3 degrees, and so an error below 0.1%."""

_MOVES = reshape.DECLARED | transpose.DECLARED | slice.DECLARED


def _sides(x: Node, depth: int = 6) -> list[Node]:
    """Tensors whose squares add up to `x`; none if it is not seen to be such a sum."""
    if x.op == "mul":
        return [x.inputs[0]] * (x.inputs[0] is x.inputs[1])
    if not depth or x.op not in ("add", "reduce", *_MOVES):
        return []
    first, *others = (_sides(operand, depth - 1) for operand in x.inputs)
    if x.op == "add":
        return first + others[0] if first and others[0] else []
    if any(side.shape != x.inputs[0].shape for side in first):
        return []
    if x.op != "reduce":
        return [make(x.op, side, **x.attrs) for side in first]
    axis = next((axis for axis in x["axes"] if x.inputs[0].shape[axis] == 2), None)
    if x["kind"] != "sum" or axis is None or x.inputs[0].type.size != 2 * x.type.size:
        return []
    return [sliced(side, axis, range(at, at + 1)) for side in first for at in (0, 1)]


def _magnitude(node: Node) -> Node | None:
    """sqrt(a² + b²) by CORDIC, which turns (a, b) onto an axis. A spectrogram's squares would halve float16's range."""
    sides = _sides(node.inputs[0])
    if len(sides) != 2 or any(
        _MOVES[move.op].refusal(move) for move in post_order(sides, post_order([node])) if move.inputs
    ):
        return None
    along, across = (make("abs", side) for side in sides)
    gain = 1.0
    for turn in range(MAGNITUDE_TURNS):
        angle = math.pi / 4 / 2**turn
        along, across = (
            make("add", along, make("mul", across, math.tan(angle))),
            make("abs", make("add", across, make("mul", along, -math.tan(angle)))),
        )
        gain *= math.cos(angle)
    return make("mul", along, gain * angle / math.sin(angle))  # right on average over the angle that is left


def _root_limits(node: Node) -> str | None:
    return None if is_statistic(node.inputs[0]) else "a table cannot follow rsqrt near 0"


def _refined(node: Node) -> Node | None:
    """One with no name is part of a decomposition, and stands for the table itself."""
    return refined_rsqrt(node.inputs[0]) if node.name else None


def _lower(build: LayerBuilder, node: Node, out: Format) -> Node:
    (x,), hinge = node.inputs, node.inputs[0].attrs.get("hinge", Hinge())
    held, seen = build.stored(x), range_of(x, build.scheme)
    if held.format.dtype == F16 and seen.peak and build.stored_peak(x, held.format) < TAME[0]:
        held = build.tamed(x)
    gain = float(held.format.scale[0])
    key = node.name, repr(node["curve"].links), gain, out.dtype, out.zero, float(out.scale[0])
    if key not in build.tables:
        bounds = float(hinge.low.min()), float(hinge.high.max())
        domain = Domain(seen.bounds, bounds, build.scheme.focus.get(node.name), gain)
        build.tables[key] = curve_table(node["curve"], domain, out)
    source = Source(held.format.dtype, 1.0, held.format.zero)
    return build.layer(Elementwise((source,), build.tables[key], out.dtype), [held.node], out.dtype)


DECLARED = {
    **dict.fromkeys(("sigmoid", "tanh", "swish", "hard_swish", "gelu", "mish"), KpuOp(curve=True)),
    **dict.fromkeys(("softplus", "elu", "erf", "exp"), KpuOp(curve=True)),
    "sqrt": KpuOp(decompose=_magnitude, curve=True),
    "rsqrt": KpuOp(limits=_root_limits, decompose=_refined, curve=True),
    "kpu_table": KpuOp(lower=_lower),
}
