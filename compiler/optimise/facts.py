"""What the optimiser knows of each class of equal tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from compiler.egraph import ENode
from compiler.ir.graph import Node
from compiler.ir.ops import make
from compiler.ir.ops.intervals import Range, narrowed
from compiler.ir.types import TensorType
from compiler.optimise.axes import VIEWS, arrange


class Label(NamedTuple):
    """A tensor's names in the source model. Of several, the least is kept."""

    of_view: bool
    position: int
    name: str
    source: str


class Fact(NamedTuple):
    type: TensorType
    constant: Node | None = None
    marker: Range | None = None
    """A range that the caller knows, from a scheme or a quantised model's grid."""
    label: Label | None = None
    shared: bool = False
    """The source model reads it more than once, so fusing it into one reader would compute it twice."""
    brittle: bool = False
    """It feeds a step function such as floor, where a change in the last bit can change the answer."""


class TensorAnalysis:
    """An e-node's data is a Node that has its op, attributes and type."""

    def make(self, node: ENode, operands: Sequence[Fact]) -> Fact:
        form: Node = node.data
        if form.is_const:
            return Fact(form.type, form)
        if operands and operands[0].constant and all(fact.constant for fact in operands):
            constants = [fact.constant for fact in operands if fact.constant]
            if form.op == "arrange":
                return Fact(form.type, arrange(constants[0], form["axes"]))
            folded = make(form.op, *constants, **form.attrs)
            return Fact(form.type, folded if folded.is_const else None)
        return Fact(form.type, marker=operands[0].marker if node.op in VIEWS else None)

    def join(self, a: Fact, b: Fact) -> Fact:
        return Fact(
            a.type,
            a.constant or b.constant,
            narrowed(a.marker, b.marker) if a.marker and b.marker else a.marker or b.marker,
            min(a.label, b.label) if a.label and b.label else a.label or b.label,
            a.shared or b.shared,
            a.brittle or b.brittle,
        )
