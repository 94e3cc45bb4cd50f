"""The whole decoder as one KPU function, for a fixed number of tokens. Activations are [channels, tokens]."""

from __future__ import annotations

import math
from typing import Literal, NamedTuple

import numpy as np

from compiler.ir.types import F32, U8, TensorType
from compiler.kmodel import KpuFunction
from compiler.llm.quantise import CROSS, QuantisedDecoder
from compiler.targets.k230.llm.attention import LINES_PER_HEAD, Attention, turned, write_rows
from compiler.targets.k230.llm.code import DoesNotFit, Tensor, copying
from compiler.targets.k230.llm.constants import Constants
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
    gives: Literal["last", "all", "no"] = "last"
    """Which logits. A function that gives none takes an encoder's frames, and only makes their rows."""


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
        self.inputs, self.outputs = _ports(decoder, variety)
        self.arguments = {name: Sum.of(Argument(slot)) for slot, name in enumerate((*self.inputs, *self.outputs))}
        self.rdata = Sum.of(Argument(len(self.arguments)))

        lines = variety.rows, LINES_PER_HEAD * shape.cache_heads, shape.head_size
        self.rows = Tensor.at(code.reserve(math.prod(lines)), U8, *lines)
        code.clear(self.rows)
        mask, self.rotary = (self.load_input(name) if name in self.inputs else None for name in ("mask", "rotary"))
        self.attention = Attention(code, shape, heads_at_once, shape.context + variety.tokens, mask)
        self.cross_attention = Attention(code, shape, heads_at_once, shape.frames, None)
        layers = [constants.layer(name, self.rdata) for name in (*decoder.blocks[0].linears, "head")]
        pieces = [layer.piece_bytes(min(layer.rows_at_once(), layer.weights.rows)) for layer in layers]
        self.stream = Stream(code, max(self.attention.piece_bytes, self.cross_attention.piece_bytes, *pieces))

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
        code, constants, x = self.code, self.constants, self.load_input("stream")
        with code.loop(len(self.decoder.blocks)) as block:
            self.vectors = constants.vectors_in(self.load_vector(constants.tensor("vectors", self.rdata, block)))
            (self.listen if self.variety.gives == "no" else self.block)(x, block)
            code.step(*copying(self.rows, self.of_block("rows", self.variety.rows, block), "store"))
        if self.variety.gives != "no":
            gains = self.load_vector(constants.tensor("head.gains", self.rdata))
            x = self.normalise(x if self.variety.gives == "all" else code.apply(x.part(3, x.columns - 1, 1)))
            logits = Tensor.at(self.arguments["logits"], F32, *self.outputs["logits"].fixed_shape)
            linear(code, self.stream, constants.layer("head", self.rdata), code.multiply(x, gains), logits.some_rows)
        text = code.assemble(lambda tables: self.rdata + constants.add(np.frombuffer(tables, U8)).offset)
        return KpuFunction(text, tuple(self.inputs.values()), tuple(self.outputs.values()))

    def project(self, role: str, x: Tensor, block: Number) -> Tensor:
        layer = self.constants.layer(role, self.rdata, block)
        x, out = self.code.multiply(x, self.vectors[role]), self.code.new(layer.weights.rows, x.columns)
        linear(self.code, self.stream, layer, x, out.some_rows)
        return out

    def block(self, stream: Tensor, block: Number) -> None:
        """Leaves its result in `stream`."""
        code, shape, vectors = self.code, self.shape, self.vectors
        qkv = self.project("qkv", self.normalise(stream), block)
        queries = turned(code, qkv.some_rows(0, shape.query_width), vectors.get("query_gain"), self.rotary, shape)
        keys, values = (qkv.some_rows(shape.query_width + side * shape.key_width, shape.key_width) for side in (0, 1))
        write_rows(code, turned(code, keys, vectors.get("key_gain"), self.rotary, shape), values, vectors, self.rows)
        cache, new_rows = self.of_block("cache", shape.context, block), self.rows.part(1, 0, stream.columns)
        attended = self.attention(self.stream, code.multiply(queries, vectors["query_scale"]), cache, new_rows)
        x = code.add(stream, self.project("out", attended, block))

        if shape.frames:
            queries = self.project(f"{CROSS}query", self.normalise(x), block)
            queries = code.multiply(queries, vectors[f"{CROSS}query_scale"])
            attended = self.cross_attention(self.stream, queries, self.of_block("heard", shape.frames, block), None)
            x = code.add(x, self.project(f"{CROSS}out", attended, block))

        up = self.project("up", self.normalise(x), block)
        hidden = activate(code, up.some_rows(0, shape.hidden), shape.activation)
        hidden = code.multiply(hidden, up.some_rows(shape.hidden, shape.hidden)) if shape.gated else hidden
        code.add(x, self.project("down", hidden, block), out=stream)

    def listen(self, frames: Tensor, block: Number) -> None:
        both, width = self.project(f"{CROSS}key_value", frames, block), self.shape.key_width
        scales = {name.removeprefix(CROSS): x for name, x in self.vectors.items() if name.startswith(CROSS)}
        write_rows(self.code, both.some_rows(0, width), both.some_rows(width, width), scales, self.rows)


def _ports(decoder: QuantisedDecoder, variety: Variety) -> tuple[dict[str, TensorType], dict[str, TensorType]]:
    shape, tokens, row = decoder.architecture, variety.tokens, row_bytes(decoder)
    rows = {"rows": TensorType(U8, (variety.rows, row))}
    if variety.gives == "no":
        return {"stream": TensorType(F32, (len(decoder.blocks[0].linears[f"{CROSS}key_value"].gains), tokens))}, rows
    inputs = {
        "stream": TensorType(F32, (shape.width, tokens)),
        "mask": TensorType(F32, (shape.context + tokens, tokens)),
        **({"rotary": TensorType(F32, (2 * shape.head_size, tokens))} if decoder.rotary else {}),
        "cache": TensorType(U8, (shape.context, row)),
        **({"heard": TensorType(U8, (shape.frames, row))} if shape.frames else {}),
    }
    return inputs, {"logits": TensorType(F32, (shape.vocabulary, tokens if variety.gives == "all" else 1))} | rows
