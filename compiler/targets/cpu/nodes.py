"""The nodes that StackVM can run. A lowering rule may mix them freely with nodes of the op set."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from compiler.ir.dims import Dim, lowest
from compiler.ir.graph import Node
from compiler.ir.ops import dims
from compiler.ir.types import BOOL, I64, U8, TensorType

NATIVE = frozenset({"argument", "const", "kernel", "tuple", "field", "if", "call", "result", "carried", "loop"})
NO_TENSOR = TensorType(U8, ())
"""The type given to a tuple."""
INDEX = TensorType(I64, (1,))

Rule = Callable[[Node], Node]


def kernel(name: str, type: TensorType, *operands: Any, immediates: tuple[Any, ...] = ()) -> Node:
    """A call of one of the runtime's kernels. An operand that is not a node is a setting: a tensor of dimensions."""
    inputs = tuple(x if isinstance(x, Node) else dims(x) for x in operands)
    return Node("kernel", inputs, {"name": name, "immediates": immediates, "deferred": False}, type)


def pack(fields: Sequence[Node]) -> Node:
    return Node("tuple", tuple(fields), {}, NO_TENSOR)


def field(source: Node, index: int, type: TensorType) -> Node:
    return Node("field", (source,), {"index": index}, type)


def argument(index: int, type: TensorType) -> Node:
    return Node("argument", (), {"index": index}, type)


def compare(relation: str, left: Node, right: Dim) -> Node:
    """Of an `INDEX` and a dimension."""
    return kernel("compare", TensorType(BOOL, (1,)), left, [right], immediates=(relation,))


def deferred(call: Node) -> Node:
    """The kernel runs where its result is read, not before: in one arm of an `if`, only when that arm is taken."""
    return replace(call, attrs={**call.attrs, "deferred": True}) if call.op == "kernel" else call


def unless_zero(amount: Dim, call: Node, otherwise: Node) -> Node:
    """`call`, except at the sizes where `amount` is 0."""
    if lowest(amount) > 0:
        return call
    return Node("if", (compare("greater_than", dims([amount]), 0), deferred(call), otherwise), {}, call.type)


def loop(count: Dim, initial: Sequence[Node], step: Callable[..., Sequence[Node]]) -> Node:
    """Runs `step(index, *states)` for the next states, `count` times; that is at least once.

    The result is a tuple, latest first: the other states at the end, then the first state after each step.
    """
    starts = (dims([0]), *initial)
    index, *states = carried = [Node("carried", (), {"identity": object()}, x.type) for x in starts]
    following = kernel("binary", INDEX, index, [1], immediates=("add",))
    nexts = (following, *step(index, *states))
    again, fields = compare("lower_than", following, count), dims([count + len(states) - 1], np.dtype("int32"))
    return Node("loop", (again, fields, *starts, *carried, *nexts), {}, NO_TENSOR)


def loop_parts(node: Node) -> tuple[Node, Node, tuple[Node, ...], tuple[Node, ...], tuple[Node, ...]]:
    """Whether to go round again; the length of the tuple; the first, present and next values of index and states."""
    again, fields, *rest = node.inputs
    n = len(rest) // 3
    return again, fields, tuple(rest[:n]), tuple(rest[n : 2 * n]), tuple(rest[2 * n :])


def is_inline(node: Node) -> bool:
    """Whether its code is repeated at each use, instead of its value being kept in a local."""
    return node.op in ("argument", "const", "tuple") or (node.op == "kernel" and node["deferred"])
