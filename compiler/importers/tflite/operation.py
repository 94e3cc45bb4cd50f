"""What a builder sees of one operator, and the table of builders."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from compiler.importers.building import filled
from compiler.importers.source import Unsupported
from compiler.importers.tflite.constants import dequantise
from compiler.importers.tflite.model import Operator, Tensor
from compiler.importers.tflite.schema import DTYPES
from compiler.ir.dims import Dim, highest, is_static, lowest
from compiler.ir.graph import Node
from compiler.ir.ops import const, make, symbolic_value
from compiler.ir.ops.registry import require
from compiler.ir.types import F32

Builder = Callable[["Operation"], Node | Sequence[Node]]
BUILDERS: dict[str, Builder] = {}

CLAMPS: Mapping[int, tuple[float, float]] = {
    0: (-math.inf, math.inf),
    1: (0.0, math.inf),
    2: (-1.0, 1.0),
    3: (0.0, 6.0),
}
"""By ActivationFunctionType: none, RELU, RELU_N1_TO_1, RELU6."""
TANH = 4
MAX_LIST = 1 << 16
MAX_COUNT = 1 << 22


def builds(*names: str) -> Callable[[Builder], Builder]:
    def register(builder: Builder) -> Builder:
        BUILDERS.update(dict.fromkeys(names, builder))
        return builder

    return register


class Surroundings(Protocol):
    """What a builder may ask of the model around its operator."""

    warnings: list[str]

    def call(self, index: int, arguments: Sequence[Node]) -> list[Node]:
        """The results of a subgraph, inlined."""

    def check_drawn_once(self) -> None:
        """Refuses a random op inside a loop or branch, for which one input could not stand."""

    def unroll(self, operators: int) -> None:
        """Counts operators that a loop is about to add, and refuses too many."""

    def reserve(self, shape: Sequence[int]) -> None:
        """Counts a constant that is about to be made, and refuses one that is too large."""

    def settle(self, y: Node, tensor: Tensor, operator: Operator) -> Node:
        """`y` as the value of `tensor`: rounded to its grid, and named."""


@dataclass
class Operation:
    """`op[i]` is an operand, in float if it is quantised."""

    operator: Operator
    operands: Sequence[Node | None]
    lowering: Surroundings
    settled: bool = False
    """Whether the builder has already rounded and named its result."""
    next_states: dict[int, Node] = field(default_factory=dict)
    """What a recurrent layer leaves in each operand that is its state, by that operand's place."""

    def __getitem__(self, index: int) -> Node:
        operand = self.optional(index)
        require(operand, f"it lacks operand {index}")
        assert operand
        return operand

    @property
    def name(self) -> str:
        return self.operator.name

    @property
    def options(self) -> Mapping[str, Any]:
        return self.operator.options

    @property
    def every(self) -> list[Node]:
        return [self[index] for index in range(len(self.operands))]

    @property
    def clamp(self) -> tuple[float, float]:
        if self.options["activation"] not in CLAMPS:
            raise Unsupported(f"its fused activation, number {self.options['activation']}, has no agreed meaning")
        return CLAMPS[self.options["activation"]]

    def stated_dtype(self, result: int = 0) -> np.dtype:
        """The type that the file states for a result, with every float as float32."""
        dtype = DTYPES.get(self.operator.outputs[result].type, F32)
        return F32 if dtype.kind == "f" else dtype

    def optional(self, index: int) -> Node | None:
        return self.operands[index] if index < len(self.operands) else None

    def real(self, index: int = 0) -> Node:
        require(self[index].dtype == F32, f"operand {index} is {self[index].dtype} with no scale, where floats belong")
        return self[index]

    def weights(self, index: int) -> Node:
        data, weights = self.operator.inputs[0], self.operator.inputs[index]
        if data and weights and data.type == "FLOAT32" and weights.type == "UINT8":
            raise Unsupported("it has float data and uint8 weights, whose sign old converters left in doubt")
        return self.real(index)

    def bias(self, index: int, size: Dim) -> Node:
        """Zeros if there is none. An integer bias with no scale has that of the products that it is added to."""
        bias = self.optional(index)
        if bias is None:
            return filled((size,), 0.0, F32)
        tensor = self.operator.inputs[index]
        if bias.dtype == F32 or not tensor or not bias.is_const:
            return self.real(index)
        if len(tensor.scales):
            return const(dequantise(bias.array, tensor)).named(bias.name)
        data, weights = (t.scales for t in self.operator.inputs[:index] if t and len(t.scales))
        return const(bias.array * data * weights).named(bias.name)

    def known(self, index: int, what: str) -> list[Any]:
        """An operand that must be settled by the inputs' shapes, as a flat list of dimensions."""
        require(self[index].type.size <= MAX_LIST, f"its {what} has {self[index].type.size:,} values")
        require(self[index].dtype.kind in "iub", f"its {what} is not made of integers")
        value = symbolic_value(self[index])
        if value is None:
            raise Unsupported(f"its {what} depends on the data")
        return list(value.flat)

    def fixed(self, index: int, what: str) -> list[int]:
        values = self.known(index, what)
        if not is_static(tuple(values)):
            raise Unsupported(f"its {what} depends on an open dimension")
        return values

    def pairs(self, index: int, what: str) -> list[tuple[Dim, Dim]]:
        values = self.known(index, what)
        return list(zip(values[::2], values[1::2], strict=True))

    def activate(self, y: Node) -> Node:
        return clamped(y, *self.clamp)

    def settle(self, y: Node) -> Node:
        """Rounds and names the result ahead of a last change of layout, which the optimiser may well cancel."""
        self.settled = True
        return self.lowering.settle(y, self.operator.outputs[0], self.operator)


def counting(size: Dim, dtype: np.dtype) -> Node:
    """0, 1, 2... The table is made at once, so its size is limited."""
    require(lowest(size) >= 0 and highest(size) <= MAX_COUNT, f"it counts to {size}; the limit is {MAX_COUNT:,}")
    return make("cast", make("iota", size=size), dtype=dtype)


def clamped(x: Node, low: float, high: float) -> Node:
    if x.dtype == F32:
        return x if (low, high) == CLAMPS[0] else make("clamp", x, low=low, high=high)
    for op, bound in ("max", low), ("min", high):
        x = make(op, x, int(bound)) if math.isfinite(bound) else x
    return x


def part(x: Node, axis: int, start: Dim, size: Dim, step: int = 1) -> Node:
    """A slice along one axis."""
    bounds = [(start, size, step) if a == axis else (0, length, 1) for a, length in enumerate(x.shape)]
    starts, sizes, steps = zip(*bounds, strict=True)
    return make("slice", x, starts=starts, sizes=sizes, steps=steps)


def flipped(x: Node, axis: int) -> Node:
    return part(x, axis, x.shape[axis] - 1, x.shape[axis], -1)


def without_axes(x: Node, axes: Sequence[int]) -> Node:
    return make("reshape", x, shape=[size for axis, size in enumerate(x.shape) if axis not in axes])


def with_new_axis(x: Node, axis: int) -> Node:
    return make("reshape", x, shape=(*x.shape[:axis], 1, *x.shape[axis:]))


def swapped(x: Node, a: int, b: int) -> Node:
    perm = list(range(x.rank))
    perm[a], perm[b] = perm[b], perm[a]
    return make("transpose", x, perm=perm)
