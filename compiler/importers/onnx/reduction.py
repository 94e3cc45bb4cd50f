"""Ops that read along whole axes."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from compiler.importers.building import axis_of
from compiler.importers.onnx.algebra import (
    add,
    cast,
    clamp,
    equal,
    fixed,
    flip,
    mul,
    narrow,
    pad_axis,
    positions,
    reduced,
    reshape,
    squeeze,
    sub,
)
from compiler.importers.onnx.call import BUILDERS, Call, builds
from compiler.ir.dims import highest, product
from compiler.ir.graph import Node
from compiler.ir.ops import make
from compiler.ir.types import BOOL, F32


def lp_norm(x: Node, p: float, total: Callable[[Node], Node]) -> Node:
    """`total` does the summing."""
    if p == 2:
        return make("sqrt", total(mul(x, x)))
    size = make("abs", x)
    return total(size) if p == 1 else make("pow", total(make("pow", size, p)), 1 / p)


def sum_over(axes: Iterable[int]) -> Callable[[Node], Node]:
    return partial(reduced, kind="sum", axes=axes)


def _log_sum_exp(x: Node, axes: list[int]) -> Node:
    peak = clamp(reduced(x, "max", axes), np.finfo(F32).min, np.finfo(F32).max)  # inf - inf is NaN
    return add(make("log", reduced(make("exp", sub(x, peak)), "sum", axes)), peak)


_EXACT: dict[str, Callable[..., Node]] = {
    **{f"Reduce{kind}": partial(reduced, kind=kind.lower()) for kind in ("Max", "Mean", "Min", "Prod", "Sum")},
    "ReduceL1": lambda x, axes: lp_norm(x, 1, sum_over(axes)),
    "ReduceSumSquare": lambda x, axes: reduced(mul(x, x), "sum", axes),
}
_IN_FLOAT: dict[str, Callable[..., Node]] = {
    "ReduceL2": lambda x, axes: lp_norm(x, 2, sum_over(axes)),
    "ReduceLogSum": lambda x, axes: make("log", reduced(x, "sum", axes)),
    "ReduceLogSumExp": _log_sum_exp,
}


def _reduce(op: str, call: Call) -> Node:
    x, axes = call[0], call.ints(1, "axes", "axes")
    if not axes and not call.get("noop_with_empty_axes"):
        axes = list(range(x.rank))
    operand = cast(x, F32) if op in _IN_FLOAT or x.dtype == BOOL else x
    y = cast((_EXACT | _IN_FLOAT)[op](operand, axes=axes), x.dtype)
    return y if call.get("keepdims", 1) else squeeze(y, *axes)


def _arg_reduce(kind: str, call: Call) -> Node:
    y = make("arg_reduce", call[0], kind=kind, axis=call.axis(0), last=bool(call.get("select_last_index")))
    return y if call.get("keepdims", 1) else squeeze(y, call.axis(0))


def _hardmax(x: Node, axis: int) -> Node:
    return cast(equal(make("arg_reduce", x, kind="max", axis=axis), positions(x.shape, axis)), x.dtype)


def _over_classes(function: Callable[..., Node], call: Call) -> Node:
    """Before opset 13, `axis` and all after it count as one."""
    x, axis = call[0], call.axis(-1 if call.opset >= 13 else min(1, call[0].rank - 1))
    if call.opset >= 13 or product(x.shape[axis + 1 :]) == 1:
        return function(x, axis=axis)
    return reshape(function(reshape(x, (*x.shape[:axis], product(x.shape[axis:]))), axis=axis), x.shape)


def _running_product(x: Node, axis: int) -> Node:
    """Each round doubles the span that an element covers."""
    for power in range((highest(x.shape[axis]) - 1).bit_length()):
        x = mul(x, _delayed(x, axis, 1 << power, 1))
    return x


def _delayed(x: Node, axis: int, distance: int, fill: float) -> Node:
    return narrow(pad_axis(x, axis, distance, 0, fill), axis, 0, x.shape[axis])


def _cumulative(function: Callable[..., Node], neutral: float, call: Call) -> Node:
    x = call[0]
    axis = axis_of(fixed(call.dim(1, "axis"), "its axis"), x.rank)
    x = flip(x, axis) if call.get("reverse") else x
    y = function(_delayed(x, axis, 1, neutral) if call.get("exclusive") else x, axis=axis)
    return flip(y, axis) if call.get("reverse") else y


BUILDERS.update({op: partial(_reduce, op) for op in _EXACT | _IN_FLOAT})
BUILDERS.update(
    ArgMax=partial(_arg_reduce, "max"),
    ArgMin=partial(_arg_reduce, "min"),
    Softmax=partial(_over_classes, partial(make, "softmax")),
    LogSoftmax=partial(_over_classes, partial(make, "log_softmax")),
    Hardmax=partial(_over_classes, _hardmax),
    CumSum=partial(_cumulative, partial(make, "cumsum"), 0),
    CumProd=partial(_cumulative, _running_product, 1),
    GlobalAveragePool=lambda call: reduced(call[0], "mean", range(2, call[0].rank)),
    GlobalMaxPool=lambda call: reduced(call[0], "max", range(2, call[0].rank)),
    GlobalLpPool=lambda call: lp_norm(call[0], call.get("p", 2), sum_over(range(2, call[0].rank))),
)


@builds("TopK")
def _top_k(call: Call) -> tuple[Node, Node]:
    x, axis, k = call[0], call.axis(-1), fixed(call.dim(1, "k", "k"), "its k")
    indices = make("top_k", x, k=k, axis=axis, largest=bool(call.get("largest", 1)))
    return make("gather_elements", x, indices, axis=axis), indices
