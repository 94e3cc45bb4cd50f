"""Ops that read along whole axes, the recurrent layers among them."""

from __future__ import annotations

import math

import numpy as np

from compiler.ir.builders.selection import window
from compiler.ir.builders.unroll import Cell
from compiler.ir.dims import lowest, product
from compiler.ir.graph import Node
from compiler.ir.ops import const, dims, make
from compiler.ir.types import BOOL, F32, I64, TensorType
from compiler.kmodel.records import TYPE_NAMES
from compiler.targets.cpu import timing
from compiler.targets.cpu.kernels.arithmetic import floats_only
from compiler.targets.cpu.kernels.layout import RESHAPES, filled
from compiler.targets.cpu.nodes import Rule, kernel, loop


def identity(kind: str, dtype: np.dtype) -> float:
    """The value that leaves a reduction unchanged."""
    if kind not in ("min", "max"):
        return int(kind == "prod")
    if dtype.kind in "fb":
        return (math.inf if kind == "min" else -math.inf) if dtype.kind == "f" else kind == "min"
    return np.iinfo(dtype).max if kind == "min" else np.iinfo(dtype).min


def _reduce(node: Node) -> Node:
    (x,), kind, axes = node.inputs, node["kind"], sorted(node["axes"])
    if not x.type.size:
        return filled(math.nan if kind == "mean" and x.dtype == F32 else identity(kind, x.dtype), node.type)
    if x.dtype == BOOL or (kind == "mean" and x.dtype.kind != "f" and x.dtype != I64):
        return make("cast", make("reduce", make("cast", x, dtype=I64), **node.attrs), dtype=x.dtype)
    if axes[-1] == x.rank - 1 and lowest(x.shape[-1]) == 0:  # the board's vector kernel never ends on an empty row
        column = make("reduce", make("reshape", x, shape=(*x.shape, 1)), **node.attrs)
        return make("reshape", column, shape=node.shape)
    trailing = len(axes) > 1 and axes[0] == x.rank - len(axes)
    if trailing and x.type.size * timing.GENERIC > RESHAPES:  # the board's vector kernel takes only the last axis
        rows = make("reshape", x, shape=(*x.shape[: axes[0]], product(x.shape[axes[0] :])))
        return make("reshape", make("reduce", rows, kind=kind, axes=axes[:1]), shape=node.shape)
    return kernel(
        "reduce", node.type, x, axes, const(identity(kind, x.dtype), x.dtype), const(True), immediates=(kind,)
    )


def _arg_reduce(node: Node) -> Node:
    """The kernel takes near values as ties when it looks for the last, and crashes on a row with nothing finite."""
    (x,), kind, axis = node.inputs, node["kind"], node["axis"]
    length = x.shape[axis]
    if node["last"]:
        flipped = make("arg_reduce", window(x, axis, length - 1, length, -1), kind=kind, axis=axis)
        return make("sub", dims(length - 1), flipped)
    if x.dtype == F32:
        x = make(kind, float(np.finfo(F32).min if kind == "max" else np.finfo(F32).max), x)
    x = make("cast", x, dtype=I64) if x.dtype == BOOL else x
    return kernel(
        "reduce_arg", node.type, x, axis, const(True), const(False), immediates=(kind, TYPE_NAMES.index("int64"))
    )


def _softmax(node: Node) -> Node:
    floats_only(node)
    return kernel("softmax", node.type, node.inputs[0], node["axis"])


def _log_softmax(node: Node) -> Node:
    """The simulator takes the log of a softmax, which underflows."""
    floats_only(node)
    (x,), axes = node.inputs, (node["axis"],)
    x = make("sub", x, make("reduce", x, kind="max", axes=axes))
    powers = kernel("unary", x.type, x, immediates=("exp",))  # right for inputs that are not positive
    return make("sub", x, make("log", make("reduce", powers, kind="sum", axes=axes)))


def _layer_norm(node: Node) -> Node:
    floats_only(node)
    return kernel("layer_norm", node.type, *node.inputs, immediates=(node["axis"], node["epsilon"], True))


def _recurrent(node: Node) -> Node:
    """A loop over time. The `lstm` kernel mixes up the rows of a batch, and its tanh overflows."""
    floats_only(node)
    cell = Cell(node)

    def step(index: Node, *states: Node) -> list[Node]:
        return cell.step(make("gather", cell.projection, make("reshape", index, shape=()), axis=0), states)

    steps, batch, hidden = node.shape
    history = loop(node.inputs[0].shape[0], cell.initial, step)
    backwards = kernel("concat", TensorType(F32, (steps * batch, hidden)), history, immediates=(0,))
    return window(make("reshape", backwards, shape=node.shape), 0, steps - 1, steps, -1)


RULES: dict[str, Rule] = {
    "reduce": _reduce,
    "arg_reduce": _arg_reduce,
    "softmax": _softmax,
    "log_softmax": _log_softmax,
    "layer_norm": _layer_norm,
    "cumsum": lambda node: kernel("cum_sum", node.type, node.inputs[0], node["axis"], const(False), const(False)),
    "lstm": _recurrent,
    "gru": _recurrent,
}
