"""Scales, shifts and clamps that become part of a neighbour's weights, bias or bounds."""

from __future__ import annotations

import math

import numpy as np

from compiler.egraph import Op, Var
from compiler.ir.graph import Node
from compiler.ir.ops import make
from compiler.ir.ops.convolution import NO_CLAMP, NO_PADS
from compiler.optimise.arithmetic import clamped
from compiler.optimise.axes import arrange
from compiler.optimise.rule import (
    FILTERS,
    Family,
    K,
    X,
    along,
    constant,
    factor,
    filtering,
    having,
    is_finite,
    number,
    redo,
    sole,
    value,
)

RULES = Family()
MAX_SPREAD, MAX_OFFSET = 32, 32
"""Without its scale and shift, a layer's input must still quantise well. So the scale's entries may differ by this
factor at most, and the shift may add this much to an output: more, and the input is mostly offset."""


def _is_even(k: Node) -> bool:
    sizes = np.abs(k.array)
    return bool(sizes.max() <= MAX_SPREAD * sizes.min())


@RULES.rule(Op("clamp", sole(Op(FILTERS, name="conv"))))
def clamp_into_conv(node: Node, conv: Node) -> Node:
    return redo(conv, clamp=clamped(conv["clamp"], node))


@RULES.rule(Op("mul", sole(filtering()), K), rounds=True)
def scale_into_conv(_: Node, conv: Node, k: Node) -> Node | None:
    """A clamp in between needs a positive scale that moves its bounds alike in every channel."""
    (x, w, bias), bounds = conv.inputs, conv["clamp"]
    if not (scale := along(k, 4, 1)) or scale.shape[0] not in (1, w.shape[0]):
        return None
    if bounds != NO_CLAMP:
        if scale.array.min() <= 0 or (k.type.size > 1 and any(bound and math.isfinite(bound) for bound in bounds)):
            return None
        bounds = tuple(bound * float(scale.array[0]) for bound in bounds)
    return redo(conv, x, make("mul", w, arrange(scale, (0, None, None, None))), make("mul", bias, scale), clamp=bounds)


@RULES.rule(Op("add", sole(Op(FILTERS, Var(), Var(), constant(), name="conv")), K), rounds=True)
def shift_into_conv(_: Node, conv: Node, k: Node) -> Node | None:
    (x, w, bias), bounds = conv.inputs, conv["clamp"]
    if not (shift := along(k, 4, 1)) or shift.shape[0] not in (1, w.shape[0]):
        return None
    if bounds != NO_CLAMP:
        if k.type.size > 1:
            return None
        bounds = tuple(bound + value(k) for bound in bounds)
    return redo(conv, x, w, make("add", bias, shift), clamp=bounds)


def _times_input_channels(conv: Node, x: Node, k: Node) -> Node | None:
    """The weights, each multiplied by the entry of `k` for the channel of `x` that it reads."""
    w, groups = conv.inputs[1], conv["groups"]
    if x.shape != conv.inputs[0].shape or not (vector := along(k, 4, 1)):
        return None
    if k.type.size == 1:
        return make("mul", w, vector)
    grouped = make("reshape", w, shape=(groups, w.shape[0] // groups, w.shape[1], w.shape[2] * w.shape[3]))
    scaled = make("mul", grouped, make("reshape", vector, shape=(groups, 1, w.shape[1], 1)))
    return make("reshape", scaled, shape=w.shape)


@RULES.rule(Op(FILTERS, sole(Op("mul", X, K)), constant(), Var()), rounds=True, float_only=True)
def scale_into_next_conv(node: Node, x: Node, k: Node) -> Node | None:
    w = _times_input_channels(node, x, k) if _is_even(k) else None
    return w and redo(node, x, w)


@RULES.rule(filtering("", "conv", sole(Op("add", X, K))), rounds=True, float_only=True)
def shift_into_next_conv(node: Node, x: Node, k: Node) -> Node | None:
    """Exact only without padding, which would have to be shifted too."""
    if node["pads"] != NO_PADS or not (terms := _times_input_channels(node, x, k)):
        return None
    _, w, bias = node.inputs
    extra = make("reshape", make("reduce", terms, kind="sum", axes=(1, 2, 3)), shape=bias.shape)
    return redo(node, x, w, make("add", bias, extra)) if np.abs(extra.array).max() <= MAX_OFFSET else None


_AFFINE = sole(Op("add", sole(Op("mul", X, number("k"))), factor("shift")))


@RULES.rule(
    having("conv", lambda node: node["pads"] != NO_PADS, _AFFINE, constant("w"), Var()), rounds=True, float_only=True
)
def scale_past_shift_into_conv(node: Node, x: Node, k: Node, shift: Node, w: Node) -> Node | None:
    """A padded convolution cannot take the shift of k x + b, but it can take the scale of k (x + b / k)."""
    if not 1e-4 < abs(value(k)) < 1e4 or not is_finite(moved := make("div", shift, k)):
        return None
    return redo(node, make("add", x, moved), make("mul", w, value(k))) if x.shape == node.inputs[0].shape else None


@RULES.rule(Op("mul", sole(Op("matmul", X, constant("w"))), K), rounds=True)
def scale_into_matmul(node: Node, x: Node, w: Node, k: Node) -> Node | None:
    scale = along(k, node.rank, node.rank - 1)
    return scale and make("matmul", x, make("mul", w, scale))


@RULES.rule(Op("matmul", sole(Op("mul", X, K)), constant("w")), rounds=True, float_only=True)
def scale_into_next_matmul(node: Node, x: Node, k: Node, w: Node) -> Node | None:
    scale = along(k, x.rank, x.rank - 1) if x.shape == node.inputs[0].shape and _is_even(k) else None
    return scale and make("matmul", x, make("mul", w, arrange(scale, (0, None))))


_NORM = Op("layer_norm", X, constant("scale"), constant("bias"), name="norm")


@RULES.rule(Op(("mul", "add"), sole(_NORM), K), rounds=True)
def affine_into_layer_norm(node: Node, norm: Node, x: Node, scale: Node, bias: Node, k: Node) -> Node | None:
    leading = max(k.rank - scale.rank, 0)
    if any(size != 1 for size in k.shape[:leading]) or not is_finite(k):
        return None
    k = make("reshape", k, shape=k.shape[leading:])  # it comes first below, to pass on its name
    if node.op == "add":
        return redo(norm, x, scale, make("add", k, bias))
    return redo(norm, x, make("mul", k, scale), make("mul", bias, k))
