"""Slice: a view with an offset and strides, unless it skips columns."""

from __future__ import annotations

from compiler.ir.graph import Node
from compiler.ir.ops import make
from compiler.ir.ops.layout import with_axis
from compiler.targets.k230 import hardware as hw
from compiler.targets.k230.layout.builder import LayoutBuilder
from compiler.targets.k230.layout.slots import Placed, slot_shape
from compiler.targets.k230.ops.declaration import KpuOp, free
from compiler.targets.k230.ops.reshape import lower_view


def sliced(x: Node, axis: int, span: range) -> Node:
    starts = with_axis((0,) * x.rank, axis, span.start)
    return make("slice", x, starts=starts, sizes=with_axis(x.shape, axis, len(span)), steps=(1,) * x.rank)


def _limits(node: Node) -> str | None:
    steps = [step for step, size in zip(node["steps"], node.shape, strict=True) if size != 1]
    return (
        None
        if all(0 < step <= hw.MAX_STRIDE for step in steps)
        else f"it steps backwards, or by more than {hw.MAX_STRIDE}"
    )


def _layout(build: LayoutBuilder, node: Node) -> Placed:
    axes = build.layout(node.inputs[0])
    x = build.device(node.inputs[0], axes)
    starts, sizes = [0 if a is None else node["starts"][a] for a in axes], slot_shape(axes, node.type.fixed_shape)
    steps = [1 if size == 1 else step for size, step in zip(sizes, slot_shape(axes, node["steps"]), strict=True)]
    if steps[3] == 1:
        return Placed(make("slice", x, starts=starts, sizes=sizes, steps=steps), axes)
    # Columns are contiguous in every view, so a pool of one pixel skips them.
    span = (*sizes[:3], (sizes[3] - 1) * steps[3] + 1)
    x = build.step("span", "slice", x, starts=starts, sizes=span, steps=(*steps[:3], 1))
    return Placed(make("pool", x, kind="max", window=(1, 1), strides=(1, steps[3])), axes)


DECLARED = {"slice": KpuOp(limits=_limits, layout=_layout, cycles=free, lower=lower_view, bytes_too=True)}
