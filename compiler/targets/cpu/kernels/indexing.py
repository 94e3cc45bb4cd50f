"""Ops that move elements by indices held in a tensor. Only the `gather` kernel understands a negative index."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from compiler.ir.builders.selection import counting, from_start
from compiler.ir.dims import Dim, highest, product
from compiler.ir.graph import Node
from compiler.ir.ops import dims, make
from compiler.ir.ops.registry import require
from compiler.ir.types import I32, I64, TensorType
from compiler.targets.cpu.kernels.layout import has_short_rows
from compiler.targets.cpu.nodes import Rule, kernel


def _check_constant(indices: Node, lengths: Sequence[Dim]) -> None:
    """No kernel checks its bounds."""
    if indices.is_const:
        limits = np.array([highest(length) for length in lengths])
        inside = ((-limits <= indices.array) & (indices.array < limits)).all()
        require(inside, f"a constant index lies outside the {' x '.join(map(str, limits))} that it reads")


def _gather(node: Node) -> Node:
    (x, indices), axis = node.inputs, node["axis"]
    _check_constant(indices, [x.shape[axis]])
    if axis + 2 < x.rank and has_short_rows(node.shape, axis + indices.rank):
        merged = make("reshape", x, shape=(*x.shape[: axis + 1], product(x.shape[axis + 1 :])))
        return make("reshape", make("gather", merged, indices, axis=axis), shape=node.shape)
    indices = indices if indices.dtype == I32 else make("cast", indices, dtype=I64)
    return kernel("gather", node.type, x, indices, immediates=(axis,))


def _gather_elements(node: Node) -> Node:
    (x, indices), axis = node.inputs, node["axis"]
    _check_constant(indices, [x.shape[axis]])
    return take_along(x, indices if _is_one_line(x, axis) else from_start(indices, x.shape[axis]), axis)


def _is_one_line(x: Node, axis: int) -> bool:
    return all(size == 1 for other, size in enumerate(x.shape) if other != axis)


def take_along(x: Node, indices: Node, axis: int) -> Node:
    """The board has a vector kernel for the second-last axis that reads freed memory; a new last axis avoids it."""
    shape = indices.shape
    if _is_one_line(x, axis):
        return make(
            "reshape", make("gather", x, make("reshape", indices, shape=(product(shape),)), axis=axis), shape=shape
        )
    if axis == x.rank - 2:
        x, indices = (make("reshape", t, shape=(*t.shape, 1)) for t in (x, indices))
    return make("reshape", kernel("gather_elements", TensorType(x.dtype, indices.shape), x, axis, indices), shape=shape)


def _rows(x: Node, indices: Node, batch_dims: int) -> tuple[Node, Node]:
    """`x` as a matrix with a row for each slice that an index can name, and the indices as a column of row numbers."""
    depth = highest(indices.shape[-1])
    lengths, count = list(x.shape[batch_dims : batch_dims + depth]), product(indices.shape[:-1])
    _check_constant(indices, lengths)
    matrix = make("reshape", x, shape=(product(x.shape[: batch_dims + depth]), product(x.shape[batch_dims + depth :])))
    strides = make("reshape", dims([product(lengths[axis + 1 :]) for axis in range(depth)]), shape=(depth, 1))
    listed = make("reshape", indices, shape=(count, depth))
    rows = make("matmul", from_start(listed, lengths), strides)
    if batch_dims:
        batches = product(x.shape[:batch_dims])
        firsts = make("reshape", counting(batches, 0, product(lengths)), shape=(batches, 1))
        rows = make("add", make("reshape", rows, shape=(batches, product(indices.shape[batch_dims:-1]))), firsts)
    return matrix, make("reshape", rows, shape=(count, 1))


def _gather_nd(node: Node) -> Node:
    x, indices = node.inputs
    return make("reshape", make("gather", *_rows(x, indices, node["batch_dims"]), axis=0), shape=node.shape)


def _scatter_nd(node: Node) -> Node:
    x, indices, updates = node.inputs
    if not updates.type.size:
        return x
    matrix, rows = _rows(x, indices, 0)
    updates = make("reshape", updates, shape=(rows.shape[0], matrix.shape[1]))
    return make("reshape", kernel("scatter_nd", matrix.type, matrix, rows, updates), shape=node.shape)


RULES: dict[str, Rule] = {
    "gather": _gather,
    "gather_elements": _gather_elements,
    "gather_nd": _gather_nd,
    "scatter_nd": _scatter_nd,
}
