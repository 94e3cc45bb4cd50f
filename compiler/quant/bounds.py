"""Ranges without calibration: from a scheme's entries and a quantised model's grids, by interval arithmetic."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

from compiler.compare import INFINITE
from compiler.ir.graph import Graph, Node
from compiler.ir.ops import OPS
from compiler.ir.ops.intervals import UNBOUNDED, Range, interval
from compiler.quant.scheme import TensorRange

SATURATING = ("fake_quant", "quantize", "sigmoid", "tanh", "softmax", "erf")
CROSSINGS = ("to_kpu", "from_kpu", "kpu_operand")


class Bound(NamedTuple):
    range: Range
    tight: bool

    @property
    def is_finite(self) -> bool:
        return all(map(math.isfinite, self.range))


def bounds_of(graph: Graph, known: Mapping[str, TensorRange]) -> dict[Node, Bound]:
    rounded = _rounded_at_once(graph)
    bounds: dict[Node, Bound] = {}
    for node in graph.nodes:
        operands = [bounds[x] for x in node.inputs]
        name = node["tensor"] if node.op == "kpu_operand" else node.name
        if name in known and not node.is_const:
            bounds[node] = Bound(known[name].bounds, True)
        elif node.op in CROSSINGS:
            bounds[node] = operands[0]
        else:
            range = interval(node, [operand.range for operand in operands])
            saturates = node.op in SATURATING or (node.op == "clamp" and math.isfinite(node["high"] - node["low"]))
            tight = saturates or (not _is_overstated(node) and all(operand.tight for operand in operands))
            bound = Bound(range, tight and node.dtype.itemsize <= 4)
            bounds[node] = Bound(rounded[node], True) if not bound.is_finite and node in rounded else bound
    return bounds


def _is_overstated(node: Node) -> bool:
    """Whether interval arithmetic gives it a range too wide for 8 bits, as it does a sum of many terms."""
    return OPS[node.op].product or OPS[node.op].normalises or node.op in ("reduce", "exp")


def _rounded_at_once(graph: Graph) -> dict[Node, Range]:
    """For a tensor whose every reader rounds or clamps it, the range beyond which its values make no difference."""
    ranges: dict[Node, Range] = {}
    for node in reversed(graph.nodes):
        wanted = []
        for user in graph.users[node]:
            if user.op in ("fake_quant", "quantize"):
                grid = Node("fake_quant", user.inputs, user.attrs, node.type)
                wanted.append(interval(grid, [UNBOUNDED]))
            elif user.op == "clamp" and math.isfinite(user["high"] - user["low"]):
                wanted.append((user["low"], user["high"]))
            else:
                wanted.append(ranges.get(user, UNBOUNDED) if OPS[user.op].moves or user.op in CROSSINGS else UNBOUNDED)
        if wanted and UNBOUNDED not in wanted and node not in graph.outputs:
            ranges[node] = min(low for low, _ in wanted), max(high for _, high in wanted)
    return ranges


def missing_range(node: Node, bounds: Mapping[Node, Bound]) -> Node | None:
    """A tensor without whose range `node` cannot run on the KPU."""
    divides = node.op in ("rsqrt", "div") and not node.inputs[-1].is_const
    if OPS[node.op].normalises or divides:  # its inner tensors have no useful bounds
        return node
    needs_integers = OPS[node.op].product or node.op == "resize"
    for x in (*node.inputs, node):
        if not x.is_const and not (bounds[x].is_finite and (bounds[x].tight or x is node or not needs_integers)):
            return x
    return None


def as_ranges(bounds: Mapping[Node, Bound]) -> dict[str, TensorRange]:
    """By name; tensors that share one get the hull."""
    ranges: dict[str, Range] = {}
    for node, bound in bounds.items():
        if not node.is_const:
            low, high = (end if abs(end) < INFINITE else 0.0 for end in bound.range)
            before = ranges.get(node.name, (low, high))
            ranges[node.name] = min(low, before[0]), max(high, before[1])
    return {name: TensorRange.between(*ends) for name, ends in ranges.items()}
