"""Operators that read along whole axes."""

from __future__ import annotations

from compiler.importers.building import axis_of
from compiler.importers.tflite.operation import Operation, builds, flipped, part, without_axes
from compiler.ir.dims import highest, product
from compiler.ir.graph import Node
from compiler.ir.ops import make
from compiler.ir.types import F32

_KINDS = {"MEAN": "mean", "SUM": "sum", "REDUCE_MAX": "max", "REDUCE_MIN": "min", "REDUCE_PROD": "prod"}
_LOGICAL_KINDS = {"REDUCE_ANY": "max", "REDUCE_ALL": "min"}
L2_EPSILON = 1e-6


@builds(*_KINDS, *_LOGICAL_KINDS)
def _reduce(op: Operation) -> Node:
    x = op[0]
    axes = sorted({axis_of(axis, x.rank) for axis in op.fixed(1, "list of axes")}) if x.rank else []
    if op.name in _KINDS:
        y = make("reduce", x, kind=_KINDS[op.name], axes=axes)
    else:
        y = make("less", 0.0, make("reduce", make("cast", x, dtype=F32), kind=_LOGICAL_KINDS[op.name], axes=axes))
    return y if op.options["keep_dims"] else without_axes(op.settle(y), axes)


@builds("ARG_MAX", "ARG_MIN")
def _arg_reduce(op: Operation) -> Node:
    axis = axis_of(op.fixed(1, "axis")[0], op[0].rank)
    places = make("arg_reduce", op[0], kind="max" if op.name == "ARG_MAX" else "min", axis=axis)
    return make("cast", without_axes(places, [axis]), dtype=op.stated_dtype())


@builds("TOPK_V2")
def _top_k(op: Operation) -> list[Node]:
    axis = axis_of(-1, op[0].rank)
    places = make("top_k", op[0], k=op.fixed(1, "k")[0], axis=axis)
    return [make("gather_elements", op[0], places, axis=axis), make("cast", places, dtype=op.stated_dtype(1))]


@builds("SOFTMAX")
def _softmax(op: Operation) -> Node:
    x, beta = op.real(), op.options["beta"]
    return make("softmax", x if beta == 1 else make("mul", x, beta), axis=x.rank - 1)


@builds("LOG_SOFTMAX")
def _log_softmax(op: Operation) -> Node:
    return make("log_softmax", op.real(), axis=op[0].rank - 1)


@builds("L2_NORMALIZATION")
def _l2_normalization(op: Operation) -> Node:
    x = op.real()
    squares = make("reduce", make("mul", x, x), kind="sum", axes=(x.rank - 1,))
    return op.activate(make("mul", x, make("rsqrt", make("max", squares, L2_EPSILON**2))))


@builds("LOCAL_RESPONSE_NORMALIZATION")
def _local_response(op: Operation) -> Node:
    """The sum over neighbouring channels is a pooling along rows of channels."""
    x, channels = op.real(), op[0].shape[-1]
    radius = min(op.options["radius"], highest(channels) - 1)
    rows = make("reshape", make("mul", x, x), shape=(1, 1, product(x.shape[:-1]), channels))
    width = 2 * radius + 1
    mean = make("pool", rows, kind="mean", window=(1, width), pads=((0, 0), (radius, radius)), count_pads=True)
    energy = make("add", make("mul", mean, op.options["alpha"] * width), op.options["bias"])
    return make("mul", x, make("reshape", make("pow", energy, -op.options["beta"]), shape=x.shape))


@builds("CUMSUM")
def _cumsum(op: Operation) -> Node:
    axis = axis_of(op.fixed(1, "axis")[0], op[0].rank)
    x = flipped(op[0], axis) if op.options["reverse"] else op[0]
    if op.options["exclusive"]:
        x = part(make("pad", x, pads=[(int(a == axis), 0) for a in range(x.rank)]), axis, 0, x.shape[axis])
    y = make("cumsum", x, axis=axis)
    return flipped(y, axis) if op.options["reverse"] else y
