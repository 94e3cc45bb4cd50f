"""How a KPU op is declared.

An op's file ends in a `KpuOp` that names its parts. The stages walk the graph and call them. An op that is made of
others needs only `decompose`; `softmax.py` is a short one. An op with a unit of its own also has a `Layer`, which holds
its arithmetic and its code, as in `pool.py`. What ties neighbours together is decided outside the op's file: their
scales in `precision/formats.py`, and which of them share storage in `schedule/plan.py`.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from compiler.ir.graph import Node
from compiler.ir.types import F16, F32, I8, U8
from compiler.quant.pointwise import Hinge
from compiler.targets.k230 import timing
from compiler.targets.k230.layout.builder import LayoutBuilder
from compiler.targets.k230.layout.slots import Placed, is_wide
from compiler.targets.k230.precision.builder import LayerBuilder
from compiler.targets.k230.precision.formats import Format


def free(node: Node, wide: bool) -> int:
    """The cycles of an op that needs no instruction."""
    return 0


def _not_lowered(build: LayerBuilder, node: Node, out: Format) -> NoReturn:
    raise AssertionError(f"{node} should have been decomposed or fused")


@dataclass(frozen=True)
class KpuOp:
    """The fields are in the order in which a compile uses them."""

    narrow: Callable[[Node], Node] = lambda node: node
    """Before placement: an equal node, in steps that are within the limits."""
    limits: Callable[[Node], str | None] = lambda node: None
    """Why this node must stay on the CPU, as a clause for the report."""
    decompose: Callable[[Node], Node | None] = lambda node: None
    """An equal node made of other KPU ops, or None if this one is fine as it is. The parts skip `narrow` and
    `limits`, so this op's own must cover them."""
    layout: Callable[[LayoutBuilder, Node], Placed] = LayoutBuilder.elementwise
    """The node at rank 4, with its operands in the slots that its unit needs."""
    fuse: Callable[[Node], Node] = lambda node: node
    """The fused layer that it starts, into which the pointwise ops after it may be folded."""
    fold: Callable[[Hinge, Node], Hinge | None] | None = None
    """For a pointwise op: the hinge before it followed by this node, if that is still a hinge."""
    cycles: Callable[[Node, bool], float] = lambda node, wide: timing.mfu_work(node.type.size)
    """Of the node as laid out, and `wide` if an operand has 16 bits. Most ops go once over their result, on the MFU."""
    lower: Callable[[LayerBuilder, Node, Format], Node] = _not_lowered
    """Its integer form, which gives its result in the given format."""

    curve: bool = False
    """It is smooth on one unbroken range, so that a table of 16 segments follows it well."""
    bytes_too: bool = False
    """It takes uint8 and int8 tensors as well as float32."""
    halves_too: bool = False
    """And float16 ones, which only a model's inputs and outputs are."""
    indexed: bool = False
    """Its operands after the first are indices, which the compiler reads and the KPU never sees."""
    whole_by_channel: bool = False
    """It is not decomposed if its second operand is a constant for each channel."""

    def refusal(self, node: Node) -> str | None:
        """The limits that every op has, then its own."""
        data = [node, *(node.inputs[:1] if self.indexed else node.inputs)]
        if not all(x.type.is_static for x in data):
            return "its shape is known only at run time"
        if not all(x.type.size for x in data):
            return "it is empty"
        if any(map(is_wide, data)):
            return "the KPU's tensors have at most four axes longer than 1"
        dtypes = F32, *(U8, I8) * self.bytes_too, *(F16,) * self.halves_too
        if odd := next((x.dtype for x in data if x.dtype not in dtypes), None):
            return f"the KPU has no {node.op} on {odd}"
        if any(x.is_const and x.type.size <= 1 << 16 and np.isnan(x.array).any() for x in data):
            return "a constant is NaN"
        return self.limits(node)
