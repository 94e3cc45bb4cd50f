"""Chooses how each convolution runs, and which of them hand their tiles to the next layer inside PSUM.

All the ways give the same sums, so the timing model alone decides.
"""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from compiler.ir.graph import Node
from compiler.ir.types import F16
from compiler.targets.k230 import timing
from compiler.targets.k230.ops.conv_phases import in_phases
from compiler.targets.k230.ops.conv_stages import ConvDepthwise, ConvTable, feeds_pdp0, fits_pdp0
from compiler.targets.k230.partition.regions import Region
from compiler.targets.k230.units.act1 import IDENTITY, Elementwise
from compiler.targets.k230.units.convolution import Conv
from compiler.targets.k230.units.depthwise_rows import DepthwiseRows, as_rows
from compiler.targets.k230.units.layer import Layer

LEAST_BUS_PRICE, MOST_BUS_PRICE = 0.5, 2.0
"""Of a cycle of DDR, in cycles of computing. Even where loads are hidden, larger weights make a larger kmodel."""
LEAST_GAIN = 0.1
"""Of a layer's time, for a way that adds steps between it and its readers."""


class Step(NamedTuple):
    layer: Layer
    name: str
    operands: tuple[Node, ...]


def steps_of(region: Region, users: Counter[Node]) -> dict[Node, Step]:
    """Each layer's work. A convolution whose one reader can take its tiles from PSUM becomes part of that reader."""
    layers = [node for node in region.nodes if node.op == "layer"]
    bus_price, steps = _bus_price(region, layers), dict[Node, Step]()
    for node in layers:
        layer, x = node["layer"], node.inputs[0]
        before = steps.get(x) if users[x] == 1 else None
        first = before.layer if before and type(before.layer) in (Conv, DepthwiseRows) else None
        steps[node] = Step(layer, node.name, node.inputs)
        if before and isinstance(first, Conv) and _is_curve(node):
            steps[node] = Step(ConvTable(first, layer, node.name), before.name, steps.pop(x).operands)
        elif _is_grouped(layer):
            cycles, alone = _depthwise(node, bus_price)
            steps[node] = Step(alone, node.name, node.inputs)
            if before and type(first) is Conv and fits_pdp0(layer) and feeds_pdp0(first):
                fused, source = ConvDepthwise.of(first, layer, node.name), [before.operands[0].type.fixed_shape]
                if fused.cycles(source, node.type.fixed_shape) <= first.cycles(source, x.type.fixed_shape) + cycles:
                    steps[node] = Step(fused, before.name, steps.pop(x).operands)
    return {node: _widened(node, step, bus_price) for node, step in steps.items()}


def _widened(node: Node, step: Step, bus_price: float) -> Step:
    """A convolution with few outputs may do better in phases."""
    layer, shapes, result = step.layer, [x.type.fixed_shape for x in step.operands], node.type.fixed_shape
    if not isinstance(layer, Conv | ConvTable) or isinstance(layer, ConvDepthwise):
        return step

    def cost(way: Layer) -> float:
        return way.cycles(shapes, result) + bus_price * timing.on_bus(way.loaded_bytes)

    best = min(in_phases(layer, result), key=cost, default=None)
    return step._replace(layer=best) if best and cost(best) < (1 - LEAST_GAIN) * cost(layer) else step


def _is_grouped(layer: Layer) -> bool:
    return type(layer) is Conv and layer.filter.groups > 1


def _is_curve(node: Node) -> bool:
    layer = node["layer"]
    return isinstance(layer, Elementwise) and layer.table.shape[1] > IDENTITY.size and node.inputs[0].dtype == F16


def _cycles(layer: Layer, node: Node) -> int:
    return layer.cycles([x.type.fixed_shape for x in node.inputs], node.type.fixed_shape)


def _bus_price(region: Region, layers: list[Node]) -> float:
    """It is dear in a function that already waits for DDR more than for its units."""
    moved = sum(node["layer"].loaded_bytes for node in layers)
    moved += sum(port.type.nbytes for port in (*region.inputs, *region.outputs))
    work = (_depthwise(node, 0)[0] if _is_grouped(node["layer"]) else _cycles(node["layer"], node) for node in layers)
    share = timing.on_bus(moved) / (1 + sum(work))
    return min(max(share * share, LEAST_BUS_PRICE), MOST_BUS_PRICE)


def _depthwise(node: Node, bus_price: float) -> tuple[float, Layer]:
    """The quickest way for a grouped convolution on its own, and its cost in cycles."""
    layer: Conv = node["layer"]
    ways: list[tuple[float, Layer]] = [(_cycles(layer, node), layer)]
    if fits_pdp0(layer):
        on_pdp0 = ConvDepthwise.of(None, layer, node.name)
        ways.append((_cycles(on_pdp0, node), on_pdp0))
    for rows in as_rows(layer, node.inputs[0].type.fixed_shape, node.type.fixed_shape):
        ways.append((_cycles(rows, node) + bus_price * timing.on_bus(rows.loaded_bytes), rows))
    return min(ways, key=lambda way: way[0])
