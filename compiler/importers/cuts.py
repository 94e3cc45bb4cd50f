"""Which cuts to offer around nodes that are not supported.

They part a model in three: the head, which was built; the gap, which is those nodes and what lies between them; and the
tail after it. A part is offered only if it is much of the network, as told by the weights that its nodes read.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from compiler.importers.source import SourceModel, SourceNode
from compiler.ir.graph import Node
from compiler.ir.ops import OPS

MOST = 0.5
"""The share of the network that a cut must keep."""
WORTH_A_KMODEL = 0.1
"""If the head and the tail each have this share, the model is split in two."""


@dataclass(frozen=True)
class Cuts:
    """Each is the options that compile one part, or is empty."""

    head: dict[str, Any] = field(default_factory=dict)
    tail: dict[str, Any] = field(default_factory=dict)
    from_gap: Sequence[str] = ()
    """The tail's inputs that the application must compute."""
    unknown_shapes: Sequence[str] = ()

    @property
    def fix(self) -> dict[str, Any]:
        """Half of a split cures nothing, and nor does a tail that still lacks a shape."""
        return {} if self.tail and (self.head or self.unknown_shapes) else self.head or self.tail

    def advice(self) -> str:
        head, tail, needed = (json.dumps(x, ensure_ascii=False)[1:-1] for x in (self.head, self.tail, self.from_gap))
        if self.unknown_shapes:
            tail += f". Give the shape of {json.dumps(self.unknown_shapes)[1:-1]} in input_shapes, or a range for it"
        if self.head and self.tail:
            return (
                f"The model can be split there into two kmodels, with your application computing {needed} between "
                f"them.\n  For the first, set {head}.\n  For the second, set {tail}."
            )
        if self.head:
            return f"To end the model before that and do the rest in your application, set {head}."
        if self.tail:
            return f"To start the model after that, with your application computing {needed}, set {tail}."
        return "Export the model without that, and do that step in your application."


def find_cuts(
    source: SourceModel,
    outputs: Sequence[str],
    needed: Sequence[SourceNode],
    failed: Sequence[SourceNode],
    values: Mapping[str, Node],
) -> Cuts:
    """`needed` has operands first. `values` holds the tensors that were built."""
    head, gap, tail = _parts(needed, failed, values)
    of_head, of_gap, of_tail = (_size(nodes, values) for nodes in (head, gap, tail))
    whole, given = of_head + of_gap + of_tail, {x.name for x in source.inputs}
    is_split = min(of_head, of_tail) >= WORTH_A_KMODEL * whole and of_head + of_tail >= MOST * whole
    computed = OPS.keys() - {"const", "dims", "input"}

    def built(names: Iterable[str]) -> list[str]:
        return [n for n in dict.fromkeys(names) if n in values and n not in given and values[n].op in computed]

    in_gap, in_tail = ({name for node in nodes for name in node.outputs if name} for nodes in (gap, tail))
    ends = built([*outputs, *_read_by(gap), *_read_by(tail)])
    from_gap = [name for name in _read_by(tail) if name in in_gap]
    # Without weights, a tail is the model's postprocessing.
    has_layers = _has_weights(tail, values) or not _has_weights(head, values)
    before = {"output_names": ends} if ends and (is_split or of_head >= MOST * whole) else {}
    if not (from_gap and has_layers and (is_split or of_tail >= MOST * whole)):
        return Cuts(before if of_head >= MOST * whole else {})
    shapes: dict[str, list[int | str]] = {
        name: [d if isinstance(d, int) else str(d) for d in values[name].shape]
        for name in (built(_read_by(tail)) if before else ())
    }
    after: dict[str, Any] = {"input_names": [*shapes, *from_gap]}
    unknown, open_sizes = [], 0
    for name in from_gap:
        if (tensor := source.describe(name)) is None or tensor.shape is None:
            unknown.append(name)
        elif None in tensor.shape:
            shapes[name] = [f"length{(open_sizes := open_sizes + 1)}" if d is None else d for d in tensor.shape]
    if shapes := {name: shape for name, shape in shapes.items() if shape}:
        after["input_shapes"] = shapes
    if (kept := [name for name in outputs if name in in_tail or not (before or name in in_gap)]) != list(outputs):
        after["output_names"] = kept
    return Cuts(before, after, from_gap, unknown)


def _parts(
    needed: Sequence[SourceNode], failed: Sequence[SourceNode], values: Mapping[str, Node]
) -> tuple[list[SourceNode], list[SourceNode], list[SourceNode]]:
    head, gap, tail = list[SourceNode](), list[SourceNode](), list[SourceNode]()
    refused, read_by_gap = set(map(id, failed)), set[str]()
    for node in reversed(needed):
        if all(name in values for name in node.outputs if name):
            head.append(node)
        elif id(node) in refused or not read_by_gap.isdisjoint(node.outputs):
            gap.append(node)
            read_by_gap.update(filter(None, node.inputs))
        else:
            tail.append(node)
    return head[::-1], gap[::-1], tail[::-1]


def _read_by(nodes: Iterable[SourceNode]) -> list[str]:
    return list(dict.fromkeys(name for node in nodes for name in node.inputs))


def _weights(node: SourceNode, values: Mapping[str, Node]) -> list[Node]:
    """The constants that it reads, but for scalars, shapes and axes. Those of a node that folds count at its reader."""
    if all(name in values and values[name].is_const for name in node.outputs if name):
        return []
    return [x for name in node.inputs if (x := values.get(name)) and x.is_const and x.rank > 1]


def _has_weights(nodes: Iterable[SourceNode], values: Mapping[str, Node]) -> bool:
    return any(_weights(node, values) for node in nodes)


def _size(nodes: Iterable[SourceNode], values: Mapping[str, Node]) -> int:
    """Each node counts a little, for models that have no weights."""
    return sum(1 + sum(x.type.size for x in _weights(node, values)) for node in nodes)
