"""Open dimensions at run time: each expression is computed once, from the shapes of the inputs."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby

from compiler.errors import CompileError
from compiler.ir.dims import Dim, Expr, Variable, innermost_first, lowest
from compiler.ir.graph import Node
from compiler.ir.ops import dims, make
from compiler.ir.types import I64, TensorType
from compiler.targets.cpu.nodes import INDEX, kernel, pack

_KERNEL_OPS = {"+": "add", "-": "sub", "*": "mul", "//": "div", "min": "min", "max": "max"}


def measure(x: Node, axis: int) -> Node:
    shape = kernel("shape_of", TensorType(I64, (x.rank,)), x)
    return kernel("gather", INDEX, shape, [axis], immediates=(0,))


class Dimensions:
    def __init__(self, inputs: Sequence[Node]) -> None:
        self.homes: dict[Variable, tuple[Node, int]] = {}
        """The input and axis that each variable is read from."""
        self._values: dict[Expr, Node] = {}
        for x in inputs:
            for axis, dim in enumerate(x.shape):
                if isinstance(dim, Expr) and dim.operator == "variable" and dim not in self._values:
                    self.homes[dim.variables[0]] = x, axis
                    self._values[dim] = measure(x, axis)

    def tensor(self, node: Node) -> Node:
        """The value of a `dims` node."""
        parts: list[Node] = []
        for is_open, run in groupby(node["values"], lambda dim: isinstance(dim, Expr)):
            values = list(run)
            parts += map(self.value, values) if is_open else [dims(values)]
        joined = parts[0]
        if len(parts) > 1:
            joined = kernel("concat", TensorType(I64, (len(node["values"]),)), pack(parts), immediates=(0,))
        return make("cast", make("reshape", joined, shape=node.shape), dtype=node.dtype)

    def value(self, dim: Dim) -> Node:
        if not isinstance(dim, Expr):
            return dims([dim])
        for expr in innermost_first(dim, self._values):
            self._values[expr] = self._compute(expr)
        return self._values[dim]

    def _compute(self, expr: Expr) -> Node:
        if expr.operator == "variable":
            # A bucket's variable has the model's name, but a narrower range.
            for variable, home in self.homes.items():
                if variable.name == expr.variables[0].name:
                    return measure(*home)
            raise CompileError(f'The dimension "{expr}" is not the length of any input. Name it in input_shapes.')
        left, right = map(self.value, expr.operands)
        if expr.operator == "//" and (lift := -lowest(expr)) > 0:
            # The kernel rounds towards zero, which is downwards only for a quotient that is not negative.
            lifted = _binary("add", left, _binary("mul", right, dims([lift])))
            return _binary("sub", _binary("div", lifted, right), dims([lift]))
        return _binary(_KERNEL_OPS[expr.operator], left, right)


def _binary(op: str, left: Node, right: Node) -> Node:
    return kernel("binary", INDEX, left, right, immediates=(op,))
