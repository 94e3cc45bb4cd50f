"""Functions that exporters spell out in several ops."""

from __future__ import annotations

import math

from compiler.egraph import Either, Op, Pattern, Var
from compiler.ir.dims import is_static
from compiler.ir.graph import Node
from compiler.ir.ops import const, make
from compiler.optimise.rule import READABLE, Family, K, X, factor, having, maybe, number, value

RULES = Family()
TOLERANCE = 3e-5
"""Exporters print 1/6 and the root of 2 to five digits or more."""


def _near(a: float, b: float) -> bool:
    return math.isclose(a, b, rel_tol=TOLERANCE)


def _gated(gate: Pattern) -> Op:
    """x times `gate`, where either may be scaled first."""
    return Op("mul", maybe("mul", X, "left"), maybe("mul", gate, "right"), any_order=True)


def _scaled(op: str, x: Node, gain: float, left: Node | None, right: Node | None) -> Node:
    gain *= value(left) * value(right)
    return make(op, x) if _near(gain, 1) else make("mul", make(op, x), gain)


@RULES.rule(_gated(Op("sigmoid", X)), rounds=True)
def swish(_: Node, x: Node, left: Node | None = None, right: Node | None = None) -> Node:
    return _scaled("swish", x, 1, left, right)


@RULES.rule(_gated(Op("sigmoid", Var("scaled", holding=Op("mul", X, number("slope"))))), rounds=True)
def swish_with_slope(
    _: Node, x: Node, scaled: Node, slope: Node, left: Node | None = None, right: Node | None = None
) -> Node | None:
    """x * sigmoid(1.702 x), the quick GELU of CLIP."""
    return _scaled("swish", scaled, 1 / value(slope), left, right) if 0.01 < abs(value(slope)) < 100 else None


@RULES.rule(Op("div", X, Op("add", Op("exp", Op("mul", X, number("sign"))), number("one"))), rounds=True)
def swish_as_quotient(_: Node, x: Node, sign: Node, one: Node) -> Node | None:
    return make("swish", x) if (value(sign), value(one)) == (-1, 1) else None


_RAMP = maybe("mul", Op("add", maybe("mul", X, "before"), number("shift")), "after")


@RULES.rule(_gated(Op("clamp", _RAMP, name="clamp")), rounds=True)
def hard_swish(
    _: Node,
    x: Node,
    clamp: Node,
    shift: Node,
    before: Node | None = None,
    after: Node | None = None,
    left: Node | None = None,
    right: Node | None = None,
) -> Node | None:
    """The gate must rise from 0 at -3 to its top at 3."""
    slope, offset, top = value(before) * value(after), value(shift) * value(after), clamp["high"]
    fits = clamp["low"] == 0 and 0 < top < math.inf and _near(6 * slope, top) and _near(2 * offset, top)
    return _scaled("hard_swish", x, top, left, right) if fits else None


_ERF = maybe("mul", Op("erf", Op("mul", X, number("slope"))), "height")


@RULES.rule(_gated(Op("add", _ERF, number("shift"))), rounds=True)
def gelu(
    _: Node,
    x: Node,
    slope: Node,
    shift: Node,
    height: Node | None = None,
    left: Node | None = None,
    right: Node | None = None,
) -> Node | None:
    fits = _near(value(slope), math.sqrt(0.5)) and value(shift) == value(height)
    return _scaled("gelu", x, 2 * value(shift), left, right) if fits else None


@RULES.rule(Op("log", Op("add", Op("exp", X), number("one"))), rounds=True)
def softplus(_: Node, x: Node, one: Node) -> Node | None:
    return make("softplus", x) if value(one) == 1 else None


@RULES.rule(_gated(Op("tanh", Op("softplus", X))), rounds=True)
def mish(_: Node, x: Node, left: Node | None = None, right: Node | None = None) -> Node:
    return _scaled("mish", x, 1, left, right)


@RULES.rule(Op("max", X, Op("mul", X, number("k")), any_order=True))
def leaky_relu(_: Node, x: Node, k: Node) -> Node | None:
    return make("leaky_relu", x, alpha=value(k)) if 0 < value(k) < 1 else None


@RULES.rule(Op("prelu", X, K), retires=True)
def prelu_with_one_slope(_: Node, x: Node, k: Node) -> Node | None:
    slope = float(k.array.flat[0])
    return make("leaky_relu", x, alpha=slope) if (k.array == slope).all() else None


def _mean(operand: Pattern, name: str) -> Op:
    return having("reduce", lambda node: node["kind"] == "mean", operand, name=name)


_MEAN = _mean(X, "mean")
_DEVIATION = Var("deviation", holding=Op("sub", X, _MEAN, any_order=True))
_VARIANCE = Op("add", _mean(Op("mul", _DEVIATION, Var("deviation")), "variance"), number("epsilon"))
_CENTRED = Op("sub", X, _MEAN)


@RULES.rule(Op("div", _CENTRED, Op("sqrt", _VARIANCE)), rounds=True)
@RULES.rule(Op("mul", _CENTRED, Op("rsqrt", _VARIANCE), any_order=True), "layer_norm_by_reciprocal", rounds=True)
def layer_norm(_: Node, x: Node, mean: Node, variance: Node, epsilon: Node, deviation: Node) -> Node | None:
    """Its scale and bias are fused afterwards."""
    axis = min(mean["axes"])
    shape = x.shape[axis:]
    if mean.shape != variance.shape or any(size != 1 for size in mean.shape[axis:]) or not is_static(shape):
        return None
    if x.type.size > READABLE * mean.type.size:  # an instance norm, whose scale would be as large as the image
        return None
    ones, zeros = (make("expand", const(fill), shape=shape) for fill in (1.0, 0.0))
    return make("layer_norm", x, ones, zeros, axis=axis, epsilon=value(epsilon))


_GAIN = Var("gain", holding=Either(Op("rsqrt", _VARIANCE), Op("mul", Op("rsqrt", _VARIANCE), factor("scale"))))
_OFFSET = Op("sub", factor("bias"), Op("mul", _MEAN, Var("gain"), any_order=True))


@RULES.rule(Op("add", Op("mul", X, _GAIN, any_order=True), _OFFSET, any_order=True), rounds=True)
def layer_norm_of_keras(node: Node, gain: Node, bias: Node, scale: Node | None = None, **parts: Node) -> Node | None:
    """x * gain + (bias - mean * gain)."""
    normal = layer_norm(node, **parts)
    return normal and make("add", make("mul", normal, scale) if scale else normal, bias)


_MEAN_SQUARE = Op("add", _mean(Op("mul", X, X), "squares"), number("epsilon"))


@RULES.rule(Op("div", X, Op("sqrt", _MEAN_SQUARE)), rounds=True)
@RULES.rule(Op("mul", X, Op("rsqrt", _MEAN_SQUARE), any_order=True), "rms_norm_by_reciprocal", rounds=True)
def rms_norm(_: Node, x: Node, squares: Node, epsilon: Node) -> Node | None:
    axis = min(squares["axes"])
    whole_rows = all(size == 1 for size in squares.shape[axis:])
    return make("rms_norm", x, axis=axis, epsilon=value(epsilon)) if whole_rows and value(epsilon) >= 0 else None
