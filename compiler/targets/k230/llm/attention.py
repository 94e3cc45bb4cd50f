"""Attention, with the cache as the weights of two products.

The PU's weights have 8 bits, so the cache holds each number as two bytes: its whole part, and what is left in 128ths.
They are neighbouring rows of weights, whose products are added. A token's row of the cache is
[block, head, key or value, byte, channel]. The new rows take their place after the whole cache, and the mask hides
what lies between.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from compiler.ir.types import U8
from compiler.llm.decoder import Architecture
from compiler.llm.rounding import ZERO
from compiler.targets.k230 import hardware as hw
from compiler.targets.k230.emit.program import WEIGHT_ALIGNMENT
from compiler.targets.k230.emit.task import Instruction
from compiler.targets.k230.emit.views import round_up
from compiler.targets.k230.llm.code import Tensor, copying
from compiler.targets.k230.llm.curves import line
from compiler.targets.k230.llm.functions import exponentials, standardise
from compiler.targets.k230.llm.loops import Number, Sum
from compiler.targets.k230.llm.products import LEVELLED_UNIT, SUM_UNIT, Pieces, Stream, in_lanes, levelled, product
from compiler.targets.k230.llm.vectors import Vectors

FRACTIONS = 128
WEIGHT_UNIT = 1 << 15
"""The integer for the largest of softmax's weights."""
LINES_PER_HEAD = 4
"""Of `head_size` bytes each: two for the key, and two for the value."""


@dataclass(frozen=True)
class Attention:
    code: Vectors
    architecture: Architecture
    heads_at_once: int
    """Query heads that go through the PU side by side. It divides the group that shares a key."""
    mask: Tensor
    """[context + tokens, tokens], added to the scores."""
    rotary: Tensor | None
    """[2 * head size, tokens]: the cosines, then the sines."""
    rows: Tensor
    """[tokens or more, 4 * cache heads, head size]: this block's part of the new rows."""

    @property
    def piece_bytes(self) -> int:
        return sum(self._room(unit) for unit in (hw.PU_INPUTS, hw.LINE_BYTES))

    def _room(self, unit: int) -> int:
        return round_up(2 * self.mask.rows * round_up(self.architecture.head_size, unit), WEIGHT_ALIGNMENT)

    def _piece(self, place: Sum) -> list[Tensor]:
        """One head's keys, as the PU reads weights, and values, as the transpose reads rows: [length, 2, size]."""
        size, places = (
            self.architecture.head_size,
            {hw.PU_INPUTS: place, hw.LINE_BYTES: place + self._room(hw.PU_INPUTS)},
        )
        return [Tensor.at(at, U8, self.mask.rows, 2, size, pitch=round_up(size, unit)) for unit, at in places.items()]

    def __call__(self, stream: Stream, qkv: Tensor, vectors: Mapping[str, Tensor], cache: Tensor) -> Tensor:
        """`cache` is this block's part, in DDR. The result counts in steps of the values."""
        code, shape = self.code, self.architecture
        queries = self._turned(qkv.some_rows(0, shape.query_width), vectors.get("query_gain"))
        queries = code.multiply(queries, vectors["query_scale"]).rows_as(shape.heads, shape.head_size)
        keys = self._turned(qkv.some_rows(shape.query_width, shape.key_width), vectors.get("key_gain"))
        values = qkv.some_rows(shape.query_width + shape.key_width, shape.key_width)
        self._to_bytes(code.multiply(code.add(keys, vectors["key_shift"]), vectors["key_scale"]), 0)
        self._to_bytes(code.multiply(values, vectors["value_scale"]), 2)

        def copies(rows: Tensor, start: int, head: Number, place: Sum) -> list[tuple[Tensor, Tensor]]:
            return [
                (rows.some_rows(head * LINES_PER_HEAD + 2 * side, 2), target.part(1, start, rows.shape[1]))
                for side, target in enumerate(self._piece(place))
            ]

        def load(head: Number, place: Sum) -> list[Instruction]:
            return [
                step for source, target in copies(cache, 0, head, place) for step in copying(source, target, "load")
            ]

        out, group = code.new(*queries.shape), shape.heads // shape.cache_heads
        for _, head, place in stream.through(Pieces(shape.cache_heads, self.piece_bytes, load)):
            for source, target in copies(self.rows.part(1, 0, qkv.columns), shape.context, head, place):
                code.apply(source, out=target)
            keys, values = self._piece(place)
            keys = keys.rows_as(2 * self.mask.rows)
            values = code.transpose(values, "NWHC", unit=hw.PU_INPUTS).rows_as(2 * shape.head_size)
            with code.loop(rounds := group // self.heads_at_once) as index:
                if rounds > 1:
                    code.fence()
                some, target = (
                    x.part(1, head * group + index * self.heads_at_once, self.heads_at_once) for x in (queries, out)
                )
                self._attend(some, keys, values, target)
        if rounds > 1:
            code.fence()
        return out.rows_as(shape.query_width)

    def _turned(self, x: Tensor, gain: Tensor | None) -> Tensor:
        """After the heads' norm and the rotary positions, where the model has them."""
        code, size = self.code, self.architecture.head_size
        heads = x.rows_as(x.rows // size, size)
        if gain:
            heads = code.multiply(standardise(code, heads, False, self.architecture.epsilon), gain)
        if self.rotary:
            crossed, half = code.new(*heads.shape), size // 2
            for start in 0, half:
                sines, target = self.rotary.some_rows(size + start, half), crossed.some_rows(start, half)
                code.multiply(heads.some_rows(half - start, half), sines, out=target)
            heads = code.add(code.multiply(heads, self.rotary.some_rows(0, size)), crossed)
        return heads.rows_as(x.rows)

    def _to_bytes(self, x: Tensor, first_line: int) -> None:
        code, heads, size = self.code, self.architecture.cache_heads, self.architecture.head_size
        by_token = code.transpose(x, "NCWH", unit=size).columns_as(heads)
        lines = Tensor.at(self.rows.address, U8, x.columns, heads, LINES_PER_HEAD * size)
        whole, rest = (lines.part(3, (first_line + byte) * size, size) for byte in range(2))
        code.apply(by_token, line(1, ZERO), whole)
        code.add(by_token, code.apply(whole, line(-1, ZERO)), line(FRACTIONS, ZERO), rest)

    def _attend(self, queries: Tensor, keys: Tensor, values: Tensor, out: Tensor) -> None:
        """`queries` and `out` are [heads, head size, tokens]. In between, each head and token is a column."""
        code, (_, heads, size, tokens) = self.code, queries.shape
        side_by_side = code.new(size, heads * tokens)
        if tokens == 1:
            code.transpose(queries, "NWHC", side_by_side)
        else:
            code.transpose(queries, "NHCW", side_by_side.columns_as(heads))
        columns = levelled(code, side_by_side)
        scores = code.multiply(self._product(keys, columns.integers), columns.sizes, line(SUM_UNIT / LEVELLED_UNIT))
        masked = code.new(*scores.shape)
        code.add(scores.columns_as(heads), self.mask.rows_as(self.mask.rows, 1), out=masked.columns_as(heads))
        weights, share = exponentials(code, masked)
        integers = in_lanes(code, weights, lambda out: code.apply(weights, line(WEIGHT_UNIT), out))
        mixed = code.multiply(self._product(values, integers), share, line(SUM_UNIT / WEIGHT_UNIT))
        if tokens == 1:
            code.transpose(mixed, "NWHC", out)
        else:
            code.transpose(mixed.columns_as(heads), "NHCW", out)

    def _product(self, weights: Tensor, x: Tensor) -> Tensor:
        pairs = product(self.code, weights, x, (1, 1 / FRACTIONS)).rows_as(weights.rows // 2, 2)
        return self.code.add(pairs.some_rows(0, 1), pairs.some_rows(1, 1)).rows_as(weights.rows // 2)
