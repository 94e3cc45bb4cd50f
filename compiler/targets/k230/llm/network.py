"""The whole decoder as one KPU function, for a fixed number of tokens. Activations are [channels, tokens]."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from compiler.ir.types import F32, U8, TensorType
from compiler.kmodel import KpuFunction
from compiler.llm.quantise import QuantisedDecoder
from compiler.targets.k230.llm.attention import LINES_PER_HEAD, Attention
from compiler.targets.k230.llm.code import DoesNotFit, Tensor, copying
from compiler.targets.k230.llm.constants import PROJECTIONS, Constants
from compiler.targets.k230.llm.functions import activate, standardise
from compiler.targets.k230.llm.loops import Argument, Number, Sum
from compiler.targets.k230.llm.products import Stream, linear
from compiler.targets.k230.llm.vectors import Vectors

MAX_COLUMNS = 512
"""Of a product: L1 holds as many 16-bit values for each lane."""


class Variety(NamedTuple):
    tokens: int
    rows: int
    """Of the cache, that it returns. Those beyond the tokens are zeros."""
    scores_all: bool = False
    """It gives logits after each token, and not only after the last."""


def row_bytes(decoder: QuantisedDecoder) -> int:
    return len(decoder.blocks) * LINES_PER_HEAD * decoder.architecture.key_width


def function(decoder: QuantisedDecoder, constants: Constants, variety: Variety, serial: bool) -> KpuFunction:
    """With as many heads side by side as fit. Raises DoesNotFit."""
    group = decoder.architecture.heads // decoder.architecture.cache_heads
    for heads in range(min(group, MAX_COLUMNS // variety.tokens), 1, -1):
        if not group % heads:
            try:
                return _Network(decoder, constants, variety, heads, serial).function()
            except DoesNotFit:
                pass
    return _Network(decoder, constants, variety, 1, serial).function()


class _Network:
    def __init__(
        self, decoder: QuantisedDecoder, constants: Constants, variety: Variety, heads_at_once: int, serial: bool
    ) -> None:
        self.decoder, self.constants, self.variety = decoder, constants, variety
        self.code, self.shape = code, shape = Vectors(serial), decoder.architecture
        self.inputs = {
            "stream": TensorType(F32, (shape.width, variety.tokens)),
            "mask": TensorType(F32, (shape.context + variety.tokens, variety.tokens)),
            **({"rotary": TensorType(F32, (2 * shape.head_size, variety.tokens))} if decoder.rotary else {}),
            "cache": TensorType(U8, (shape.context, row_bytes(decoder))),
        }
        self.outputs = {
            "logits": TensorType(F32, (shape.vocabulary, variety.tokens if variety.scores_all else 1)),
            "rows": TensorType(U8, (variety.rows, row_bytes(decoder))),
        }
        self.arguments = {name: Sum.of(Argument(slot)) for slot, name in enumerate((*self.inputs, *self.outputs))}
        self.rdata = Sum.of(Argument(len(self.arguments)))

        lines = variety.rows, LINES_PER_HEAD * shape.cache_heads, shape.head_size
        rows = Tensor.at(code.reserve(int(np.prod(lines))), U8, *lines)
        code.clear(rows)
        rotary = self.load_input("rotary") if decoder.rotary else None
        self.attention = Attention(code, shape, heads_at_once, self.load_input("mask"), rotary, rows)
        layers = [constants.layer(name, self.rdata) for name in (*PROJECTIONS, "head")]
        pieces = [layer.piece_bytes(min(layer.rows_at_once(), layer.weights.rows)) for layer in layers]
        self.stream = Stream(code, max(self.attention.piece_bytes, *pieces))

    def load_input(self, name: str) -> Tensor:
        source = Tensor.at(self.arguments[name], F32, *self.inputs[name].fixed_shape)
        self.code.step(*copying(source, target := self.code.new(*source.shape), "load"))
        return target

    def load_vector(self, source: Tensor) -> Tensor:
        """After a fence, and before the stream starts again: a load beside the chain would hold this one up."""
        self.code.fence()
        target = Tensor.at(self.code.reserve(source.rows * source.dtype.itemsize), source.dtype, source.rows, 1)
        far, near = (Tensor.at(x.address, x.dtype, x.rows) for x in (source, target))
        self.code.step(*copying(far, near, "load"))
        self.stream.restart()
        return target

    def of_block(self, name: str, tokens: int, block: Number) -> Tensor:
        """One block's part of the cache or of the new rows."""
        lines = LINES_PER_HEAD * self.shape.cache_heads
        whole = Tensor.at(self.arguments[name], U8, tokens, len(self.decoder.blocks) * lines, self.shape.head_size)
        return whole.some_rows(block * lines, lines)

    def normalise(self, x: Tensor) -> Tensor:
        return standardise(self.code, x, self.shape.centred, self.shape.epsilon * self.constants.stream_scale**2)

    def function(self) -> KpuFunction:
        code, x = self.code, self.load_input("stream")
        with code.loop(len(self.decoder.blocks)) as block:
            self.block(x, block)
        gains = self.load_vector(self.constants.tensor("head.gains", self.rdata))
        x = self.normalise(x if self.variety.scores_all else code.apply(x.part(3, x.columns - 1, 1)))
        logits = Tensor.at(self.arguments["logits"], F32, *self.outputs["logits"].fixed_shape)
        linear(code, self.stream, self.constants.layer("head", self.rdata), code.multiply(x, gains), logits.some_rows)
        text = code.assemble(lambda tables: self.rdata + self.constants.add(np.frombuffer(tables, U8)).offset)
        return KpuFunction(text, tuple(self.inputs.values()), tuple(self.outputs.values()))

    def block(self, x: Tensor, block: Number) -> None:
        """Leaves its result in `x`."""
        code, shape = self.code, self.shape
        vectors = self.constants.vectors_in(self.load_vector(self.constants.tensor("vectors", self.rdata, block)))

        def project(name: str, x: Tensor) -> Tensor:
            layer = self.constants.layer(name, self.rdata, block)
            x, out = code.multiply(x, vectors[name]), code.new(layer.weights.rows, x.columns)
            linear(code, self.stream, layer, x, out.some_rows)
            return out

        cache = self.of_block("cache", shape.context, block)
        attended = self.attention(self.stream, project("qkv", self.normalise(x)), vectors, cache)
        middle = code.add(x, project("out", attended))
        up = project("up", self.normalise(middle))
        hidden = activate(code, up.some_rows(0, shape.hidden), shape.activation)
        hidden = code.multiply(hidden, up.some_rows(shape.hidden, shape.hidden)) if shape.gated else hidden
        code.add(middle, project("down", hidden), out=x)
        code.step(*copying(self.attention.rows, self.of_block("rows", self.variety.rows, block), "store"))
