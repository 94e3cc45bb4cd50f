"""The tensors of one bucket, what their padding holds, and the masks that reset it.

A tensor is held padded: each open axis has its largest length, and the real elements come first.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from compiler.ir.builders.selection import along, distances, window
from compiler.ir.dims import Dim, Expr, highest, lowest
from compiler.ir.graph import Node, post_order
from compiler.ir.ops import const, make
from compiler.ir.ops.intervals import UNBOUNDED, Range, interval
from compiler.ir.ops.layout import Shape
from compiler.ir.types import F32

FAR = 1e30
"""Stands for infinity in a mask. It is finite, so that a product with 0 is 0."""
LONG_MASK = 2048
"""A shorter mask is read from a table of twice its length. From here on, filling it in is faster and far smaller."""


@dataclass(frozen=True)
class Padded:
    value: Node
    zeros: frozenset[int] = frozenset()
    """The axes whose padding is known to be 0. Elsewhere it holds anything finite, unless it is in `nonfinite`."""


def open_axes(node: Node) -> frozenset[int]:
    return frozenset(axis for axis, dim in enumerate(node.shape) if isinstance(dim, Expr))


def largest(shape: Shape) -> tuple[int, ...]:
    return tuple(map(highest, shape))


def cropped(x: Node, shape: Shape) -> Node:
    return make("slice", x, starts=(0,) * x.rank, sizes=shape, steps=(1,) * x.rank)


def fitted(x: Node, axis: int, length: int) -> Node:
    """A static `x`, cut or extended with zeros along one axis."""
    missing = length - highest(x.shape[axis])
    if missing <= 0:
        return window(x, axis, 0, length)
    return make("pad", x, pads=[(0, missing * (a == axis)) for a in range(x.rank)])


def fitted_to(value: Node, node: Node) -> Node:
    """A static `value`, cut or extended to the padded shape of `node`."""
    for axis, length in enumerate(largest(node.shape)):
        value = value if value.shape[axis] == length else fitted(value, axis, length)
    return value


class Bucket:
    """Methods take a node of the open graph, and give its counterpart in the bucket's."""

    def __init__(self, convert: Callable[[Bucket, Node], None]) -> None:
        self._convert = convert
        self.exact_forms: dict[Node, Node] = {}
        self.padded_forms: dict[Node, Padded] = {}
        self.nonfinite: set[Node] = set()
        """Tensors that may hold an infinity or a NaN, which no product with a mask removes."""
        self.histories: dict[Node, tuple[Node, ...]] = {}
        """For an `lstm` over an open length: its output and its cell state after every step."""
        self._shared: dict[Hashable, Node] = {}
        self._labelled: set[Node] = set()
        self._bounds: dict[Node, Range] = {}

    def __contains__(self, node: object) -> bool:
        return node in self.exact_forms or node in self.padded_forms

    def convert(self, x: Node) -> Node:
        """The padded form of an open node that a rule has made."""
        self._convert(self, x)
        return self.padded(x)

    def label(self, result: Node, name: str, source: str) -> Node:
        """Names `result`, and after it the new nodes that lead to it. No name depends on the bucket."""
        counts: Counter[str] = Counter()
        new: dict[Node, Node] = {}
        for node in post_order([result], self._labelled):
            inputs = tuple(new.get(x, x) for x in node.inputs)
            counts[node.op] += not node.name
            own = node.name or (name if node is result else f"{name}/{node.op}_{counts[node.op]}")
            kept = node.name and (not inputs or (node.source and inputs == node.inputs))
            new[node] = node if kept else replace(node, inputs=inputs, name=own, source=node.source or source)
        self._labelled.update(new.values())
        return new.get(result, result)

    def shared(self, key: Hashable, user: Node, part: str, build: Callable[[], Node]) -> Node:
        """A node that is made once, and named after its first user."""
        if key not in self._shared:
            self._shared[key] = self.label(build(), f"{user.name}/{part}", user.source)
        return self._shared[key]

    def exact(self, x: Node) -> Node:
        """`x` in its true shape."""
        if x not in self.exact_forms:
            self.exact_forms[x] = self.label(cropped(self.padded(x), x.shape), f"{x.name}/cropped", x.source)
        return self.exact_forms[x]

    def padded(self, x: Node) -> Node:
        if x not in self.padded_forms:
            self.padded_forms[x] = self._with_zeros(x)
        return self.padded_forms[x].value

    def zeros(self, x: Node) -> frozenset[int]:
        self.padded(x)
        return self.padded_forms[x].zeros

    def _with_zeros(self, x: Node) -> Padded:
        value = make("pad", self.exact(x), pads=[(0, highest(dim) - dim) for dim in x.shape])
        return Padded(self.label(value, f"{x.name}/padded", x.source), open_axes(x))

    def bounds(self, x: Node) -> Range:
        """Of every element of `x`, its padding included."""
        value = self.padded(x)
        for node in post_order([value], self._bounds):
            if node.is_const:  # a large one may be weights that nothing has computed yet
                small = 0 < node.type.size <= 1 << 12
                self._bounds[node] = (float(node.array.min()), float(node.array.max())) if small else UNBOUNDED
            else:
                self._bounds[node] = interval(node, [self._bounds[operand] for operand in node.inputs])
        return self._bounds[value]

    def mask(self, x: Node, axis: int, inside: float = 1.0, outside: float = 0.0) -> Node:
        """Broadcasts against `x`. The CPU makes it at about the speed of a copy."""
        length, size = x.shape[axis], highest(x.shape[axis])
        part = f"mask_{axis}_{inside:g}_{outside:g}"

        def build() -> Node:
            if size >= LONG_MASK:
                spare = int(lowest(length) == 0)  # the runtime's kernels fail on an empty tensor
                real = make("expand", const([inside], F32), shape=(spare + length,))
                whole = make("pad", real, pads=[(0, size - length)], value=outside)
                return along(window(whole, 0, spare, size), axis, x.rank)
            table = const(np.repeat([outside, inside], size), F32)  # a negative index counts from the end
            return along(make("gather", table, distances(size, length), axis=0), axis, x.rank)

        return self.shared(("mask", length, axis, x.rank, inside, outside), x, part, build)

    def marker(self, user: Node, position: Dim, count: int, part: str) -> Node:
        """`count` floats: 1 at `position`, and 0 elsewhere."""

        def build() -> Node:
            if count >= LONG_MASK:
                return make("pad", const([1], F32), pads=[(position, count - 1 - position)])
            return make("gather", const(np.arange(2 * count) == 0, F32), distances(count, position), axis=0)

        return self.shared(("marker", position, count), user, part, build)

    def zeroed(self, x: Node, axes: Iterable[int]) -> Node:
        """`x` with 0 in the padding of `axes`. Later readers get this form too, and so may need no mask."""
        missing = sorted(open_axes(x).intersection(axes) - self.zeros(x))
        if missing and (x.dtype != F32 or x in self.nonfinite):
            self.padded_forms[x] = self._with_zeros(x)
        elif missing:
            value = self.padded(x)
            for axis in missing:
                masked = make("mul", value, self.mask(x, axis))
                if grid := _grid(value):  # an already quantised model has no other source of ranges
                    masked = make("fake_quant", masked, **grid)
                value = self.label(masked, f"{x.name}/masked_{axis}", x.source)
            self.padded_forms[x] = Padded(value, self.zeros(x).union(missing))
        return self.padded(x)

    def filled(self, x: Node, axes: Iterable[int], fill: float) -> Node:
        """`x` with `fill` in the padding of `axes`."""
        axes = sorted(open_axes(x).intersection(axes))
        if not fill or not axes:
            return self.zeroed(x, axes)
        if x.dtype != F32 or x in self.nonfinite or not math.isfinite(fill):
            pads = [(0, highest(dim) - dim) for dim in x.shape]
            value = make("pad", self.exact(x), pads=pads, value=fill)
            return self.label(value, f"{x.name}/padded_{fill:g}", x.source)
        value = self.padded(x) if abs(fill) == FAR else self.zeroed(x, axes)
        for axis in axes:
            if axis != axes[0] and abs(fill) != FAR:  # or the corner would get the fill twice
                value = make("mul", value, self.mask(x, axis))
            value = make("add", value, self.mask(x, axis, 0.0, fill))
        return self.shared(("filled", x, tuple(axes), fill), x, f"filled_{fill:g}", lambda: value)

    def for_extreme(self, x: Node, axes: Iterable[int], kind: str) -> tuple[Node, bool]:
        """`x` with padding that never wins a `kind` of max or min; and whether that had to be FAR instead of 0."""
        low, high = self.bounds(x)
        if low >= 0 if kind == "max" else high <= 0:
            return self.zeroed(x, axes), False
        return self.filled(x, axes, -FAR if kind == "max" else FAR), True

    def tamed(self, value: Node, like: Node, axes: Iterable[int]) -> Padded:
        """`value`, the padded form of `like`, without the FAR values in the padding of `axes`."""
        axes = open_axes(like).intersection(axes)
        for axis in sorted(axes):
            value = make("mul", value, self.mask(like, axis))
        return Padded(value, axes)


def _grid(value: Node) -> dict[str, object]:
    if value.op == "dequantize":
        return {**value.attrs, "dtype": value.inputs[0].dtype}
    return dict(value.attrs) if value.op == "fake_quant" else {}


Rule = Callable[[Bucket, Node], Padded | Node | None]
