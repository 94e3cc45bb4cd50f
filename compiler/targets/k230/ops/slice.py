"""Slice: a view with an offset and strides, unless it skips columns."""

from __future__ import annotations

from compiler.ir.graph import Node
from compiler.ir.ops import make
from compiler.ir.ops.layout import with_axis
from compiler.targets.k230 import hardware as hw
from compiler.targets.k230.layout.builder import LayoutBuilder
from compiler.targets.k230.layout.slots import Placed, is_wide, slot_shape
from compiler.targets.k230.ops.declaration import KpuOp, free
from compiler.targets.k230.ops.reshape import lower_view, part_of, shaped

MAX_PIECES = 64
"""Slices along one axis. Each may need a copy of its own, so code would grow without bound."""


def sliced(x: Node, axis: int, span: range) -> Node:
    starts = with_axis((0,) * x.rank, axis, span.start)
    return make("slice", x, starts=starts, sizes=with_axis(x.shape, axis, len(span)), steps=(1,) * x.rank)


def _narrow(node: Node) -> Node:
    """Neighbouring axes that it takes whole become one. Few positions at an awkward step are taken one by one."""
    (x,), cuts = node.inputs, list(zip(node["starts"], node.type.fixed_shape, node["steps"], strict=True))
    if is_wide(x):
        axes: list[tuple[int, int, int, int]] = []
        for length, (start, size, step) in zip(x.type.fixed_shape, cuts, strict=True):
            if axes and (start, size) == (0, length) and axes[-1][3] == 1:
                before = axes.pop()
                axes.append((before[0] * length, before[1] * length, before[2] * length, 1))
            else:
                axes.append((length, start, size, step))
        shape, starts, sizes, steps = zip(*axes, strict=True)
        part = make("slice", part_of(node, "runs", shaped(x, shape)), starts=starts, sizes=sizes, steps=steps)
        return shaped(part_of(node, "cut", part), node.type.fixed_shape).named(node.name, node.source)
    awkward = [axis for axis, (_, size, step) in enumerate(cuts) if size > 1 and not 0 < step <= hw.MAX_STRIDE]
    if len(awkward) != 1 or (cut := cuts[axis := awkward[0]])[1] > MAX_PIECES:
        return node
    sizes, steps = with_axis(node.shape, axis, 1), with_axis(node["steps"], axis, 1)
    firsts = [with_axis(node["starts"], axis, cut[0] + at * cut[2]) for at in range(cut[1])]
    parts = (part_of(node, at, make("slice", x, starts=own, sizes=sizes, steps=steps)) for at, own in enumerate(firsts))
    return make("concat", *parts, axis=axis).named(node.name, node.source)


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


DECLARED = {
    "slice": KpuOp(narrow=_narrow, limits=_limits, layout=_layout, cycles=free, lower=lower_view, bytes_too=True)
}
