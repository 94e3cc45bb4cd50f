"""Elementwise arithmetic on ACT1, which adds or multiplies two tensors and passes the result through a hinge.

A constant for each channel, a clamp or a leaky ReLU folds into the hinge of the layer before it, and then costs
nothing. The other ops are restated with those: max(a, b) is a + relu(b - a).
"""

from __future__ import annotations

import math

import numpy as np

from compiler.ir.graph import Node
from compiler.ir.ops import make
from compiler.ir.types import F16
from compiler.targets.k230.ops.declaration import KpuOp
from compiler.targets.k230.ops.statistics import is_statistic, refined_reciprocal
from compiler.targets.k230.precision.builder import LayerBuilder, Stored
from compiler.targets.k230.precision.formats import HALF_CEILING, PER_STEP, Format, range_of


def _divisor(node: Node) -> str | None:
    divisor = node.inputs[1]
    is_safe = divisor.array.all() if divisor.is_const else is_statistic(divisor)
    return None if is_safe else "the KPU cannot divide by what may be near 0"


def _finite_constant(node: Node) -> str | None:
    return "a constant is infinite" if any(x.is_const and np.isinf(x.array).any() for x in node.inputs) else None


def subtract(a: Node, b: Node) -> Node:
    return make("add", a, make("mul", b, -1))


def _extreme(node: Node) -> Node | None:
    a, b = sorted(node.inputs, key=lambda x: x.is_const)
    if b.is_const and b.type.size == 1:
        bound = float(b.array.item())
        limits = (bound, math.inf) if node.op == "max" else (-math.inf, bound)
        return make("reshape", make("clamp", a, low=limits[0], high=limits[1]), shape=node.shape)
    limits = (0.0, math.inf) if node.op == "max" else (-math.inf, 0.0)
    return make("add", make("clamp", subtract(b, a), low=limits[0], high=limits[1]), a)


def _prelu(node: Node) -> Node:
    x, slope = node.inputs
    negative = make("mul", make("clamp", x, low=-math.inf, high=0.0), slope)
    return make("add", make("clamp", x, low=0.0, high=math.inf), negative)


def _divide(node: Node) -> Node | None:
    """One with no name is part of a decomposition: a number over a tensor, which is left for a table."""
    a, b = node.inputs
    if b.is_const:
        return make("mul", a, make("div", 1, b))
    return make("mul", a, refined_reciprocal(b)) if node.name else None


def _constant(node: Node) -> np.ndarray:
    return next(x.array.astype(np.float64).ravel() for x in node.inputs if x.is_const)


def _lower(build: LayerBuilder, node: Node, out: Format) -> Node:
    if len(node.inputs) == 1:
        operands = [build.stored(node.inputs[0])]
    elif node["combine"] == "mul":
        operands = [build.tamed(x) for x in node.inputs]
    else:
        operands = _summands(build, *node.inputs)
    return build.mapped(operands, node["hinge"], out, node.shape, node["combine"])


def _summands(build: LayerBuilder, a: Node, b: Node) -> list[Stored]:
    """ACT1 scales an integer source as a whole, and a float16 one not at all."""
    first, second = build.stored(a), build.stored(b)
    ratio = first.format.scale / second.format.scale
    if np.ptp(ratio) <= 1e-6 * ratio[0]:
        halves = [x.format.dtype == F16 for x in (first, second)]
        scale = ratio[0] if halves[1] else 1 / ratio[0]  # of the integer side
        if (ratio[0] == 1 if all(halves) else 2.0**-13 <= scale <= 1) or not any(halves):
            return [first, second]
    for kept, moved in sorted(((a, b), (b, a)), key=lambda pair: (not pair[1].is_const, pair[1].type.size)):
        held = build.stored(kept)
        format = Format(F16, held.format.scale * PER_STEP[F16] / PER_STEP[held.format.dtype])
        if len(format.scale) <= moved.type.fixed_shape[1] and build.stored_peak(moved, format) <= HALF_CEILING:
            return [held, build.stored(moved, format)]
    format = Format.half_for(max(range_of(x, build.scheme).peak for x in (a, b)))
    return [build.stored(a, format), build.stored(b, format)]


DECLARED = {
    "add": KpuOp(limits=_finite_constant, fold=lambda hinge, node: hinge.affine(np.ones(1), _constant(node))),
    "mul": KpuOp(limits=_finite_constant, fold=lambda hinge, node: hinge.affine(_constant(node), np.zeros(1))),
    "clamp": KpuOp(fold=lambda hinge, node: hinge.clamped(node["low"], node["high"])),
    "leaky_relu": KpuOp(fold=lambda hinge, node: hinge.leaky(np.full(1, node["alpha"], np.float64))),
    "prelu": KpuOp(
        limits=_finite_constant,
        decompose=_prelu,
        fold=lambda hinge, node: hinge.leaky(_constant(node)),
        whole_by_channel=True,
    ),
    "sub": KpuOp(limits=_finite_constant, decompose=lambda node: subtract(*node.inputs)),
    "div": KpuOp(limits=_divisor, decompose=_divide, curve=True),
    "neg": KpuOp(decompose=lambda node: make("mul", node.inputs[0], -1)),
    "abs": KpuOp(decompose=lambda node: make("leaky_relu", node.inputs[0], alpha=-1.0)),
    "min": KpuOp(limits=_finite_constant, decompose=_extreme),
    "max": KpuOp(limits=_finite_constant, decompose=_extreme),
    "kpu_map": KpuOp(lower=_lower),
}
