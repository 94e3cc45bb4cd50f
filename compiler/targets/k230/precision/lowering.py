"""From the fake-quant graph to integer layers. A conversion is added wherever formats do not meet."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from compiler.ir.graph import Graph, Node
from compiler.ir.ops import const, make
from compiler.ir.types import F16, F32, I8, I16, U8, TensorType
from compiler.quant.pointwise import Grid, Hinge
from compiler.quant.scheme import Scheme
from compiler.targets.k230.arithmetic import to_half
from compiler.targets.k230.ops.base import Layer
from compiler.targets.k230.ops.conv import Conv
from compiler.targets.k230.ops.conv_transpose import ConvTranspose
from compiler.targets.k230.ops.elementwise import Elementwise, Source, copier
from compiler.targets.k230.ops.matmul import MatMul
from compiler.targets.k230.ops.mfu import Pool, Transpose
from compiler.targets.k230.ops.pu import WIDE_SHIFT
from compiler.targets.k230.ops.resize import Resize, resize_axis
from compiler.targets.k230.precision.filters import Filters
from compiler.targets.k230.precision.formats import (
    HALF_CEILING,
    INPUT_RANGE,
    INT16_LIMIT,
    PER_STEP,
    Format,
    collapsed,
    range_of,
)
from compiler.targets.k230.precision.tables import SLOPES, Domain, act0_table, curve_table, hinge_rows
from compiler.targets.k230.support import whole_upsampling

MAX_SLOPE = 2.0**15
TAME = 2.0**-3, 180.0
"""Stored peaks between which a float16 tensor can be squared, or summed by 256, and stay a normal number."""
FLIP_SIGN_BIT = np.array([[127.5, 1, 1, 128, -128, 0, 255]], F16)
"""Between the bytes of int8 and those of the same value plus 128."""


class Stored(NamedTuple):
    node: Node
    format: Format


@dataclass(frozen=True)
class Lowered:
    graph: Graph
    nodes: Mapping[Node, Node]
    """For each node of the fake-quant graph, the one that holds its value."""
    formats: Mapping[Node, Format]
    """For each node of the fake-quant graph that is on the KPU."""


def lower(graph: Graph, formats: Mapping[Node, Format], scheme: Scheme, filters: Filters, tables: dict) -> Lowered:
    """`tables` keeps fitted curves from one call to the next."""
    lowering = _Lowering(formats, scheme, filters, tables)
    for node in graph.nodes:
        lowering.add(node)
    outputs = tuple(lowering.nodes[y] for y in graph.outputs)
    return Lowered(Graph(graph.inputs, outputs, graph.output_names), lowering.nodes, formats)


def _uint8_for(values: np.ndarray) -> Format:
    low, high = min(float(values.min()), 0), max(float(values.max()), 0)
    scale = (high - low) / 254 or 1
    return Format.uniform(U8, scale, math.ceil(-low / scale))


class _Lowering:
    def __init__(self, formats: Mapping[Node, Format], scheme: Scheme, filters: Filters, tables: dict) -> None:
        self.formats, self.scheme, self.filters, self.tables = formats, scheme, filters, tables
        self.nodes: dict[Node, Node] = {}
        self.current: Node

    def add(self, node: Node) -> None:
        self.current = node
        if node in self.formats or node.op == "from_kpu":
            self.nodes[node] = getattr(self, node.op)(node, self.formats.get(node))
        else:
            inputs = tuple(self.nodes[x] for x in node.inputs)
            self.nodes[node] = node if inputs == node.inputs else replace(node, inputs=inputs)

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
        held, peak = self.stored(x), range_of(x, self.scheme).peak
        if held.format.dtype != F16 or not peak or TAME[0] <= self._stored_peak(x, held.format) <= TAME[1]:
            return held
        return self.stored(x, Format.half_for(peak))

    def _stored_peak(self, x: Node, format: Format) -> float:
        low, high = range_of(x, self.scheme).by_channel(x.type.fixed_shape[1])
        return float((np.maximum(-low, high) / format.scale).max())

    def mapped(self, operands: list[Stored], hinge: Hinge, out: Format, shape: tuple, combine: str = "add") -> Node:
        """One pass of ACT1; none if it would change nothing; two if a slope would overflow."""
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

    def to_kpu(self, node: Node, out: Format) -> Node:
        x = self.nodes[node.inputs[0]]
        if x.dtype == F32 and out.scale[0] != 1:
            x = make("mul", x, 1 / out.scale[0]).named(f"{node.name}/scaled", node.source)
        entered = self.named(make("to_kpu", x, type=TensorType(out.dtype, node.shape)))
        return self._flipped(entered) if x.dtype == I8 else entered

    def _flipped(self, x: Node) -> Node:
        return self.layer(Elementwise((Source(U8),), FLIP_SIGN_BIT, U8), [x], U8, x.shape)

    def from_kpu(self, node: Node, _: None) -> Node:
        (x,) = node.inputs
        if node.dtype != F32:
            stored = self.stored(x, Format.of_grid(Grid(1.0, 0, node.dtype))).node
            return self.named(make("from_kpu", self._flipped(stored) if node.dtype == I8 else stored, type=node.type))
        peak = range_of(x, self.scheme).peak
        format = Format.uniform(F16) if INPUT_RANGE[0] <= peak <= INPUT_RANGE[1] else Format.half_for(peak)
        y = self.named(make("from_kpu", self.stored(x, format).node, type=node.type))
        return y if format.scale[0] == 1 else make("mul", y, format.scale[0]).named(f"{node.name}/scaled", node.source)

    def kpu_operand(self, node: Node, out: Format) -> Node:
        return self.stored(node.inputs[0], out).node

    def kpu_map(self, node: Node, out: Format) -> Node:
        if len(node.inputs) == 1:
            operands = [self.stored(node.inputs[0])]
        elif node["combine"] == "mul":
            operands = [self.tamed(x) for x in node.inputs]
        else:
            operands = self._summands(*node.inputs)
        return self.mapped(operands, node["hinge"], out, node.shape, node["combine"])

    def _summands(self, a: Node, b: Node) -> list[Stored]:
        """ACT1 scales an integer source as a whole, and a float16 one not at all."""
        first, second = self.stored(a), self.stored(b)
        ratio = first.format.scale / second.format.scale
        if np.ptp(ratio) <= 1e-6 * ratio[0]:
            halves = [x.format.dtype == F16 for x in (first, second)]
            scale = ratio[0] if halves[1] else 1 / ratio[0]  # of the integer side
            if (ratio[0] == 1 if all(halves) else 2.0**-13 <= scale <= 1) or not any(halves):
                return [first, second]
        for kept, moved in sorted(((a, b), (b, a)), key=lambda pair: (not pair[1].is_const, pair[1].type.size)):
            held = self.stored(kept)
            format = Format(F16, held.format.scale * PER_STEP[F16] / PER_STEP[held.format.dtype])
            if len(format.scale) <= moved.type.fixed_shape[1] and self._stored_peak(moved, format) <= HALF_CEILING:
                return [held, self.stored(moved, format)]
        format = Format.half_for(max(range_of(x, self.scheme).peak for x in (a, b)))
        return [self.stored(a, format), self.stored(b, format)]

    def kpu_table(self, node: Node, out: Format) -> Node:
        (x,), hinge = node.inputs, node.inputs[0].attrs.get("hinge", Hinge())
        held, seen = self.stored(x), range_of(x, self.scheme)
        if held.format.dtype == F16 and seen.peak and self._stored_peak(x, held.format) < TAME[0]:
            held = self.tamed(x)
        gain = float(held.format.scale[0])
        key = node.name, gain, out.dtype, out.zero, float(out.scale[0])
        if key not in self.tables:
            bounds = float(hinge.low.min()), float(hinge.high.max())
            domain = Domain(seen.bounds, bounds, self.scheme.focus.get(node.name), gain)
            self.tables[key] = curve_table(node["curve"], domain, out)
        source = Source(held.format.dtype, 1.0, held.format.zero)
        return self.layer(Elementwise((source,), self.tables[key], out.dtype), [held.node], out.dtype)

    def kpu_conv(self, node: Node, out: Format) -> Node:
        x, format = self.stored(node.inputs[0])
        filter, kind = self.filters.of(node, self.scheme, format, out), Conv if node.op == "kpu_conv" else ConvTranspose
        geometry = node["strides"], node["pads"], node["dilations"]
        return self.layer(kind(filter, *geometry, format.dtype, format.zero, out.dtype), [x], out.dtype)

    kpu_conv_transpose = kpu_conv

    def kpu_matmul(self, node: Node, out: Format) -> Node:
        left, right = (self.stored(x, _uint8_for(x.array) if x.is_const else None) for x in node.inputs)
        divisor = 2**WIDE_SHIFT if right.format.dtype == I16 else 1
        largest = (
            255 * (INT16_LIMIT if right.format.dtype == I16 else 255) * node.inputs[0].type.fixed_shape[3] / divisor
        )
        table, shift = act0_table(node["hinge"], left.format.scale * right.format.scale * divisor, 0, out, largest)
        layer = MatMul(left.format.zero, right.format.dtype, right.format.zero, table, shift, out.dtype)
        return self.layer(layer, [left.node, right.node], out.dtype)

    def pool(self, node: Node, out: Format) -> Node:
        geometry = node["kind"], node["window"], node["strides"], node["pads"], node["count_pads"]
        if node["kind"] != "mean":
            return self.layer(Pool(*geometry, Source(out.dtype)), [self.nodes[node.inputs[0]]], out.dtype)
        x, format = self.tamed(node.inputs[0])
        step = PER_STEP[format.dtype] / PER_STEP[F16]
        mean = self.layer(Pool(*geometry, Source(format.dtype, step, format.zero)), [x], F16)
        return self.mapped([Stored(mean, Format(F16, collapsed(format.scale / step)))], Hinge(), out, node.shape)

    def resize(self, node: Node, out: Format) -> Node:
        (x,), (_, _, rows, columns) = node.inputs, node.type.fixed_shape
        if factors := whole_upsampling(node):
            return self.layer(copier(out.dtype, upsample=factors), [self.nodes[x]], out.dtype)
        how, (_, _, height, width) = (node["mode"], node["coordinates"], node["rounding"]), x.type.fixed_shape
        down, across = resize_axis(height, rows, *how), resize_axis(width, columns, *how)
        assert down and across
        return self.layer(Resize((down, across), (rows, columns), width, how[0] == "linear"), [self.nodes[x]], U8)

    def transpose(self, node: Node, out: Format) -> Node:
        return self.layer(Transpose(node["perm"]), [self.nodes[node.inputs[0]]], out.dtype)

    def expand(self, node: Node, out: Format) -> Node:
        return self.layer(copier(out.dtype, node.type.fixed_shape), [self.nodes[node.inputs[0]]], out.dtype)

    def reshape(self, node: Node, out: Format) -> Node:
        return self.named(make(node.op, self.nodes[node.inputs[0]], **node.attrs))

    slice = reshape

    def concat(self, node: Node, out: Format) -> Node:
        parts, start = [], 0
        for x in node.inputs:
            count = x.type.fixed_shape[1]
            parts.append(self.stored(x, out.channels(np.s_[start : start + count]) if node["axis"] == 1 else out).node)
            start += count
        return self.named(make("concat", *parts, axis=node["axis"]))
