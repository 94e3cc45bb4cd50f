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


def turned(code: Vectors, x: Tensor, gain: Tensor | None, rotary: Tensor | None, architecture: Architecture) -> Tensor:
    """After the heads' norm and the rotary positions, where the model has them. `rotary` is cosines, then sines."""
    size = architecture.head_size
    heads = x.rows_as(x.rows // size, size)
    if gain:
        heads = code.multiply(standardise(code, heads, False, architecture.epsilon), gain)
    if rotary:
        crossed, half = code.new(*heads.shape), size // 2
        for start in 0, half:
            sines, target = rotary.some_rows(size + start, half), crossed.some_rows(start, half)
            code.multiply(heads.some_rows(half - start, half), sines, out=target)
        heads = code.add(code.multiply(heads, rotary.some_rows(0, size)), crossed)
    return heads.rows_as(x.rows)


def write_rows(code: Vectors, keys: Tensor, values: Tensor, vectors: Mapping[str, Tensor], rows: Tensor) -> None:
    """`rows` is one block's part of the cache: [tokens or more, 4 * heads, head size]."""
    heads, size = rows.rows // LINES_PER_HEAD, rows.columns
    lines = Tensor.at(rows.address, U8, keys.columns, heads, LINES_PER_HEAD * size)
    keys = code.multiply(code.add(keys, vectors["key_shift"]), vectors["key_scale"])
    for side, x in enumerate((keys, code.multiply(values, vectors["value_scale"]))):
        by_token = code.transpose(x, "NCWH", unit=size).columns_as(heads)
        whole, rest = (lines.part(3, (2 * side + byte) * size, size) for byte in range(2))
        code.apply(by_token, line(1, ZERO), whole)
        code.add(by_token, code.apply(whole, line(-1, ZERO)), line(FRACTIONS, ZERO), rest)


@dataclass(frozen=True)
class Attention:
    code: Vectors
    architecture: Architecture
    heads_at_once: int
    """Query heads that go through the PU side by side. It divides the group that shares a key."""
    length: int
    """Of the cache and any new rows."""
    mask: Tensor | None
    """[length, tokens], added to the scores."""

    @property
    def piece_bytes(self) -> int:
        return sum(self._room(unit) for unit in (hw.PU_INPUTS, hw.LINE_BYTES))

    def _room(self, unit: int) -> int:
        return round_up(2 * self.length * round_up(self.architecture.head_size, unit), WEIGHT_ALIGNMENT)

    def _piece(self, place: Sum) -> list[Tensor]:
        """One head's keys, as the PU reads weights, and values, as the transpose reads rows: [length, 2, size]."""
        size = self.architecture.head_size
        places = {hw.PU_INPUTS: place, hw.LINE_BYTES: place + self._room(hw.PU_INPUTS)}
        return [Tensor.at(at, U8, self.length, 2, size, pitch=round_up(size, unit)) for unit, at in places.items()]

    def __call__(self, stream: Stream, queries: Tensor, cache: Tensor, new_rows: Tensor | None) -> Tensor:
        """`cache` is this block's part, in DDR. Queries count in steps of the keys, and results in those of values."""
        code, shape, at_once = self.code, self.architecture, self.heads_at_once
        queries = queries.rows_as(shape.heads, shape.head_size)

        def copies(rows: Tensor, start: int, head: Number, place: Sum) -> list[tuple[Tensor, Tensor]]:
            return [
                (rows.some_rows(head * LINES_PER_HEAD + 2 * side, 2), target.part(1, start, rows.shape[1]))
                for side, target in enumerate(self._piece(place))
            ]

        def load(head: Number, place: Sum) -> list[Instruction]:
            return [step for a, b in copies(cache, 0, head, place) for step in copying(a, b, "load")]

        out, group = code.new(*queries.shape), shape.heads // shape.cache_heads
        for _, head, place in stream.through(Pieces(shape.cache_heads, self.piece_bytes, load)):
            for source, target in copies(new_rows, cache.shape[1], head, place) if new_rows else ():
                code.apply(source, out=target)
            keys, values = self._piece(place)
            values = code.transpose(values, "NWHC", unit=hw.PU_INPUTS).rows_as(2 * shape.head_size)
            with code.loop(group // at_once) as index:
                if group > at_once:
                    code.fence()
                some, target = (x.part(1, head * group + index * at_once, at_once) for x in (queries, out))
                self._attend(some, keys.rows_as(2 * self.length), values, target)
        if group > at_once:
            code.fence()
        return out.rows_as(shape.query_width)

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
        if self.mask:
            unmasked, scores = scores, code.new(*scores.shape)
            code.add(unmasked.columns_as(heads), self.mask.rows_as(self.length, 1), out=scores.columns_as(heads))
        weights, share = exponentials(code, scores)
        integers = in_lanes(code, weights, lambda out: code.apply(weights, line(WEIGHT_UNIT), out))
        mixed = code.multiply(self._product(values, integers), share, line(SUM_UNIT / WEIGHT_UNIT))
        if tokens == 1:
            code.transpose(mixed, "NWHC", out)
        else:
            code.transpose(mixed.columns_as(heads), "NHCW", out)

    def _product(self, weights: Tensor, x: Tensor) -> Tensor:
        pairs = product(self.code, weights, x, (1, 1 / FRACTIONS)).rows_as(weights.rows // 2, 2)
        return self.code.add(pairs.some_rows(0, 1), pairs.some_rows(1, 1)).rows_as(weights.rows // 2)
