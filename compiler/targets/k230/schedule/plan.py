"""From a region's nodes to works: a layer, with the views that it reads and the view that it writes.

Concat, slice and reshape cost nothing wherever strides can express them. For `concat(a, b)`, the makers of `a` and `b`
are given views of the whole to write into, so views are handed out backwards from the outputs. A copy is made only
where a tensor is wanted in two places.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from compiler.ir.graph import Node
from compiler.ir.ops import const
from compiler.ir.ops.convolution import NO_PADS
from compiler.ir.types import F32
from compiler.targets.k230 import hardware as hw
from compiler.targets.k230.emit.program import Rdata
from compiler.targets.k230.emit.views import View, in_one_row, new_view, round_up, whole
from compiler.targets.k230.ops.conv_stages import ConvTable
from compiler.targets.k230.partition.regions import Region
from compiler.targets.k230.schedule.conversions import with_early_conversions
from compiler.targets.k230.schedule.kernels import steps_of
from compiler.targets.k230.units.act1 import copier
from compiler.targets.k230.units.convolution import Conv
from compiler.targets.k230.units.layer import Layer

PADDED_BYTES = 256 << 10
"""A tensor gets aligned rows, rather than a copy that has them, if that adds little or leaves it under this size."""
SMALL_CONSTANT = 1024
"""Elements, which load in about the time that any load takes to start."""


@dataclass(frozen=True, eq=False)
class Work:
    layer: Layer
    name: str
    sources: tuple[View, ...]
    target: View
    is_copy: bool = False


def plan(region: Region, rdata: Rdata) -> list[Work]:
    """Buffers that it makes are resident; `residency` may move them out."""
    return _Planner(with_early_conversions(region), rdata).works()


class _Planner:
    def __init__(self, region: Region, rdata: Rdata) -> None:
        self.region, self.rdata = region, rdata
        self.results = [y.inputs[0] if y.op == "from_kpu" else y for y in region.outputs]
        self.users = Counter(x for node in region.nodes for x in node.inputs) + Counter(self.results)
        self.steps = steps_of(region, self.users)
        self.members = set(region.nodes)
        self.views: dict[Node, View] = {}
        self.copies: dict[Node, list[View]] = {}
        """Further places where a node's value is wanted."""
        self.aligned = {
            x for node, step in self.steps.items() if step.layer.row_bytes > 1 for x in (node, *step.operands)
        }

    def works(self) -> list[Work]:
        self._place_backwards()
        works: list[Work] = []
        for node in self.region.nodes:
            if node.op == "concat":
                works += (work for x in node.inputs if x not in self.members for work in self._copies_of(x))
            if node in self.steps:
                layer, name, operands = self.steps[node]
                target = self.views[node] = self.views.get(node) or self._fresh(node)
                views = [*map(self._view, operands), target]
                *sources, target = in_one_row(views) if _is_pointwise(layer) else views
                works.append(Work(layer, name, tuple(sources), target))
            elif node.op == "slice":
                self.views[node] = _sliced(self._view(node.inputs[0]), node)
            elif node.op == "reshape" and node not in self.views:
                works += self._reshape(node)
            works += self._copies_of(node)
        return works + [work for x in list(self.copies) for work in self._copies_of(x)]

    def _place_backwards(self) -> None:
        """Have each producer write straight into the output or the concatenation that wants its result."""
        inputs = list(self.region.inputs)
        for slot, (port, node) in enumerate(zip([*inputs, *self.region.outputs], inputs + self.results, strict=True)):
            outside = port.inputs[0] if port.op == "to_kpu" else port
            view = new_view("argument", node.dtype, node.type.fixed_shape, widened=outside.dtype == F32)
            view.buffer.slot = slot
            if slot < len(inputs):
                self.views[node] = view
            else:
                self._want(node, view)
        for node in reversed(self.region.nodes):
            if node.op == "concat":
                view = self.views[node] = self.views.get(node) or self._fresh(node)
                box, axis, start = list(whole(view.shape)), node["axis"], 0
                for part in node.inputs:
                    box[axis] = range(start, start + part.type.fixed_shape[axis])
                    start = box[axis].stop
                    self._want(part, view(box))

    def _want(self, node: Node, view: View) -> None:
        if not self._place(node, view):
            self.copies.setdefault(node, []).append(view)

    def _place(self, node: Node, view: View) -> bool:
        if node not in self.members or node in self.views or node.op == "slice":
            return False
        if view.buffer.in_ddr and self.users[node] > 1:
            return False
        if node.op == "reshape":
            inner = view.reshaped(node.inputs[0].type.fixed_shape)
            if not inner or not self._place(node.inputs[0], inner):
                return False
        self.views[node] = view
        return True

    def _fresh(self, node: Node) -> View:
        shape = node.type.fixed_shape
        parts = node.inputs if node.op == "concat" and node["axis"] < 3 else ()
        row = shape[3] * node.dtype.itemsize
        padded = node.type.nbytes // row * round_up(row, hw.LINE_BYTES)
        align = not self.aligned.isdisjoint((node, *parts)) and padded <= max(2 * node.type.nbytes, PADDED_BYTES)
        return new_view("resident", node.dtype, shape, hw.LINE_BYTES if align else 1)

    def _view(self, node: Node) -> View:
        if node.is_const and node not in self.views:
            view = new_view("argument", node.dtype, node.type.fixed_shape)
            buffer, offset = self.rdata.address_of(node.array.tobytes())
            self.views[node] = view._replace(buffer=buffer, offset=offset // view.itemsize)
        return self.views[node]

    def _reshape(self, node: Node) -> list[Work]:
        source, shape = self._view(node.inputs[0]), node.type.fixed_shape
        if view := source.reshaped(shape):
            self.views[node] = view
            return []
        self.views[node] = new_view("resident", node.dtype, shape)
        dense = self.views[node].reshaped(source.shape)
        assert dense
        return [Work(copier(node.dtype), node.name, (source,), dense, is_copy=True)]

    def _copies_of(self, node: Node) -> list[Work]:
        targets = self.copies.pop(node, ())
        if node.is_const and node.type.size > SMALL_CONSTANT and (node.array == node.array[..., :1, :1]).all():
            # Padding is spread from one value for each channel, rather than stored and loaded whole.
            corner, fill = const(node.array[..., :1, :1], node.dtype), copier(node.dtype, node.type.fixed_shape)
            return [Work(fill, node.name, (self._view(corner),), view) for view in targets]
        return [Work(copier(node.dtype), node.name, (self._view(node),), view, is_copy=True) for view in targets]


def _is_pointwise(layer: Layer) -> bool:
    conv = layer.conv if isinstance(layer, ConvTable) else layer
    return type(conv) is Conv and conv.extent == conv.strides == (1, 1) and conv.pads == NO_PADS


def _sliced(source: View, node: Node) -> View:
    corner = source([range(start, start + 1) for start in node["starts"]])
    strides = tuple(stride * step for stride, step in zip(source.strides, node["steps"], strict=True))
    return corner._replace(shape=node.type.fixed_shape, strides=strides)
