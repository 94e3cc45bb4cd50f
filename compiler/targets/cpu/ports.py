"""Outputs in shapes and types that the board can deliver on every frame.

An interpreter keeps the output tensors of its first run, or those that the caller gave it, and copies each later
result into them. That copy ignores a last axis of length 1 and then handles one to five axes. So it skips a shape of
[1] or a higher rank without a word, and crashes on a scalar. It looks at nothing but the shape, so no other way of
computing the result avoids it.
"""

from __future__ import annotations

from compiler.ir.dims import Dim, Expr, lowest, product
from compiler.ir.graph import Graph, Node
from compiler.ir.ops import make
from compiler.ir.types import F16, F32

MAX_COPIED_RANK = 5
ONE_VALUE = (1, 1)
_STALE = "the board's runtime would repeat the first frame's result for ever"


def fit_ports(graph: Graph) -> tuple[Graph, list[str]]:
    """The graph with outputs that the board can use, and a warning for each change. Elements keep their order."""
    outputs, warnings = [], []
    for name, y in zip(graph.output_names, graph.outputs, strict=True):
        if y.dtype == F16:
            y = make("cast", y, dtype=F32)
            warnings.append(f'Output "{name}" is float32 instead of float16, which CanMV\'s to_numpy cannot read.')
        if (shape := _copyable(y.shape)) != y.shape:
            fault = _STALE if y.shape else "the board's runtime would crash on the second frame"
            warnings.append(f'Output "{name}" has the shape {_text(shape)} instead of {_text(y.shape)}, or {fault}.')
            y = make("reshape", y, shape=shape)
        elif _may_be_one_value(y):
            warnings.append(
                f'Output "{name}" can have the shape [1], and then {_STALE}. At that length, load the kmodel anew '
                "for each frame. Or compile with the length fixed at 1 (shape_bucket_fix_var_map), which is safe."
            )
        outputs.append(y)
    return Graph(graph.inputs, tuple(outputs), graph.output_names), warnings


def _may_be_one_value(y: Node) -> bool:
    """Whether an open shape can become [1]. It is kept: callers could not rely on a rank that varies with length."""
    return y.rank == 1 and isinstance(y.shape[0], Expr) and lowest(y.shape[0]) <= 1


def _copyable(shape: tuple[Dim, ...]) -> tuple[Dim, ...]:
    if shape in ((), (1,)):
        return ONE_VALUE
    if len(shape) - (shape[-1] == 1) <= MAX_COPIED_RANK:
        return shape
    merged = len(shape) - MAX_COPIED_RANK + 1
    return (product(shape[:merged]), *shape[merged:])


def _text(shape: tuple[Dim, ...]) -> str:
    return f"[{', '.join(map(str, shape))}]"
