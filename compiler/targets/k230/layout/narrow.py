"""Restates what has too many axes, or too wide a window, for the KPU as steps that it can take."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import chain, pairwise

from compiler.ir.graph import Graph, Node
from compiler.ir.ops import OPS, make, rebuild
from compiler.ir.types import F32, I8, U8
from compiler.targets.k230 import hardware as hw
from compiler.targets.k230.layout.layouts import long_axes

MAX_AXES = 4


def narrow(graph: Graph) -> Graph:
    def rewrite(old: Node, inputs: tuple[Node, ...]) -> Node:
        node = rebuild(old, inputs)
        if not inputs or not all(map(_suits, (node, *inputs))):
            return node
        if node.op == "pool":
            return _pool(node)
        if node.op == "reshape" and _is_wide(inputs[0]):
            return _shaped(inputs[0], node.type.fixed_shape).named(node.name, node.source)
        if node.op == "transpose" and _is_wide(node):
            return _transpose(node)
        return _elementwise(node) if OPS[node.op].elementwise and _is_wide(node) else node

    return graph.map(rewrite)


def _suits(node: Node) -> bool:
    return node.type.is_static and node.type.size > 0 and node.dtype in (F32, U8, I8)


def _is_wide(node: Node) -> bool:
    return len(long_axes(node.type.fixed_shape)) > MAX_AXES


def _shaped(x: Node, shape: Sequence[int]) -> Node:
    """It skips a wide reshape, which is then left with no reader."""
    return make("reshape", x.inputs[0] if x.op == "reshape" and _is_wide(x) else x, shape=tuple(shape))


def _part_of(node: Node, label: object, part: Node) -> Node:
    return part.named(f"{node.name}/{label}", node.source)


def _elementwise(node: Node) -> Node:
    if any(x.type.size not in (1, node.type.size) for x in node.inputs):
        return node
    operands = (_part_of(node, f"flat{n}", _shaped(x, [x.type.size])) for n, x in enumerate(node.inputs))
    flat = _part_of(node, "flat", make(node.op, *operands, **node.attrs))
    return make("reshape", flat, shape=node.shape).named(node.name, node.source)


def _transpose(node: Node) -> Node:
    """Axes that stay together move as one. While over four such runs remain, the first out of place is put in it."""
    (x,), sizes = node.inputs, node.inputs[0].type.fixed_shape
    held, wanted = long_axes(sizes), [axis for axis in node["perm"] if sizes[axis] != 1]
    while list(held) != wanted:
        runs = _runs(held, wanted)
        perm = sorted(range(len(runs)), key=lambda at: wanted.index(runs[at][0]))
        if len(runs) > MAX_AXES:
            place, due = next((place, due) for place, due in enumerate(perm) if place != due)
            runs = [list(chain(*runs[a:b])) for a, b in pairwise((0, place, due, due + 1, len(runs)))]
            perm = [0, 2, 1, 3]
        held = [axis for at in perm for axis in runs[at]]
        label = "".join(map(str, held))
        x = _part_of(node, f"runs{label}", _shaped(x, [math.prod(sizes[axis] for axis in run) for run in runs]))
        x = _part_of(node, f"order{label}", make("transpose", x, perm=perm))
    return _shaped(x, node.type.fixed_shape).named(node.name, node.source)


def _runs(held: Sequence[int], wanted: list[int]) -> list[list[int]]:
    runs: list[list[int]] = []
    for axis in held:
        if runs and wanted.index(axis) == wanted.index(runs[-1][-1]) + 1:
            runs[-1].append(axis)
        else:
            runs.append([axis])
    return runs


def _pool(node: Node) -> Node:
    """A window over the whole image is a reduction. Large windows that tile the image are pooled in steps."""
    (x,), window, pads = node.inputs, node["window"], node["pads"]
    if hw.pdp1_takes(*window) and max(node["strides"]) <= hw.MAX_STRIDE:
        return node
    sides = x.type.fixed_shape[2:]
    covers = all(size - before >= side for size, (before, _), side in zip(window, pads, sides, strict=True))
    if covers and node.shape[2:] == (1, 1):
        y = make("reduce", x, kind=node["kind"], axes=(2, 3))
        if node["kind"] == "mean" and node["count_pads"]:
            y = make("mul", _part_of(node, "mean", y), math.prod(sides) / math.prod(window))
        return y.named(node.name, node.source)
    step = tuple(max(n for n in range(1, hw.PDP1_ROWS + 1) if size % n == 0) for size in window)
    if window != node["strides"] or any(map(any, pads)) or step == (1, 1):
        return node
    first = _part_of(node, "by{}x{}".format(*window), make("pool", x, kind=node["kind"], window=step, strides=step))
    rest = tuple(size // n for size, n in zip(window, step, strict=True))
    return _pool(rebuild(node, [first], window=rest, strides=rest))
