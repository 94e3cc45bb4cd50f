"""Concat: each part is written straight into its place in the whole, so all are brought to its format."""

from __future__ import annotations

import numpy as np

from compiler.ir.graph import Node
from compiler.ir.ops import make
from compiler.targets.k230.layout.builder import LayoutBuilder
from compiler.targets.k230.layout.slots import Placed
from compiler.targets.k230.ops.declaration import KpuOp, free
from compiler.targets.k230.precision.builder import LayerBuilder
from compiler.targets.k230.precision.formats import Format


def _layout(build: LayoutBuilder, node: Node) -> Placed:
    axis, parts = node["axis"], [x for x in node.inputs if x.type.size]
    axes = list(build.layout(max(parts, key=lambda x: (x in build.kpu, x.type.size))))
    if axis not in axes:
        spare = [slot for slot, held in enumerate(axes) if held is None]
        in_order = (s for s in spare if all((a < axis) == (t < s) for t, a in enumerate(axes) if a is not None))
        axes[next((slot for slot in in_order if slot), spare[-1])] = axis
    return Placed(make("concat", *(build.device(x, axes) for x in parts), axis=axes.index(axis)), tuple(axes))


def _lower(build: LayerBuilder, node: Node, out: Format) -> Node:
    parts, start = [], 0
    for x in node.inputs:
        count = x.type.fixed_shape[1]
        parts.append(build.stored(x, out.channels(np.s_[start : start + count]) if node["axis"] == 1 else out).node)
        start += count
    return build.named(make("concat", *parts, axis=node["axis"]))


DECLARED = {"concat": KpuOp(layout=_layout, cycles=free, lower=_lower, bytes_too=True)}
