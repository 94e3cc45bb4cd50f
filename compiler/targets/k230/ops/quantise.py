"""The roundings of an already quantised model. The layer before takes one in as its result's format."""

from __future__ import annotations

from dataclasses import replace

from compiler.ir.graph import Node
from compiler.ir.ops import make
from compiler.ir.ops.intervals import UNBOUNDED, interval
from compiler.ir.types import F32, I8, U8
from compiler.quant.pointwise import Grid, Hinge
from compiler.targets.k230.ops.declaration import KpuOp


def _eight_bits(node: Node) -> str | None:
    return None if node["dtype"] in (U8, I8) else f"the KPU does not round to {node['dtype']} exactly"


def _at_most_16_bits(node: Node) -> str | None:
    return None if is_fine_grid(node) else _eight_bits(node)


def is_fine_grid(node: Node) -> bool:
    return node.op == "fake_quant" and node["dtype"].itemsize == 2


def _unrounded(node: Node) -> Node | None:
    """A grid of 16 bits is finer than the KPU's float16 results, so only its ends count."""
    if not is_fine_grid(node):
        return None
    low, high = interval(node, [UNBOUNDED])
    return make("clamp", node.inputs[0], low=low, high=high)


def _quantize(node: Node) -> Node:
    steps = make("add", make("mul", node.inputs[0], 1 / node["scale"]), node["zero"])
    return make("cast", make("fake_quant", steps, scale=1.0, zero=0, dtype=node.dtype), dtype=node.dtype)


def _dequantize(node: Node) -> Node:
    return make("mul", make("add", make("cast", node.inputs[0], dtype=F32), -node["zero"]), node["scale"])


def _round(hinge: Hinge, node: Node) -> Hinge:
    return replace(hinge, grid=Grid(node["scale"], node["zero"], node["dtype"]))


def _cast_limits(node: Node) -> str | None:
    return None if node.dtype.kind == "f" else "the KPU rounds where a cast truncates"


DECLARED = {
    "fake_quant": KpuOp(limits=_at_most_16_bits, decompose=_unrounded, fold=_round),
    "quantize": KpuOp(limits=_eight_bits, decompose=_quantize, bytes_too=True),
    "dequantize": KpuOp(decompose=_dequantize, bytes_too=True),
    "cast": KpuOp(limits=_cast_limits, bytes_too=True, halves_too=True),
}
