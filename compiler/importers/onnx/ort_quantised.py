"""The ops that only ONNX Runtime's quantisers write.

Those of `quantize_static` become a float op between `fake_quant` nodes. Those of `quantize_dynamic` would find each
activation's scale at run time; they become the float op on dequantised weights, which calibration then quantises.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from compiler.importers.onnx.algebra import add, move_axis, mul, reshape, unsqueeze
from compiler.importers.onnx.call import BUILDERS, Call, builds
from compiler.importers.onnx.convolution import conv
from compiler.importers.onnx.linear import gemm, matmul
from compiler.importers.onnx.ort_attention import projecting_attention
from compiler.importers.onnx.ort_fused import embed_layer_norm
from compiler.importers.onnx.quantisation import centred, dequantize, float_operand, requantize, with_bias
from compiler.ir.graph import Node
from compiler.ir.types import F32

QUANTISE_AT_RUN_TIME = ("com.microsoft.DynamicQuantizeMatMul", "com.microsoft.DynamicQuantizeLSTM")
TAKE_DYNAMIC_SCALES = {"com.microsoft.MatMulIntegerToFloat": (0, 2, 4), "com.microsoft.QAttention": (0, 3, 6)}
"""Ops that dequantise an operand themselves, with the positions of its values, scale and zero point."""


def _one(op: str, call: Call) -> Node:
    y = BUILDERS[op](call)
    return y if isinstance(y, Node) else next(filter(None, y))


def _channels_first(x: Node, call: Call) -> Node:
    return move_axis(x, -1, 1) if call.get("channels_last") else x


def _as_given(y: Node, call: Call) -> Node:
    return move_axis(y, 1, -1) if call.get("channels_last") else y


def _around(op: str, operands: Sequence[int], result: int, call: Call) -> Node:
    """The QLinear twin of `op`."""
    inputs = [_channels_first(float_operand(call, index), call) for index in operands]
    y = _one(op, replace(call, inputs=inputs, opset=call.get("opset", call.opset)))
    return requantize(_as_given(y, call), call, result)


for _op in ("Add", "Mul"):
    BUILDERS[f"com.microsoft.QLinear{_op}"] = partial(_around, _op, (0, 3), 6)
for _op in ("AveragePool", "GlobalAveragePool", "LeakyRelu", "ReduceMean", "Sigmoid", "Softmax"):
    BUILDERS[f"com.microsoft.QLinear{_op}"] = partial(_around, _op, (0,), 3)
BUILDERS["com.microsoft.QLinearConcat"] = lambda call: _around("Concat", range(2, len(call.inputs), 3), 0, call)


@builds("com.microsoft.QLinearWhere")
def _qlinear_where(call: Call) -> Node:
    inputs = call[0], float_operand(call, 1), float_operand(call, 4)
    return requantize(_one("Where", replace(call, inputs=inputs)), call, 7)


@builds("com.microsoft.QLinearConv")
def _qlinear_conv(call: Call) -> Node:
    def in_either_layout(plain: Call) -> Node:
        return _as_given(conv(replace(plain, inputs=(_channels_first(plain[0], call), *plain.inputs[1:]))), call)

    return requantize(with_bias(in_either_layout, call, call.optional(8), 0), call, 6)


@builds("com.microsoft.NhwcMaxPool")
def _nhwc_max_pool(call: Call) -> Node:
    return move_axis(_one("MaxPool", replace(call, inputs=[move_axis(call[0], -1, 1)])), 1, -1)


@builds("com.microsoft.QGemm")
def _qgemm(call: Call) -> Node:
    scaled_bias = replace(call, attrs={**call.attrs, "beta": call.get("alpha", 1.0)})
    y = with_bias(gemm, scaled_bias, call.optional(6), 0 if call.get("transB") else 1)
    return requantize(y, call, 7) if call.optional(7) else y


def _activation(call: Call, op: str) -> Node:
    """It is float, with a scale of 1, after a DynamicQuantizeLinear that was undone."""
    values, scale, zero = TAKE_DYNAMIC_SCALES[f"com.microsoft.{op}"]
    return call[values] if call[values].dtype == F32 else dequantize(call[values], call[scale], call.optional(zero), -1)


@builds("com.microsoft.DynamicQuantizeMatMul")
def _dynamic_matmul(call: Call) -> Node:
    y = matmul(call[0], dequantize(call[1], call[2], call.optional(3), -1))
    return add(y, call[4]) if call.optional(4) else y


@builds("com.microsoft.MatMulIntegerToFloat")
def _integer_matmul(call: Call) -> Node:
    y = matmul(_activation(call, "MatMulIntegerToFloat"), dequantize(call[1], call[3], call.optional(5), -1))
    return add(y, call[6]) if call.optional(6) else y


@builds("com.microsoft.QAttention")
def _quantised_attention(call: Call) -> Sequence[Node]:
    weights = dequantize(call[1], call[4], call.optional(7), -1)
    inputs = _activation(call, "QAttention"), weights, call[2], call.optional(5), call.optional(8)
    return projecting_attention(replace(call, inputs=inputs))


@builds("com.microsoft.QEmbedLayerNormalization")
def _quantised_embedding(call: Call) -> Sequence[Node]:
    """The three tables, the gain and the bias are operands 2 to 6. Their scales start at 8, and zero points at 13."""
    floats = [call.optional(at) and dequantize(call[at], call[at + 6], call.optional(at + 11)) for at in range(2, 7)]
    return embed_layer_norm(replace(call, inputs=(call[0], call.optional(1), *floats, call.optional(7))))


@builds("com.microsoft.DynamicQuantizeLSTM")
def _dynamic_lstm(call: Call) -> Node | Sequence[Node | None]:
    def weights(values: int, scale: int) -> Node:
        """They are stored transposed, with a scale for each direction, or for each of its gate outputs."""
        gain, zero = (
            reshape(x, (*x.shape, 1, 1)) if x.rank == 1 else unsqueeze(x, 1) for x in (call[scale], call[scale + 1])
        )
        return move_axis(mul(centred(call[values], zero, 0), gain), 2, 1)

    return BUILDERS["LSTM"](replace(call, inputs=(call[0], weights(1, 8), weights(2, 10), *call.inputs[3:8])))
