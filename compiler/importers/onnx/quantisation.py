"""Quantised ops. Each becomes its float op between `fake_quant` nodes, which carry the model's scales."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from compiler.importers.building import axis_of
from compiler.importers.onnx.algebra import add, cast, clamp, div, gather, iota, move_axis, mul, reshape, sub
from compiler.importers.onnx.call import BUILDERS, Call, builds, scalar
from compiler.importers.onnx.convolution import conv
from compiler.importers.onnx.linear import gemm, matmul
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


def _centred(q: Node, zero: Node | None, axis: int, dtype: np.dtype = F32, block: int = 0) -> Node:
    if zero is None or (zero.is_const and not zero.array.any()):
        return cast(q, dtype)
    return sub(cast(q, dtype), _lined_up(cast(zero, dtype), q, axis, block))


def _dequantize(q: Node, scale: Node, zero: Node | None, axis: int = 1, block: int = 0) -> Node:
    grid = _per_tensor(scale, zero)
    if grid is None or q.is_const or q.dtype.itemsize > 2:
        return mul(_centred(q, zero, axis, F32, block), _lined_up(scale, q, axis, block))
    # Quantisers leave ops that only select elements on the integers. In float they give the same values.
    selections, source = [], q
    while source.op in ("reshape", "transpose", "slice") or (source.op == "pool" and source["kind"] == "max"):
        selections.append(source)
        source = source.inputs[0]
    if source.op != "quantize" or source.attrs != {**grid, "dtype": q.dtype}:
        return make("dequantize", q, **grid)
    y = make("fake_quant", source.inputs[0], **source.attrs)
    for step in reversed(selections):
        y = make(step.op, y, **step.attrs)
    return make("fake_quant", y, **source.attrs) if selections else y


def _quantize(x: Node, scale: Node, zero: Node | None, dtype: np.dtype, axis: int = 1, block: int = 0) -> Node:
    if dtype.kind not in "iu":
        raise Unsupported("it quantises to a float type")
    x, scale = cast(x, F32), cast(scale, F32)
    if grid := _per_tensor(scale, zero):
        return make("quantize", x, dtype=dtype, **grid)
    levels = make("round", div(x, _lined_up(scale, x, axis, block)))
    levels = add(levels, _lined_up(cast(zero, F32), x, axis, block)) if zero else levels
    return cast(clamp(levels, np.iinfo(dtype).min, np.iinfo(dtype).max), dtype)


def _requantize(y: Node, call: Call, index: int, axis: int = 1) -> Node:
    """By the scale and zero point at operand `index`."""
    zero = call.optional(index + 1)
    dtype = zero.dtype if zero else next(x.dtype for x in call.inputs if x and x.dtype.kind in "iu")
    return _quantize(y, call[index], zero, dtype, axis)


def _operand(call: Call, index: int, axis: int = 1) -> Node:
    """The float value of the tensor, scale and zero point from operand `index` on."""
    q = call[index]
    x = _dequantize(q, call[index + 1], call.optional(index + 2), axis)
    return x.named(q.name, q.source) if x.op == "fake_quant" else x


@builds("DequantizeLinear", "com.microsoft.DequantizeLinear")
def _dequantize_linear(call: Call) -> Node:
    return _dequantize(call[0], call[1], call.optional(2), call.get("axis", 1), call.get("block_size", 0))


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


def _with_bias(function: Callable[[Call], Node], call: Call, bias: Node | None, weight_axis: int) -> Node:
    """The bias is in units of the product of the two scales."""
    if bias:
        bias = mul(mul(cast(bias, F32), reshape(call[1], ())), call[4])
    return function(replace(call, inputs=(_operand(call, 0), _operand(call, 3, weight_axis), bias)))


@builds("QLinearConv")
def _qlinear_conv(call: Call) -> Node:
    return _requantize(_with_bias(conv, call, call.optional(8), 0), call, 6)


@builds("com.microsoft.QGemm")
def _qgemm(call: Call) -> Node:
    scaled_bias = replace(call, attrs={**call.attrs, "beta": call.get("alpha", 1.0)})
    y = _with_bias(gemm, scaled_bias, call.optional(6), 0 if call.get("transB") else 1)
    return _requantize(y, call, 7) if call.optional(7) else y


@builds("QLinearMatMul")
def _qlinear_matmul(call: Call) -> Node:
    return _requantize(matmul(_operand(call, 0, -2), _operand(call, 3, -1)), call, 6, -2)


@builds("MatMulInteger")
def _matmul_integer(call: Call) -> Node:
    dtype = F32 if F32 in (call[0].dtype, call[1].dtype) else I32  # float after an undone DynamicQuantizeLinear
    return matmul(_centred(call[0], call.optional(2), -2, dtype), _centred(call[1], call.optional(3), -1, dtype))


@builds("ConvInteger")
def _conv_integer(call: Call) -> Node:
    y = conv(replace(call, inputs=(_centred(call[0], call.optional(2), 1), _centred(call[1], call.optional(3), 0))))
    return y if F32 in (call[0].dtype, call[1].dtype) else cast(y, I32)


def _around(op: str, operands: Sequence[int], result: int, call: Call) -> Node:
    """ONNX Runtime's QLinear twin of `op`."""
    inputs = [_operand(call, index) for index in operands]
    last = call.get("channels_last")
    inputs = [move_axis(x, -1, 1) for x in inputs] if last else inputs
    y = BUILDERS[op](replace(call, inputs=inputs, opset=call.get("opset", call.opset)))
    assert isinstance(y, Node)
    return _requantize(move_axis(y, 1, -1) if last else y, call, result)


for _op in ("Add", "Mul"):
    BUILDERS[f"com.microsoft.QLinear{_op}"] = partial(_around, _op, (0, 3), 6)
for _op in ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid", "Softmax"):
    BUILDERS[f"com.microsoft.QLinear{_op}"] = partial(_around, _op, (0,), 3)
BUILDERS["com.microsoft.QLinearConcat"] = lambda call: _around("Concat", range(2, len(call.inputs), 3), 0, call)
