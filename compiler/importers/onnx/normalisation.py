"""Normalising layers."""

from __future__ import annotations

from collections.abc import Iterable

from compiler.importers.building import filled
from compiler.importers.onnx.algebra import add, div, expand, mul, reduced, reshape, sub
from compiler.importers.onnx.call import Call, builds
from compiler.importers.onnx.reduction import lp_norm, sum_over
from compiler.importers.source import Unsupported
from compiler.ir.builders.selection import along
from compiler.ir.dims import product
from compiler.ir.graph import Node
from compiler.ir.ops import const, make
from compiler.ir.ops.registry import require


def _inverse_rms(x: Node, axes: Iterable[int], call: Call) -> Node:
    return make("rsqrt", add(reduced(mul(x, x), "mean", axes), call.get("epsilon", 1e-5)))


def _standardised(x: Node, axes: Iterable[int], call: Call) -> Node:
    centred = sub(x, reduced(x, "mean", axes))
    return mul(centred, _inverse_rms(centred, axes, call))


def _per_channel(x: Node, scale: Node, bias: Node) -> Node:
    require(x.rank > 1 and scale.shape == bias.shape == x.shape[1:2], f"its scale, {scale.type}, does not fit {x.type}")
    return add(mul(x, along(scale, 1, x.rank)), along(bias, 1, x.rank))


@builds("BatchNormalization")
def _batch_norm(call: Call) -> Node:
    if call.get("training_mode") or call.wants(1):
        raise Unsupported("it is in training mode; export the model in evaluation mode")
    scale = div(call[1], make("sqrt", add(call[4], call.get("epsilon", 1e-5))))
    bias = sub(call[2], mul(call[3], scale))
    return add(mul(call[0], scale), bias) if scale.rank > 1 else _per_channel(call[0], scale, bias)


@builds("InstanceNormalization")
def _instance_norm(call: Call) -> Node:
    return _per_channel(_standardised(call[0], range(2, call[0].rank), call), call[1], call[2])


@builds("GroupNormalization")
def _group_norm(call: Call) -> Node:
    x, groups, scale, bias = call[0], call.need("num_groups"), call[1], call[2]
    require(x.rank > 1 and groups > 0 and x.shape[1] % groups == 0, f"{groups} groups do not divide {x.type}")
    grouped = reshape(x, (x.shape[0], groups, x.shape[1] // groups, product(x.shape[2:])))
    y = _standardised(grouped, (2, 3), call)
    if scale.shape == (groups,):  # opset 18 scales each group
        return reshape(_per_channel(y, scale, bias), x.shape)
    return _per_channel(reshape(y, x.shape), scale, bias)


def layer_norm(x: Node, scale: Node, bias: Node | None, axis: int, epsilon: float) -> Node:
    shape, bias = x.shape[axis:], bias or const(0.0)
    if max(scale.rank, bias.rank) <= len(shape):
        return make("layer_norm", x, expand(scale, shape), expand(bias, shape), axis=axis, epsilon=epsilon)
    return add(mul(make("layer_norm", x, filled(shape, 1), filled(shape), axis=axis, epsilon=epsilon), scale), bias)


@builds("LayerNormalization")
def _layer_normalization(call: Call) -> tuple[Node, ...]:
    x, axis = call[0], call.axis(-1)
    y = layer_norm(x, call[1], call.optional(2), axis, call.get("epsilon", 1e-5))
    mean = reduced(x, "mean", range(axis, x.rank))
    return y, mean, _inverse_rms(sub(x, mean), range(axis, x.rank), call)


@builds("RMSNormalization", "SimplifiedLayerNormalization")
def over_rms(call: Call) -> Node:
    x = call[0]
    return mul(mul(x, _inverse_rms(x, range(call.axis(-1), x.rank), call)), call[1])


@builds("MeanVarianceNormalization")
def _mean_variance_norm(call: Call) -> Node:
    x, axes = call[0], call.get("axes", (0, 2, 3))
    centred = sub(x, reduced(x, "mean", axes))
    return div(centred, add(make("sqrt", reduced(mul(centred, centred), "mean", axes)), call.get("epsilon", 1e-9)))


@builds("LpNormalization")
def _lp_normalization(call: Call) -> Node:
    norm = lp_norm(call[0], call.get("p", 2), sum_over([call.axis(-1)]))
    return div(call[0], make("max", norm, 1e-37))  # zeros stay zeros


@builds("LRN")
def _local_response_norm(call: Call) -> Node:
    x, size = call[0], call.need("size")
    squares = reshape(mul(x, x), (x.shape[0], 1, x.shape[1], product(x.shape[2:])))
    pads = (((size - 1) // 2, size // 2), (0, 0))
    mean = reshape(make("pool", squares, kind="mean", window=(size, 1), pads=pads, count_pads=True), x.shape)
    base = add(mul(mean, call.get("alpha", 1e-4)), call.get("bias", 1.0))
    return mul(x, make("pow", base, -call.get("beta", 0.75)))
