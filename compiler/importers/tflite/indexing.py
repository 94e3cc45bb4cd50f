"""Operators that read or write at places that a tensor names."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from compiler.importers.building import axis_of
from compiler.importers.source import Unsupported
from compiler.importers.tflite.constants import decode
from compiler.importers.tflite.operation import BUILDERS, Operation, builds, counting, part, with_new_axis
from compiler.ir.dims import Dim, maximum, minimum, product
from compiler.ir.graph import Node
from compiler.ir.ops import const, dims, make
from compiler.ir.ops.registry import require
from compiler.ir.types import BOOL, F32, I32, I64

BUILDERS["GATHER_ND"] = lambda op: make("gather_nd", op[0], _indices(op[1]))


def _indices(x: Node) -> Node:
    require(x.dtype.kind in "iu", f"its indices are {x.dtype}")
    return x if x.dtype in (I32, I64) else make("cast", x, dtype=I32)


def _count_along(size: Dim, axis: int, rank: int, dtype: np.dtype) -> Node:
    """0, 1, 2... along one axis of a shape that is 1 on the others."""
    return make("reshape", counting(size, dtype), shape=[size if a == axis else 1 for a in range(rank)])


@builds("EMBEDDING_LOOKUP")
def _embedding_lookup(op: Operation) -> Node:
    """Old converters marked a float model's signed bytes as uint8, and LiteRT still reads them as signed."""
    table, stored, result = op[1], op.operator.inputs[1], op.operator.outputs[0]
    if stored and stored.type == "UINT8" and result.type.startswith("FLOAT") and not stored.zeros.any():
        if not len(stored.data):
            raise Unsupported("its uint8 table is not a constant")
        table = const(decode(replace(stored, type="INT8"))).named(stored.name)
    return make("gather", table, _indices(op[0]), axis=0)


@builds("GATHER")
def _gather(op: Operation) -> Node:
    x, indices = op[0], _indices(op[1])
    axis, batch = axis_of(op.options["axis"], x.rank), op.options["batch_dims"]
    batch += indices.rank * (batch < 0)
    if not batch:
        return make("gather", x, indices, axis=axis)
    require(0 < batch <= axis and x.shape[:batch] == indices.shape[:batch], "its batch axes do not match")
    # Each batch gathers from its own rows of one long table.
    items, between, length = product(x.shape[:batch]), product(x.shape[batch:axis]), x.shape[axis]
    table = make("reshape", x, shape=(items * between * length, *x.shape[axis + 1 :]))
    firsts = make("mul", _count_along(items * between, 0, 1, indices.dtype), dims(length, indices.dtype))
    within = make("reshape", indices, shape=(items, 1, product(indices.shape[batch:])))
    rows = make("add", within, make("reshape", firsts, shape=(items, between, 1)))
    shape = (*x.shape[:axis], *indices.shape[batch:], *x.shape[axis + 1 :])
    return make("reshape", make("gather", table, rows, axis=0), shape=shape)


def _hits(indices: Node, depth: Dim, axis: int) -> Node:
    return make("equal", with_new_axis(indices, axis), _count_along(depth, axis, indices.rank + 1, indices.dtype))


@builds("ONE_HOT")
def _one_hot(op: Operation) -> Node:
    hits = _hits(_indices(op[0]), op.known(1, "depth")[0], axis_of(op.options["axis"], op[0].rank + 1))
    return make("where", hits, *(make("reshape", op[index], shape=()) for index in (2, 3)))


def _add_rows(values: Node, rows: Node, count: Dim) -> Node:
    """[count, rest]: the sum of the values that `rows` sends to each row. No scatter kernel adds up doubles."""
    items = product(rows.shape)
    hits = _hits(make("reshape", rows, shape=(items,)), count, 0)
    flat = make("reshape", values, shape=(items, product(values.shape[rows.rank :])))
    if values.dtype == F32:
        return make("matmul", make("cast", hits, dtype=F32), flat)
    require(values.dtype != BOOL, "it cannot add booleans")
    total = make("reduce", make("where", with_new_axis(hits, 2), flat, 0), kind="sum", axes=(1,))
    return make("reshape", total, shape=(count, flat.shape[1]))


@builds("SCATTER_ND")
def _scatter_nd(op: Operation) -> Node:
    indices, shape = _indices(op[0]), op.known(2, "shape")
    named = indices.type.shape[-1]
    require(isinstance(named, int) and 0 < named <= len(shape), "its indices do not fit its shape")
    assert isinstance(named, int)
    strides = dims([product(shape[axis + 1 : named]) for axis in range(named)], indices.dtype)
    rows = make("reduce", make("mul", indices, strides), kind="sum", axes=(indices.rank - 1,))
    rows = make("reshape", rows, shape=indices.shape[:-1])
    return make("reshape", _add_rows(op[1], rows, product(shape[:named])), shape=shape)


@builds("SEGMENT_SUM", "UNSORTED_SEGMENT_SUM")
def _segment_sum(op: Operation) -> Node:
    what = "number of segments"
    count = max(op.fixed(1, what)) + 1 if op.name == "SEGMENT_SUM" else op.known(2, what)[0]
    return make("reshape", _add_rows(op[0], _indices(op[1]), count), shape=(count, *op[0].shape[op[1].rank :]))


@builds("DYNAMIC_UPDATE_SLICE")
def _update_slice(op: Operation) -> Node:
    """A start is moved in until the update fits."""
    x, update, starts = op[0], op[1], _indices(op[2])
    require(x.rank == update.rank and starts.shape == (x.rank,), "its operands differ in rank")
    axes = [axis for axis in range(x.rank) if update.shape[axis] != x.shape[axis]]
    if len(axes) == 1 and starts.op in ("const", "dims"):  # as in an unrolled loop
        (axis,) = axes
        spare = x.shape[axis] - update.shape[axis]
        start = minimum(maximum(op.known(2, "start")[axis], 0), spare)
        pieces = part(x, axis, 0, start), update, part(x, axis, start + update.shape[axis], spare - start)
        return make("concat", *(piece for piece in pieces if piece.type.size), axis=axis)
    inside = const(True)
    for axis in axes:
        full, size = x.shape[axis], update.shape[axis]
        first = make("min", make("max", part(starts, 0, axis, 1), 0), dims(full - size, starts.dtype))
        within = make("sub", _count_along(full, axis, x.rank, starts.dtype), first)
        nearest = make("min", make("max", within, 0), dims(size - 1, starts.dtype))
        update = make("gather", update, make("reshape", nearest, shape=(full,)), axis=axis)
        inside = make("and", inside, make("equal", within, nearest))
    return make("where", inside, update, x) if axes else update


@builds("REVERSE_SEQUENCE")
def _reverse_sequence(op: Operation) -> Node:
    x, lengths = op[0], _indices(op[1])
    axis, batch = (axis_of(op.options[key], x.rank) for key in ("sequence_axis", "batch_axis"))
    lengths = make("reshape", lengths, shape=[size if a == batch else 1 for a, size in enumerate(x.shape)])
    steps = _count_along(x.shape[axis], axis, x.rank, lengths.dtype)
    places = make("where", make("less", steps, lengths), make("sub", make("sub", lengths, 1), steps), steps)
    return make("gather_elements", x, make("expand", places, shape=x.shape), axis=axis)


@builds("MATRIX_DIAG", "MATRIX_SET_DIAG")
def _diagonal(op: Operation) -> Node:
    if op.name == "MATRIX_DIAG":
        diagonal, rest, (rows, columns) = op[0], const(0, op[0].dtype), op[0].shape[-1:] * 2
    else:
        diagonal, rest, (rows, columns) = op[1], op[0], op[0].shape[-2:]
    column = make("pad", diagonal, pads=[*[(0, 0)] * (diagonal.rank - 1), (0, rows - diagonal.shape[-1])])
    return make("where", _hits(counting(rows, I32), columns, 1), with_new_axis(column, column.rank), rest)


@builds("WHERE")
def _where(op: Operation) -> Node:
    """The places of the true values. The three-operand form of tf.where is SELECT."""
    if not op[0].is_const:
        raise Unsupported("the size of its result depends on the data")
    require(op[0].type.size <= 1 << 22, f"its input, {op[0].type}, is too large")
    return const(np.argwhere(op[0].array), I64)
