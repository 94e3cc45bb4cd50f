"""Splits an output into parts that mean different things.

A detector packs boxes of up to 640 and scores of up to 1 into one tensor. Measured as a whole, the boxes drown the
scores: with every score at zero, the cosine is still 0.9999. So each element gets the number of its part, and each part
is measured alone.

The graph tells most. Walking back from the output, each operand of a `concat` starts a part of its own, and the part
numbers are then sent forward through the same reshapes, slices and gathers as the values. Where one layer makes all
the fields at once, the graph shows nothing, and a wide gap between the sizes of the values along some axis tells it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from compiler.ir.dims import Sizes, highest, resolve
from compiler.ir.graph import Node
from compiler.ir.ops import OPS

GATHERS = ("gather", "gather_elements", "gather_nd")
MAX_DEPTH = 40
"""How many nodes back from an output parts are looked for. A detector's tail has about 20."""
MAX_FIELDS = 8
"""A concat of more operands joins time steps or tiles, which are all of one kind."""
MAX_PARTS = 64
GAP = 8
"""Rows that are at least this many times smaller than all the larger ones are a part of their own."""
LEAST_VALUES = 8
"""A row with fewer values may be small by chance."""


@dataclass(frozen=True)
class Parts:
    numbers: np.ndarray
    """The part of each element, in the tensor's shape."""
    are_labels: tuple[bool, ...]
    """For each part, whether it holds class numbers, indices or flags rather than quantities."""

    def describe(self, number: int) -> str:
        """Where the part lies, such as "4 to 83 on axis 1". Empty if it is the whole."""
        inside, spans = self.numbers == number, []
        for axis in range(inside.ndim):
            at = np.flatnonzero(_rows(inside, axis).any(1))
            if 0 < len(at) < inside.shape[axis]:
                listed = ", ".join(map(str, at[:4])) + ", …" * (len(at) > 4)
                spans.append(f"{f'{at[0]} to {at[-1]}' if 2 < len(at) == np.ptp(at) + 1 else listed} on axis {axis}")
        return " and ".join(spans) or ("" if inside.all() else f"part {number + 1}")


def parts_by_graph(output: Node, sizes: Sizes) -> Parts:
    def shape(node: Node) -> tuple[int, ...]:
        return resolve(node.shape, sizes)

    def whole(node: Node, is_label: bool) -> Parts:
        return Parts(np.broadcast_to(np.uint8(0), shape(node)), (is_label,))

    @cache
    def trace(node: Node, depth: int) -> Parts:
        is_label = node.op in ("arg_reduce", "top_k") or node.dtype.kind == "b"
        if is_label or depth == MAX_DEPTH or not node.inputs:
            return whole(node, is_label)
        if node.op == "concat":
            return _joined(node, [trace(x, depth + 1) for x in node.inputs])
        is_integer = node.dtype.kind in "iu" and node.op != "quantize"
        if (carrier := _carrier(node)) is None:
            return whole(node, is_integer and any(any(trace(x, depth + 1).are_labels) for x in node.inputs))
        source, op = trace(carrier, depth + 1), OPS[node.op]
        keeps_labels = is_integer or node.op == "cast" or not op.elementwise
        are_labels = tuple(keeps_labels and label for label in source.are_labels)
        if len(are_labels) == 1 or op.elementwise:
            return Parts(
                np.broadcast_to(source.numbers if len(are_labels) > 1 else np.uint8(0), shape(node)), are_labels
            )
        # Rows that the data picks all have the same fields, so the first stands for any.
        indices = [x.array if x.is_const else np.zeros(shape(x), np.int64) for x in node.inputs[1:]]
        attributes = {key: 0 if key == "value" else resolve(value, sizes) for key, value in node.attrs.items()}
        return _renumbered(np.asarray(op.meaning(source.numbers, *indices, **attributes)), are_labels)

    return trace(output, 0)


def _carrier(node: Node) -> Node | None:
    """The one operand whose elements become the node's, each keeping its meaning."""
    computed = [x for x in node.inputs if x.op not in ("const", "dims")]
    if OPS[node.op].elementwise and len(computed) == 1:
        return computed[0]
    return node.inputs[0] if (OPS[node.op].moves or node.op in GATHERS) and node.inputs[0] in computed else None


def _joined(concat: Node, operands: Sequence[Parts]) -> Parts:
    """Fields get new parts. Positions, such as the anchors of a detector's three scales, share theirs."""
    length = highest(concat.shape[concat["axis"]])
    is_long_side = length * length > concat.type.size
    alike = len({(_maker(x), parts.are_labels) for x, parts in zip(concat.inputs, operands, strict=True)}) == 1
    counts = [len(parts.are_labels) for parts in operands]
    if (alike and is_long_side) or len(operands) > MAX_FIELDS or sum(counts) > MAX_PARTS:
        firsts = [0] * len(operands)
        are_labels = tuple(all(p.are_labels[n] for p in operands if n < len(p.are_labels)) for n in range(max(counts)))
    else:
        firsts = np.cumsum([0, *counts[:-1]]).tolist()
        are_labels = tuple(label for parts in operands for label in parts.are_labels)
    numbers = [parts.numbers + np.uint8(first) for parts, first in zip(operands, firsts, strict=True)]
    return Parts(np.concatenate(numbers, concat["axis"]), are_labels)


def _maker(node: Node) -> str:
    """The op that last computed its values."""
    while node.inputs and (OPS[node.op].moves or node.op in ("cast", "fake_quant")) and node.op != "concat":
        node = node.inputs[0]
    return node.op


def _renumbered(numbers: np.ndarray, are_labels: Sequence[bool]) -> Parts:
    """Without the parts that a slice has left empty."""
    kept = np.bincount(numbers.ravel(), minlength=len(are_labels)) > 0
    kept[0] |= not kept.any()
    return Parts((np.cumsum(kept) - 1).astype(np.uint8)[numbers], tuple(np.compress(kept, are_labels).tolist()))


def parts_by_values(parts: Sequence[Parts], values: Sequence[np.ndarray]) -> list[Parts]:
    """Splits off the rows of each part that are far smaller than its others. Both lists have an entry a sample."""
    numbers, are_labels = [p.numbers for p in parts], list(max(parts, key=lambda p: len(p.are_labels)).are_labels)
    magnitudes = [np.abs(x) for x in values]
    number = 0
    while number < len(are_labels) < MAX_PARTS:
        inside = [n == number for n in numbers]
        if not are_labels[number] and (small := _small_rows(inside, magnitudes)) is not None:
            numbers = [np.where(i & small, np.uint8(len(are_labels)), n) for i, n in zip(inside, numbers, strict=True)]
            are_labels.append(False)
        number += 1
    return [Parts(n, tuple(are_labels)) for n in numbers]


def _small_rows(inside: Sequence[np.ndarray], magnitudes: Sequence[np.ndarray]) -> np.ndarray | None:
    """A mask along one axis, shaped to broadcast."""
    kept = [x * i for x, i in zip(magnitudes, inside, strict=True)]
    if max(x.max(initial=0) for x in kept) <= 1:
        return None  # probabilities: a class that no sample shows is small, but is not another kind of value
    shapes = np.array([x.shape for x in kept])
    for axis in sorted(range(shapes.shape[1]), key=lambda axis: shapes[0, axis]):
        if np.ptp(shapes[:, axis]) or shapes[0, axis] < 2:
            continue
        counts, nonzero = (sum(np.count_nonzero(_rows(x, axis), axis=1) for x in side) for side in (inside, kept))
        peaks = np.max([_rows(x, axis).max(1, initial=0) for x in kept], 0)
        live = np.sort(peaks[peaks > 0])
        if len(live) < 2 or np.min(counts, where=peaks > 0, initial=LEAST_VALUES) < LEAST_VALUES:
            continue
        for below in np.flatnonzero(live[1:] >= GAP * live[:-1])[::-1]:
            small = (peaks > 0) & (peaks <= live[below])
            share, filled = small.sum() / len(live), np.sum(nonzero * small) / np.sum(counts * small)
            if share > 0.5 or (share >= 1 / MAX_FIELDS and filled > 0.5):  # and not a few channels that seldom fire
                return small.reshape(-1, *[1] * (shapes.shape[1] - 1 - axis))
    return None


def _rows(x: np.ndarray, axis: int) -> np.ndarray:
    return np.moveaxis(x, axis, 0).reshape(x.shape[axis], x.size // max(x.shape[axis], 1))
