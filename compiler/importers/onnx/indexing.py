"""Ops that move elements by indices held in a tensor."""

from __future__ import annotations

import numpy as np

from compiler.importers.building import axis_of, filled
from compiler.importers.onnx.algebra import (
    add,
    cast,
    equal,
    expand,
    gather,
    less,
    narrow,
    pick,
    positions,
    reshape,
    stack,
    steps,
    sub,
    unsqueeze,
    where,
)
from compiler.importers.onnx.call import BUILDERS, Call, builds, scalar
from compiler.importers.onnx.masked import assigned, is_masked
from compiler.importers.onnx.slabs import with_slab
from compiler.importers.source import DEPENDS_ON_DATA, Unsupported
from compiler.ir.builders.selection import along
from compiler.ir.dims import lowest, product
from compiler.ir.graph import Node
from compiler.ir.ops import const, dims, make
from compiler.ir.ops.layout import with_axis
from compiler.ir.types import I64

BUILDERS.update(
    GatherND=lambda call: make("gather_nd", call[0], call[1], batch_dims=call.get("batch_dims", 0)),
    ScatterND=lambda call: _scatter(call[0], cast(call[1], I64), call[2], call),
)


@builds("Gather")
def _gather(call: Call) -> Node:
    x, indices, axis = call[0], call[1], call.axis(0)
    if (index := scalar(indices)) is None or indices.dtype.kind != "i":
        return gather(x, indices, axis)
    # One constant index is a slice, which the KPU can do.
    row = narrow(x, axis, index + x.shape[axis] if index < 0 else index, 1)
    return reshape(row, (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


@builds("GatherElements")
def _gather_elements(call: Call) -> Node:
    """PyTorch picks whole rows by repeating each index along its row. Copying the rows is some twenty times faster."""
    x, indices, axis = call[0], call[1], call.axis(0)
    y = make("gather_elements", x, indices, axis=axis)
    if indices.op != "expand" or with_axis(x.shape, axis, 1) != with_axis(y.shape, axis, 1):
        return y
    (stated,) = indices.inputs
    lengths = (1,) * (x.rank - stated.rank) + stated.shape
    if any(length != 1 for length in lengths[axis + 1 :]):
        return y
    rows = expand(reshape(stated, lengths[: axis + 1]), y.shape[: axis + 1])
    if product(x.shape[:axis]) == 1:
        return gather(x, reshape(rows, y.shape[axis : axis + 1]), axis)
    return make("gather_nd", x, unsqueeze(rows, -1), batch_dims=axis)


def _rounds(x: Node, indices: Node) -> list[np.ndarray]:
    """The rows of `indices`, in groups within which no place is written twice."""
    if not indices.is_const:
        return [np.array([row]) for row in steps(indices.shape[0], "its number of updates")]
    lengths = x.shape[: indices.array.shape[1]]
    if indices.array.min() < 0 and not all(isinstance(d, int) for d in lengths):
        raise Unsupported("it has negative indices into an open dimension")
    places = np.where(indices.array < 0, indices.array + [lowest(d) for d in lengths], indices.array)
    place = np.unique(places, axis=0, return_inverse=True)[1].ravel()
    order = np.argsort(place, kind="stable")
    turn = np.arange(len(order)) - np.searchsorted(place[order], place[order])
    return [order[turn == t] for t in steps(int(turn.max()) + 1, "its number of updates to one place")]


def _scatter(x: Node, indices: Node, updates: Node, call: Call) -> Node:
    reduction = call.choice("reduction", "none", "add", "mul", "max", "min", "mean")
    if not updates.type.size:
        return x
    if reduction == "none":
        y = make("scatter_nd", x, indices, updates)
        return assigned(x, indices, updates) if is_masked(indices) else with_slab(x, indices, updates) or y
    rows = product(indices.shape[:-1])
    updates = reshape(updates, (rows, *updates.shape[indices.rank - 1 :]))
    indices = reshape(indices, (rows, indices.shape[-1]))

    def accumulate(op: str, total: Node, terms: Node) -> Node:
        for group in map(const, _rounds(x, indices)):
            places = gather(indices, group, 0)
            combined = make(op, make("gather_nd", total, places), gather(terms, group, 0))
            total = make("scatter_nd", total, places, combined)
        return total

    if reduction != "mean":
        return accumulate(reduction, x, updates)
    counts = accumulate("add", filled(x.shape, 1, x.dtype), filled(updates.shape, 1, x.dtype))
    return make("div" if x.dtype.kind == "f" else "floor_div", accumulate("add", x, updates), counts)


def _coordinates(indices: Node, axis: int, rank: int) -> Node:
    """Indices along `axis`, as whole coordinates for the first `rank` axes."""
    columns = [indices if a == axis else expand(positions(indices.shape, a), indices.shape) for a in range(rank)]
    return stack(columns, -1)


@builds("ScatterElements", "Scatter")
def _scatter_elements(call: Call) -> Node:
    axis = call.axis(0)
    return _scatter(call[0], _coordinates(cast(call[1], I64), axis, call[0].rank), call[2], call)


@builds("TensorScatter")
def _tensor_scatter(call: Call) -> Node:
    cache, update, axis = call[0], call[1], call.axis(-2)
    shape = update.shape[: axis + 1]
    places = positions(shape, axis)
    if call.optional(2):
        places = add(places, along(call[2], 0, len(shape)))
    if call.choice("mode", "linear", "circular") == "circular":
        places = make("floor_mod", places, dims(cache.shape[axis]))
    return make("scatter_nd", cache, _coordinates(expand(places, shape), axis, len(shape)), update)


@builds("OneHot")
def _one_hot(call: Call) -> Node:
    depth = call.dim(1, "depth") if scalar(call[1]) is None else int(scalar(call[1]))
    axis = axis_of(call.get("axis", -1), call[0].rank + 1)
    indices = unsqueeze(cast(call[0], I64), axis)
    if call.opset >= 11:
        indices = where(less(indices, 0), add(indices, dims(depth)), indices)
    hit = equal(indices, positions(with_axis(indices.shape, axis, depth), axis))
    return where(hit, pick(call[2], 0, 1), pick(call[2], 0, 0))


@builds("ReverseSequence")
def _reverse_sequence(call: Call) -> Node:
    x = call[0]
    time, batch = axis_of(call.get("time_axis", 0), x.rank), axis_of(call.get("batch_axis", 1), x.rank)
    step, lengths = positions(x.shape, time), along(call[1], batch, x.rank)
    sources = where(less(step, lengths), sub(sub(lengths, 1), step), step)
    return make("gather_elements", x, expand(sources, x.shape), axis=time)


def _constant_mask(node: Node) -> np.ndarray:
    if not node.is_const:
        raise Unsupported(DEPENDS_ON_DATA)
    return node.array


@builds("Compress")
def _compress(call: Call) -> Node:
    x = call[0] if "axis" in call.attrs else reshape(call[0], [product(call[0].shape)])
    return gather(x, const(np.flatnonzero(_constant_mask(call[1]))), call.get("axis", 0))


@builds("NonZero")
def _non_zero(call: Call) -> Node:
    return const(np.argwhere(call[0].array).T) if call[0].is_const else call.scope.true_places(call[0])
