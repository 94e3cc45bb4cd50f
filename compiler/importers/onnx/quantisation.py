"""Quantised ops. Each becomes its float op between `fake_quant` nodes, which carry the model's scales."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from compiler.importers.building import axis_of
from compiler.importers.onnx.algebra import add, cast, clamp, div, gather, iota, mul, reshape, sub
from compiler.importers.onnx.call import Call, builds, scalar
from compiler.importers.onnx.convolution import conv
from compiler.importers.onnx.integer_paths import in_float
from compiler.importers.onnx.linear import matmul
from compiler.importers.onnx.tensors import type_name, working_type
from compiler.importers.source import Unsupported
from compiler.ir.builders.selection import along
from compiler.ir.graph import Node
from compiler.ir.ops import make
from compiler.ir.types import F32, I32, U8

_NARROW_LIMITS = {"int4": (-8, 7), "uint4": (0, 15), "int2": (-2, 1), "uint2": (0, 3)}


def _lined_up(parameter: Node, x: Node, axis: int, block: int = 0) -> Node:
    """A scale or zero point, shaped to broadcast against `x`."""
    if parameter.type.size == 1:
        return reshape(parameter, ())
    if block:
        return gather(parameter, div(iota(x.shape[axis]), block), axis)
    return along(parameter, axis_of(axis, x.rank), x.rank) if parameter.rank == 1 else parameter


def _per_tensor(scale: Node, zero: Node | None) -> dict[str, float] | None:
    grid = {"scale": scalar(scale), "zero": scalar(zero) if zero else 0}
    usable = None not in grid.values() and 0 < grid["scale"] < np.inf and isinstance(grid["zero"], int)
    return grid if usable else None


def centred(q: Node, zero: Node | None, axis: int, dtype: np.dtype = F32, block: int = 0) -> Node:
    if zero is None or (zero.is_const and not zero.array.any()):
        return cast(q, dtype)
    return sub(cast(q, dtype), _lined_up(cast(zero, dtype), q, axis, block))


def dequantize(q: Node, scale: Node, zero: Node | None, axis: int = 1, block: int = 0) -> Node:
    grid = _per_tensor(scale, zero)
    if grid is None or q.is_const or q.dtype.itemsize > 2:
        return mul(centred(q, zero, axis, F32, block), _lined_up(scale, q, axis, block))
    return in_float(q, **grid) or make("dequantize", q, **grid)


def _quantize(x: Node, scale: Node, zero: Node | None, dtype: np.dtype, axis: int = 1, block: int = 0) -> Node:
    if dtype.kind not in "iu":
        raise Unsupported("it quantises to a float type")
    x, scale = cast(x, F32), cast(scale, F32)
    if grid := _per_tensor(scale, zero):
        return make("quantize", x, dtype=dtype, **grid)
    levels = make("round", div(x, _lined_up(scale, x, axis, block)))
    levels = add(levels, _lined_up(cast(zero, F32), x, axis, block)) if zero else levels
    return cast(clamp(levels, np.iinfo(dtype).min, np.iinfo(dtype).max), dtype)


def requantize(y: Node, call: Call, index: int, axis: int = 1) -> Node:
    """By the scale and zero point at operand `index`."""
    zero = call.optional(index + 1)
    dtype = zero.dtype if zero else next(x.dtype for x in call.inputs if x and x.dtype.kind in "iu")
    return _quantize(y, call[index], zero, dtype, axis)


def float_operand(call: Call, index: int, axis: int = 1) -> Node:
    """The float value of the tensor, scale and zero point from operand `index` on."""
    q = call[index]
    x = dequantize(q, call[index + 1], call.optional(index + 2), axis)
    return x.named(q.name, q.source) if x.op == "fake_quant" else x


@builds("DequantizeLinear", "com.microsoft.DequantizeLinear")
def _dequantize_linear(call: Call) -> Node:
    return dequantize(call[0], call[1], call.optional(2), call.get("axis", 1), call.get("block_size", 0))


@builds("QuantizeLinear", "com.microsoft.QuantizeLinear")
def _quantize_linear(call: Call) -> Node:
    zero = call.optional(2)
    code = call.scope.stored_type(call.proto.input[2]) if zero else call.get("output_dtype")
    limits = _NARROW_LIMITS.get(type_name(code or 0))
    if code and not limits and not type_name(code).startswith(("int", "uint")):
        raise Unsupported(f"a kmodel has no element type {type_name(code)}")
    dtype = zero.dtype if zero else np.min_scalar_type(limits[0]) if limits else working_type(code) if code else U8
    q = _quantize(call[0], call[1], zero, dtype, call.get("axis", 1), call.get("block_size", 0))
    return clamp(q, *limits) if limits else q


def with_bias(function: Callable[[Call], Node], call: Call, bias: Node | None, weight_axis: int) -> Node:
    """The bias is in units of the product of the two scales."""
    if bias:
        bias = mul(mul(cast(bias, F32), reshape(call[1], ())), call[4])
    return function(replace(call, inputs=(float_operand(call, 0), float_operand(call, 3, weight_axis), bias)))


@builds("QLinearConv")
def _qlinear_conv(call: Call) -> Node:
    return requantize(with_bias(conv, call, call.optional(8), 0), call, 6)


@builds("QLinearMatMul")
def _qlinear_matmul(call: Call) -> Node:
    return requantize(matmul(float_operand(call, 0, -2), float_operand(call, 3, -1)), call, 6, -2)


@builds("MatMulInteger")
def _matmul_integer(call: Call) -> Node:
    dtype = F32 if F32 in (call[0].dtype, call[1].dtype) else I32  # float after an undone DynamicQuantizeLinear
    return matmul(centred(call[0], call.optional(2), -2, dtype), centred(call[1], call.optional(3), -1, dtype))


@builds("ConvInteger")
def _conv_integer(call: Call) -> Node:
    y = conv(replace(call, inputs=(centred(call[0], call.optional(2), 1), centred(call[1], call.optional(3), 0))))
    return y if F32 in (call[0].dtype, call[1].dtype) else cast(y, I32)
