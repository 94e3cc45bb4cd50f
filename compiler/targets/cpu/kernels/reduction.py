"""Ops that read along whole axes, the recurrent layers among them."""

from __future__ import annotations

import math

import numpy as np

from compiler.ir.builders.selection import along, counting, window
from compiler.ir.builders.unroll import Cell
from compiler.ir.dims import lowest, product
from compiler.ir.graph import Node
from compiler.ir.ops import const, dims, make
from compiler.ir.ops.layout import with_axis
from compiler.ir.types import BOOL, F32, I64, TensorType
from compiler.kmodel.records import TYPE_NAMES
from compiler.targets.cpu import timing
from compiler.targets.cpu.kernels.arithmetic import floats_only
from compiler.targets.cpu.kernels.indexing import take_along
from compiler.targets.cpu.kernels.layout import RESHAPES, around, filled
from compiler.targets.cpu.nodes import Rule, field, kernel, loop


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


def _top_k(node: Node) -> Node:
    """The kernel's values are right, but among equal ones it picks and orders indices as it likes."""
    k, largest = node["k"], node["largest"]
    if k == 1:
        return make("arg_reduce", node.inputs[0], kind="max" if largest else "min", axis=node["axis"])
    x = around(node.inputs[0], node["axis"])  # never the last axis, for which the board has other code
    length = dims(x.shape[1])

    def best(values: Node, largest: bool) -> tuple[Node, Node]:
        shape = with_axis(values.shape, 1, k)
        both = kernel("top_k", TensorType(values.dtype, shape), values, k, 1, int(largest), 1)
        return field(both, 0, both.type), field(both, 1, TensorType(I64, shape))

    def worse(a: Node, b: Node) -> Node:
        return make("cast", make("less", *((a, b) if largest else (b, a))), dtype=I64)

    # Keys that are all different choose the right k: better than the last value, then equal to it, earliest first.
    last = window(best(x, largest)[0], 1, k - 1, 1)
    grade = make("sub", worse(x, last), worse(last, x))
    chosen = best(make("add", make("mul", grade, length), along(counting(x.shape[1]), 1, 3)), False)[1]
    # Sorted, equal values form runs. Sorting by run and then by index orders each of them.
    values, order = best(take_along(x, chosen, 1), largest)
    previous = make("gather", values, np.maximum(np.arange(k) - 1, 0), axis=1)
    runs = make("mul", make("cumsum", worse(values, previous), axis=1), length)
    keys = best(make("add", runs, take_along(chosen, order, 1)), False)[0]
    return make("reshape", make("sub", keys, runs), shape=node.shape)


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
    "top_k": _top_k,
    "softmax": _softmax,
    "log_softmax": _log_softmax,
    "layer_norm": _layer_norm,
    "cumsum": lambda node: kernel("cum_sum", node.type, node.inputs[0], node["axis"], const(False), const(False)),
    "lstm": _recurrent,
    "gru": _recurrent,
}
