"""Assignment to a slice: PyTorch's `x[..., 2:4] = y`.

It is exported as a ScatterND that lists every place. The kernel for that is slow, and it is the CPU's. Where the places
are a run along one axis and all of the others, a concat does the same.
"""

from __future__ import annotations

import numpy as np

from compiler.importers.onnx.algebra import concat, narrow, reshape
from compiler.ir.dims import Dim, highest, lowest, product
from compiler.ir.graph import Node
from compiler.ir.ops import const, symbolic_value

Run = tuple[Dim, int | None]
"""The first of some neighbouring positions, and the axis that they count along. None: there is only the one."""


def with_slab(x: Node, indices: Node, updates: Node) -> Node | None:
    """ScatterND's result, or None if its places are no slab. The types must have been checked."""
    runs = [run for column in _columns(indices) if (run := _run(column))]
    if not runs or len(runs) != indices.shape[-1]:
        return None
    if [axis for _, axis in runs if axis is not None] != [a for a, size in enumerate(indices.shape[:-1]) if size != 1]:
        return None
    sizes = [1 if axis is None else indices.shape[axis] for _, axis in runs]
    cut = [axis for axis, (start, _) in enumerate(runs) if (start, sizes[axis]) != (0, x.shape[axis])]
    slab = reshape(updates, (*sizes, *x.shape[len(sizes) :]))
    if len(cut) != 1:
        return None if cut else slab
    (axis,) = cut
    length, start, size = x.shape[axis], runs[axis][0], sizes[axis]
    start += length if highest(start + size) <= 0 else 0
    if lowest(start) < 0 or lowest(rest := length - start - size) < 0:
        return None
    before = [narrow(x, axis, 0, start)] if start != 0 else []
    return concat([*before, slab, *([narrow(x, axis, start + size, rest)] if rest != 0 else [])], axis)


def _columns(indices: Node) -> list[Node]:
    if indices.is_const:
        return [const(column) for column in np.split(indices.array, indices.array.shape[-1], -1)]
    is_stacked = indices.op == "concat" and indices["axis"] == indices.rank - 1
    return list(indices.inputs) if is_stacked and all(part.shape[-1] == 1 for part in indices.inputs) else []


def _run(column: Node) -> Run | None:
    if column.op == "iota":
        return 0, 0
    if column.is_const:
        return _constant_run(column.array)
    if column.op == "dims" and product(column.shape) == 1:
        return np.asarray(symbolic_value(column)).item(), None
    if column.op not in ("expand", "reshape") or not (run := _run(column.inputs[0])):
        return None
    (start, axis), old = run, column.inputs[0].shape
    if axis is None or column.op == "expand":
        return start, None if axis is None else axis + column.rank - len(old)
    before, after = ([a for a, size in enumerate(shape) if size != 1] for shape in (old, column.shape))
    is_only_regrouped = [old[a] for a in before] == [column.shape[a] for a in after]
    return (start, after[before.index(axis)]) if is_only_regrouped else None


def _constant_run(column: np.ndarray) -> Run | None:
    start = int(column.flat[0])
    if (column == start).all():
        return start, None
    ramps: tuple[np.ndarray, ...] = np.indices(column.shape, sparse=True)
    return next(((start, axis) for axis, ramp in enumerate(ramps) if (column == start + ramp).all()), None)
