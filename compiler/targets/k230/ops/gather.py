"""Gather with constant indices: one slice for each run of neighbours, and a concat."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from compiler.ir.graph import Node
from compiler.ir.ops import make
from compiler.targets.k230.ops.declaration import KpuOp
from compiler.targets.k230.ops.slice import MAX_PIECES, sliced


def index_runs(indices: np.ndarray) -> list[range]:
    """Indices as runs of neighbours."""
    edges = [0, *(np.flatnonzero(np.diff(indices) != 1) + 1).tolist(), len(indices)]
    return [range(int(indices[start]), int(indices[start]) + stop - start) for start, stop in pairwise(edges)]


def taken(x: Node, axis: int, indices: np.ndarray) -> list[Node]:
    return [sliced(x, axis, span) for span in index_runs(indices)] if len(indices) else []


def _limits(node: Node) -> str | None:
    x, indices = node.inputs
    if not indices.is_const:
        return "its indices are known only at run time"
    length, flat = x.type.fixed_shape[node["axis"]], indices.array.ravel()
    if flat.min() < -length or flat.max() >= length:
        return "an index is out of range"
    return f"it takes more than {MAX_PIECES} separate pieces" if len(index_runs(flat % length)) > MAX_PIECES else None


def _decompose(node: Node) -> Node:
    (x, indices), axis = node.inputs, node["axis"]
    parts = taken(x, axis, indices.array.ravel() % x.type.fixed_shape[axis])
    return make("reshape", make("concat", *parts, axis=axis), shape=node.shape)


DECLARED = {"gather": KpuOp(limits=_limits, decompose=_decompose, bytes_too=True, indexed=True)}
