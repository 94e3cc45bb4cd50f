"""The CPU code around the launch: from records and a position to embeddings, a mask and rotations.

Every run gives outputs of the same shapes, as one interpreter needs. A run of several tokens is filled up to a whole
block with copies of its last token, at that token's position. So the last column always has the logits that are wanted.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from compiler.ir.dims import Variable, symbol
from compiler.ir.graph import Graph, Node, Variant
from compiler.ir.ops import const, dims, make
from compiler.ir.types import F32, I32, I64, U8, TensorType
from compiler.kmodel import KpuFunction
from compiler.llm.interface import INPUTS, OUTPUTS
from compiler.llm.quantise import QuantisedDecoder
from compiler.llm.rounding import ZERO
from compiler.targets.cpu.nodes import kernel
from compiler.targets.k230.llm.constants import STEP_BYTES, Constants

LENGTH, FRAMES = "tokens", "frames"
HIDDEN = -60000.0
"""Added to the score of what a token may not see."""


def variants(decoder: QuantisedDecoder, constants: Constants, functions: Sequence[KpuFunction]) -> list[Variant]:
    """`functions` take more and more tokens, and the first that takes enough is called. After them comes the one for
    an encoder's frames, if there is an encoder. It is called for two frames or more: one stands for none."""
    shape, (block, row) = decoder.architecture, functions[0].outputs[-1].fixed_shape
    length, frames = (symbol(Variable(name, 1, block)) for name in (LENGTH, FRAMES))
    types = [TensorType(U8, (length, constants.records.shape[1])), TensorType(I32, (1,))]
    types.append(TensorType(U8, (shape.context, row)))
    if shape.frames:
        *functions, listener = functions
        types += TensorType(F32, (frames, listener.inputs[0].shape[0])), TensorType(U8, (shape.frames, row))
    inputs = tuple(make("input", name=name, type=type).named(name) for name, type in zip(INPUTS, types, strict=False))
    found = []
    for number, function in enumerate(functions):
        outputs = _outputs(decoder, constants, inputs, number, function)
        found.append(Variant({LENGTH: function.inputs[0].fixed_shape[1], FRAMES: 1}, Graph(inputs, outputs, OUTPUTS)))
    if shape.frames:
        heard = make("gather", inputs[3], make("min", const(np.arange(block)), dims([frames - 1])), axis=0)
        call = make("call", _transposed(heard), function=len(functions), results=listener.outputs)
        rows = make("result", call, index=0, type=listener.outputs[0])
        outputs = const(np.zeros(outputs[0].type.fixed_shape, F32)).named(OUTPUTS[0]), rows.named(OUTPUTS[1])
        found.append(Variant({LENGTH: block, FRAMES: block}, Graph(inputs, outputs, OUTPUTS)))
    return found


def _outputs(
    decoder: QuantisedDecoder, constants: Constants, inputs: Sequence[Node], number: int, function: KpuFunction
) -> tuple[Node, ...]:
    (records, position, cache, *speech), context = inputs, decoder.architecture.context
    block, length = function.inputs[0].fixed_shape[1], records.shape[0]
    start = make("cast", position, dtype=I64)
    fits = make("and", make("less_equal", const([0], I64), start), make("less_equal", start, dims([context - length])))
    message = f"The position must be from 0, and leave room for the tokens in the context of {context}."
    start = kernel("require", start.type, fits, start, immediates=(message, False))
    columns = make("min", const(np.arange(block)), dims([length - 1]))
    positions = make("add", columns, start)

    stream = _embeddings(decoder, constants, make("gather", records, columns, axis=0))
    if decoder.positions is not None:
        table = const(decoder.positions * constants.stream_scale, F32)
        stream = make("add", stream, make("gather", table, positions, axis=0))
    ahead = make("sub", const(np.arange(1, context + 1)[:, None], F32), make("cast", start, dtype=F32))
    old = make("mul", make("clamp", ahead, low=0.0, high=1.0), const(np.full((1, block), HIDDEN), F32))
    new = make("gather", const(np.tril(np.full((block, block), HIDDEN), -1), F32), columns, axis=1)
    operands = [_transposed(stream), make("concat", old, new, axis=0)]
    if decoder.rotary:
        operands.append(_transposed(make("gather", const(np.hstack(decoder.rotary), F32), positions, axis=0)))

    call = make("call", *operands, cache, *speech[1:], function=number, results=function.outputs)
    logits, rows = (make("result", call, index=index, type=type) for index, type in enumerate(function.outputs))
    return _transposed(logits).named(OUTPUTS[0]), rows.named(OUTPUTS[1])


def _embeddings(decoder: QuantisedDecoder, constants: Constants, records: Node) -> Node:
    tokens, record_bytes = records.type.fixed_shape
    numbers = make("dequantize", records, scale=1.0, zero=0)

    def part(start: int, count: int) -> Node:
        return make("slice", numbers, starts=(0, start), sizes=(tokens, count), steps=(1, 1))

    places = const(256 ** np.arange(STEP_BYTES)[:, None] * constants.embedding_step, F32)
    steps = make("matmul", part(record_bytes - STEP_BYTES, STEP_BYTES), places)
    scaled = make("mul", make("sub", part(0, decoder.architecture.width), const(ZERO, F32)), steps)
    return make("mul", scaled, const(decoder.embeddings.gains * constants.stream_scale, F32))


def _transposed(x: Node) -> Node:
    return make("reshape", x, shape=x.shape[::-1]) if 1 in x.shape else make("transpose", x, perm=(1, 0))
