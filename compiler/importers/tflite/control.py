"""Operators that call subgraphs. All are inlined, since the KPU's programs have no branches."""

from __future__ import annotations

from compiler.importers.source import Unsupported
from compiler.importers.tflite.operation import BUILDERS, Operation, builds
from compiler.ir.graph import Node
from compiler.ir.ops import make

BUILDERS["STABLEHLO_COMPOSITE"] = lambda op: op.lowering.call(op.options["decomposition"], op.every)


@builds("IF")
def _if(op: Operation) -> list[Node]:
    """If the data decides, both branches run and one's results are picked."""
    condition, *arguments = op.every
    if condition.is_const:
        return op.lowering.call(op.options["then" if condition.array.item() else "else"], arguments)
    pairs = list(zip(*(op.lowering.call(op.options[branch], arguments) for branch in ("then", "else")), strict=True))
    if any(a.type != b.type for a, b in pairs):
        raise Unsupported("the shape of its result depends on the data")
    return [a if a is b else make("where", make("reshape", condition, shape=()), a, b) for a, b in pairs]


@builds("WHILE")
def _while(op: Operation) -> list[Node]:
    state = op.every
    while True:
        (again,) = op.lowering.call(op.options["condition"], state)
        if not again.is_const:
            raise Unsupported("its number of rounds depends on the data or on an open dimension")
        if not again.array.item():
            return state
        state = op.lowering.call(op.options["body"], state)
