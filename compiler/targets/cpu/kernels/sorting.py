"""`top_k`, with ONNX's order among equal values: the earlier comes first.

The runtime's kernel keeps a heap of (value, position) pairs, and admits a value only if it beats the heap's worst.
Asked for the smallest values, that is exactly a stable sort, but by a slow generic loop. Asked for the largest along
the last axis, it runs a tight loop, but evicts the earliest of equal values first, and lists the later first.

So a long row is narrowed to 2k candidates by two runs of the tight loop, and only those get the stable sort. The first
run finds all that beat the k-th value. The second sees the row clipped to that value, and so finds the earliest k that
reach it. For the best 2 of [5, 5, 5, 9], the first run gives positions 3 and 1, the second 1 and 0, and the sort 3, 0.
"""

from __future__ import annotations

import numpy as np

from compiler.ir.builders.selection import window
from compiler.ir.dims import highest
from compiler.ir.graph import Node
from compiler.ir.ops import make
from compiler.ir.ops.layout import with_axis
from compiler.ir.types import I64, TensorType
from compiler.targets.cpu import timing
from compiler.targets.cpu.kernels.broadcasting import VECTOR_TYPES
from compiler.targets.cpu.kernels.indexing import take_along
from compiler.targets.cpu.kernels.layout import around, expanded
from compiler.targets.cpu.nodes import Rule, field, kernel

NARROWING_SECONDS = 20 * timing.KERNEL_CALL
"""The further calls that narrowing takes."""


def _top_k(node: Node) -> Node:
    (x,), k, axis, largest = node.inputs, node["k"], node["axis"], node["largest"]
    if k == 1 and not _is_worth_narrowing(x, axis, k):
        return make("arg_reduce", x, kind="max" if largest else "min", axis=axis)
    lines = around(x, axis)
    if _is_worth_narrowing(x, axis, k):
        rows = make("reshape", x, shape=lines.shape[:2])
        places = _narrowed(rows if largest else _reversed_order(rows), k)
    else:
        places = _heap(_reversed_order(lines) if largest else lines, k, largest=False)[1]
    return make("reshape", places, shape=node.shape)


def _is_worth_narrowing(x: Node, axis: int, k: int) -> bool:
    length = highest(x.shape[axis])
    spared = x.type.size * (1 - 3 * k / length)  # the stable sorts still see k values, and then 2k
    is_last = all(size == 1 for size in x.shape[axis + 1 :])
    return is_last and x.dtype in VECTOR_TYPES and spared * timing.GENERIC_REDUCE > NARROWING_SECONDS


def _reversed_order(x: Node) -> Node:
    """Values that sort the other way round. Negating the least integer would overflow."""
    if x.dtype.kind == "f":
        return make("neg", x)
    return make("sub", -1 if x.dtype.kind == "i" else np.iinfo(x.dtype).max, x)


def _heap(x: Node, k: int, largest: bool) -> tuple[Node, Node]:
    """The kernel's values and positions, along axis 1."""
    shape = with_axis(x.shape, 1, k)
    both = kernel("top_k", TensorType(x.dtype, shape), x, k, 1, int(largest), 1)
    return field(both, 0, both.type), field(both, 1, TensorType(I64, shape))


def _narrowed(rows: Node, k: int) -> Node:
    """The positions of the largest k in each row."""

    def backwards(x: Node) -> Node:
        return window(x, 1, k - 1, k, -1)

    def by_rising(keys: Node, places: Node) -> Node:
        return take_along(places, _heap(keys, k, largest=False)[1], 1)

    values, winners = _heap(rows, k, largest=True)
    last = window(values, 1, k - 1, 1)
    earliest = backwards(_heap(make("min", rows, last), k, largest=True)[1])
    # Those that beat the k-th value are winners already. At the back, they are never reached.
    ties = by_rising(take_along(rows, earliest, 1), earliest)
    # The ties stand before the winners of the same value, and so displace them.
    scores = make("concat", expanded(last, values.shape), backwards(values), axis=1)
    return by_rising(_reversed_order(scores), make("concat", ties, backwards(winners), axis=1))


RULES: dict[str, Rule] = {"top_k": _top_k}
