"""Takes apart the buffers that an unrolled loop fills row by row, before the e-graph sees them.

Each step writes its row as concat(the rows before, the new row, the rows after), cut from the last step's buffer. The
e-graph would find every slice of every version equal to some other, which is a cubic number of forms. Only the last
version is wanted, and that is a plain concat of the rows.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable
from functools import cache
from itertools import accumulate

from compiler.ir.builders.selection import window
from compiler.ir.graph import Graph, Node
from compiler.ir.ops import make, rebuild
from compiler.optimise.slice_concat import MAX_PARTS, cut_axes

Piece = tuple[Node, range]
"""Some positions of a tensor, along the axis of the concat at hand."""


def without_buffers(graph: Graph) -> Graph:
    ends = cache(_ends)
    needed, pieces = {*graph.inputs, *graph.outputs}, dict[Node, list[Piece]]()
    for node in (node for node in reversed(graph.nodes) if node in needed):
        if (
            node.op == "concat"
            and node.type.is_static
            and any(_cuts_concat(part, node["axis"]) for part in node.inputs)
        ):
            pieces[node] = _pieces(node, node["axis"], ends)
        needed.update([x for x, _ in pieces[node]] if node in pieces else node.inputs)

    new: dict[Node, Node] = {}

    def joined(node: Node, axis: int, parts: list[Piece]) -> Node:
        cuts = (window(x, axis, span.start, len(span)) for x, span in parts)
        return make("concat", *cuts, axis=axis).named(node.name, node.source)

    for node in (node for node in graph.nodes if node in needed):
        if node in pieces:
            new[node] = joined(node, node["axis"], [(new[x], span) for x, span in pieces[node]])
            continue
        new[node] = made = rebuild(node, [new[x] for x in node.inputs])
        whole = made.inputs[0] if made.op == "slice" else made
        if whole.op == "concat" and len(whole.inputs) > MAX_PARTS and _cuts_concat(made, whole["axis"]):
            parts = _pieces(made, whole["axis"], ends)
            new[node] = joined(node, whole["axis"], parts) if len(parts) == 1 else made
    return Graph(graph.inputs, tuple(new[y] for y in graph.outputs), graph.output_names)


def _ends(concat: Node) -> list[int]:
    return list(accumulate(part.type.fixed_shape[concat["axis"]] for part in concat.inputs))


def _cuts_concat(node: Node, axis: int) -> bool:
    """Whether it is a run of positions of a concat along `axis`."""
    if node.op != "slice" or not (node.type.is_static and node.type.size and set(node["steps"]) == {1}):
        return False
    (whole,) = node.inputs
    is_fixed = whole.type.is_static and isinstance(node["starts"][axis], int)
    return is_fixed and whole.op == "concat" and whole["axis"] == axis and cut_axes(node) == [axis]


def _pieces(node: Node, axis: int, ends: Callable[[Node], list[int]]) -> list[Piece]:
    """What it is made of, seen through concats and the slices of them."""
    found, pending = [], [(node, range(node.type.fixed_shape[axis]), True)]
    while pending:
        x, span, opened = pending.pop()
        if _cuts_concat(x, axis):
            start = x["starts"][axis]
            pending.append((x.inputs[0], range(start + span.start, start + span.stop), True))
        elif opened:
            bounds = ends(x)
            for at in reversed(range(bisect_right(bounds, span.start), bisect_right(bounds, span[-1]) + 1)):
                first = bounds[at - 1] if at else 0
                if inside := range(max(span.start, first) - first, min(span.stop, bounds[at]) - first):
                    pending.append((x.inputs[at], inside, False))
        else:
            found.append((x, span))
    return found
