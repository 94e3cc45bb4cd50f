"""What an op's `lower` works with: its operands in any format that it asks for, converted by ACT1 if they must be."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from compiler.ir.graph import Node
from compiler.ir.ops import const
from compiler.ir.types import F16, TensorType
from compiler.quant.pointwise import Hinge
from compiler.quant.scheme import Scheme
from compiler.targets.k230.arithmetic import to_half
from compiler.targets.k230.precision.filters import Filters
from compiler.targets.k230.precision.formats import PER_STEP, Format, range_of
from compiler.targets.k230.precision.tables import SLOPES, hinge_rows
from compiler.targets.k230.units.act1 import Elementwise, Source
from compiler.targets.k230.units.layer import Layer

MAX_SLOPE = 2.0**15
"""The largest power of two that a float16 table holds."""
TAME = 2.0**-3, 180.0
"""Stored peaks between which a float16 tensor can be squared, or summed by 256, and stay a normal number."""


class Stored(NamedTuple):
    node: Node
    format: Format


class LayerBuilder:
    def __init__(self, formats: Mapping[Node, Format], scheme: Scheme, filters: Filters, tables: dict) -> None:
        self.formats, self.scheme, self.filters, self.tables = formats, scheme, filters, tables
        self.nodes: dict[Node, Node] = {}
        self.current: Node

    def layer(self, layer: Layer, operands: list[Node], dtype: np.dtype, shape: tuple | None = None) -> Node:
        type = TensorType(dtype, shape or self.current.shape)
        return self.named(Node("layer", tuple(operands), {"layer": layer, "type": type}, type))

    def named(self, node: Node) -> Node:
        return node.named(self.current.name, self.current.source)

    def stored(self, x: Node, format: Format | None = None) -> Stored:
        """`x` as it is held, or in `format`."""
        if x.is_const:
            format = format or Format.half_for(range_of(x, self.scheme).peak)
            return Stored(const(format.encode(x.array), format.dtype), format)
        held = Stored(self.nodes[x], self.formats[x])
        if not format or format.same_as(held.format):
            return held
        return Stored(self.mapped([held], Hinge(), format, x.shape), format)

    def tamed(self, x: Node) -> Stored:
        """`x`, rescaled if it is float16 and its peak lies outside TAME."""
        held, peak = self.stored(x), range_of(x, self.scheme).peak
        if held.format.dtype != F16 or not peak or TAME[0] <= self.stored_peak(x, held.format) <= TAME[1]:
            return held
        return self.stored(x, Format.half_for(peak))

    def stored_peak(self, x: Node, format: Format) -> float:
        low, high = range_of(x, self.scheme).by_channel(x.type.fixed_shape[1])
        return float((np.maximum(-low, high) / format.scale).max())

    def mapped(self, operands: list[Stored], hinge: Hinge, out: Format, shape: tuple, combine: str = "add") -> Node:
        """One pass of ACT1; none if it would change nothing; two if a slope would overflow."""
        assert not any(x.format.lift.any() for x in operands)
        units = [
            x.format.scale * (PER_STEP[F16] / PER_STEP[x.format.dtype] if len(operands) > 1 else 1) for x in operands
        ]
        if len(operands) > 1 and combine == "add":
            halves = [unit for x, unit in zip(operands, units, strict=True) if x.format.dtype == F16]
            units = [(halves or [max(units, key=np.max)])[0]] * 2
        gain = units[0] * units[1] if combine == "mul" else units[0]
        sources = tuple(
            Source(x.format.dtype, float((x.format.scale / unit)[0]), x.format.zero)
            for x, unit in zip(operands, units, strict=True)
        )
        rows = hinge_rows(hinge, gain, 0, out)
        if (excess := np.abs(rows[:, SLOPES]).max() / MAX_SLOPE) > 1:
            coarse = Format(F16, out.scale * 2.0 ** math.ceil(math.log2(excess)))
            between = self.mapped(operands, hinge, coarse, shape, combine)
            return self.mapped([Stored(between, coarse)], Hinge(), out, shape)
        table = to_half(rows[:1] if (rows == rows[0]).all() else rows)
        unchanged = to_half(hinge_rows(Hinge(), np.ones(1), 0, Format.uniform(out.dtype, zero=out.zero)))
        if len(operands) == 1 and sources[0][::2] == (out.dtype, out.zero) and (table == unchanged).all():
            return operands[0].node
        layer = Elementwise(sources, table, out.dtype, combine=combine)
        return self.layer(layer, [x.node for x in operands], out.dtype, shape)
