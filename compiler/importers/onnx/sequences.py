"""Sequences of a known length, and optionals that are present or not at compile time. Neither reaches the graph."""

from __future__ import annotations

from collections.abc import Sequence

from compiler.importers.onnx.algebra import concat, fixed, squeeze, stack, steps
from compiler.importers.onnx.call import BUILDERS, Call, builds
from compiler.importers.onnx.layout import split
from compiler.ir.dims import minimum
from compiler.ir.graph import Node
from compiler.ir.ops import const
from compiler.ir.ops.registry import require
from compiler.ir.types import BOOL, TensorType

SEQUENCE = "sequence"
"""The op of a stand-in node whose operands are the items."""
TAKE_SEQUENCES = frozenset(
    ("ConcatFromSequence", "Identity", "Loop", "SequenceAt", "SequenceErase", "SequenceInsert", "SequenceLength")
)


def _sequence(items: Sequence[Node | None]) -> Node:
    return Node(SEQUENCE, tuple(filter(None, items)), {}, TensorType(BOOL, (0,)))


def _items(call: Call) -> list[Node]:
    require(call[0].op == SEQUENCE, "its input is not a sequence")
    return list(call[0].inputs)


def _position(call: Call, index: int, default: int | None = None) -> int:
    return fixed(call.dim(index, "position", default=default), "its position")


BUILDERS.update(
    SequenceEmpty=lambda call: _sequence(()),
    SequenceConstruct=lambda call: _sequence(call.inputs),
    SequenceLength=lambda call: const(len(_items(call))),
    SequenceAt=lambda call: _items(call)[_position(call, 1)],
    ConcatFromSequence=lambda call: (stack if call.get("new_axis") else concat)(_items(call), call.need("axis")),
    OptionalGetElement=lambda call: call[0],
    OptionalHasElement=lambda call: const(call.optional(0) is not None),
)


@builds("SequenceInsert")
def _insert(call: Call) -> Node:
    items = _items(call)
    items.insert(_position(call, 2, len(items)), call[1])
    return _sequence(items)


@builds("SequenceErase")
def _erase(call: Call) -> Node:
    items = _items(call)
    del items[_position(call, 1, -1)]
    return _sequence(items)


@builds("SplitToSequence")
def _split_to_sequence(call: Call) -> Node:
    x, axis, lengths = call[0], call.axis(0), call.optional(1)
    if lengths and lengths.rank:
        return _sequence(split(x, axis, call.dims(1, "split")))
    length, size = x.shape[axis], call.dim(1, "split", default=1)
    parts = split(x, axis, [minimum(size, length - i * size) for i in steps(-(-length // size), "its number of parts")])
    return _sequence(parts if lengths or call.get("keepdims", 1) else [squeeze(part, axis) for part in parts])
