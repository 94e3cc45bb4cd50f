"""Turns operators into nodes. A quantised model is computed in float, with each activation rounded to its grid."""

from __future__ import annotations

import math
from collections.abc import Sequence

from compiler.importers.source import Unsupported
from compiler.importers.tflite.constants import decode
from compiler.importers.tflite.model import Operator, Subgraph, Tensor
from compiler.importers.tflite.operation import BUILDERS, Operation
from compiler.importers.tflite.refusals import refusal
from compiler.importers.tflite.schema import DTYPES, OPAQUE_TYPES
from compiler.importers.tflite.spectra import COMPLEX, MOVERS, move_parts
from compiler.ir.graph import Node
from compiler.ir.ops import InvalidNode, const, make
from compiler.ir.ops.registry import require
from compiler.ir.types import F32

MAX_NESTING = 16
MAX_INLINED = 50_000
"""Operators that loops, branches, composites and recurrent layers may unroll to."""
FREE_ELEMENTS = 1 << 25
ELEMENTS_PER_BYTE = 16
"""Sparse tensors, shared buffers and folding let constants outgrow the file, but only this far."""


class Lowering:
    def __init__(self, subgraphs: Sequence[Subgraph], file_size: int) -> None:
        self.warnings: list[str] = []
        self.subgraphs = list(subgraphs)
        self._constants: dict[Tensor, Node] = {}
        self._elements_left = FREE_ELEMENTS + ELEMENTS_PER_BYTE * file_size
        self._inlined = self._depth = 0

    def constant(self, tensor: Tensor) -> Node | None:
        if tensor not in self._constants:
            require(min(tensor.shape, default=0) >= 0, "its shape is negative")
            count = math.prod(tensor.shape)
            if count and not (len(tensor.data) or tensor.is_variable or tensor.sparsity or tensor.oddity):
                return None
            if tensor.is_variable:  # a recurrent layer's state, whose builder starts it at zero
                return const(0.0)
            self.reserve(tensor.shape)
            self._constants[tensor] = const(decode(tensor)).named(tensor.name)
        return self._constants[tensor]

    def reserve(self, shape: Sequence[int]) -> None:
        """Called before a constant is allocated."""
        count = math.prod(max(size, 1) for size in shape)
        require(count <= self._elements_left, f"a constant of shape {list(shape)} is far larger than the file can hold")
        self._elements_left -= count

    def build(self, operator: Operator, operands: Sequence[Node | None]) -> list[Node]:
        op = Operation(operator, operands, self)
        moves_complex = operator.name in MOVERS and operator.outputs[0].type == COMPLEX
        built = move_parts(op) if moves_complex else BUILDERS[operator.name](op)
        results = [built] if isinstance(built, Node) else list(built)
        for place, tensor in zip(operator.carried, operator.outputs[len(results) :], strict=False):
            results.append(make("reshape", op.next_states[place], shape=tensor.shape))
        require(len(results) == len(operator.outputs), f"it has {len(operator.outputs)} outputs, not {len(results)}")
        for y in results:
            if y.is_const and y not in operands:
                self.reserve(y.type.fixed_shape)
        if op.settled:
            return results
        return [self.settle(y, tensor, operator) for y, tensor in zip(results, operator.outputs, strict=True)]

    def settle(self, y: Node, tensor: Tensor, operator: Operator) -> Node:
        """`y` as the value of `tensor`."""
        if tensor.type in OPAQUE_TYPES:
            return y
        stated = DTYPES.get(tensor.type, F32)
        if y.is_const and y.dtype == F32 and len(tensor.scales) and not tensor.grid:
            return y  # per-channel weights on their way through DENSIFY
        if grid := tensor.grid:
            y = make("fake_quant", y, **grid) if y.dtype == F32 else enter(tensor, y)
        elif y.dtype != (F32 if stated.kind == "f" else stated):
            raise InvalidNode(f'it computes {y.dtype}, but "{tensor.name}" is {stated}')
        elif stated.name == "float16" and not y.is_const:
            self.warnings.append("The model computes in float16. The kmodel does not round as it would.")
        return y.named(tensor.name, operator.outputs[0].name)

    def unroll(self, operators: int) -> None:
        self._inlined += operators
        if self._inlined > MAX_INLINED:
            raise Unsupported(f"with it the model unrolls to over {MAX_INLINED:,} operators")

    def check_drawn_once(self) -> None:
        if self._depth:
            raise Unsupported("it draws random numbers inside a loop or branch. Make them an input")

    def add(self, subgraph: Subgraph) -> int:
        """The index to call it by."""
        self.subgraphs.append(subgraph)
        return len(self.subgraphs) - 1

    def call(self, index: int, arguments: Sequence[Node]) -> list[Node]:
        """The results of a subgraph, inlined."""
        require(0 < index < len(self.subgraphs), f"it calls subgraph {index}, which is not there")
        subgraph = self.subgraphs[index]
        self.unroll(len(subgraph.operators) + len(subgraph.inputs) + len(subgraph.outputs) + 1)
        if self._depth >= MAX_NESTING:
            raise Unsupported(f"it nests over {MAX_NESTING} deep")
        values = dict(zip(subgraph.inputs, arguments, strict=True))

        def value(tensor: Tensor) -> Node:
            found = values.get(tensor) or self.constant(tensor)
            if found is None:
                raise InvalidNode(f'its body reads "{tensor.name}", which nothing has made')
            return found

        self._depth += 1
        try:
            for operator in subgraph.operators:
                if reason := refusal(operator):
                    raise Unsupported(f"its body holds {operator.name}: {reason}")
                operands = [value(x) if x else None for x in operator.inputs]
                values.update(zip(operator.outputs, self.build(operator, operands), strict=True))
        finally:
            self._depth -= 1
        return [value(y) for y in subgraph.outputs]


def enter(tensor: Tensor, stored: Node) -> Node:
    """From a tensor's stored form to its value."""
    if grid := tensor.grid:
        return make("dequantize", stored, scale=grid["scale"], zero=grid["zero"])
    if tensor.type not in DTYPES or len(tensor.scales) > 1:
        raise Unsupported(f"it has type {tensor.type}{' by channel' * (len(tensor.scales) > 1)}, which no kmodel takes")
    return make("cast", stored, dtype=F32) if stored.dtype.kind == "f" else stored


def leave(tensor: Tensor, value: Node) -> Node:
    """From a tensor's value to its stored form."""
    if tensor.type == COMPLEX:
        raise Unsupported("it is complex, which no kmodel returns")
    if tensor.type in OPAQUE_TYPES:
        raise Unsupported("it is a list or a variable's handle, which no kmodel returns")
    if grid := tensor.grid:
        return make("quantize", value, **grid)
    return make("cast", value, dtype=DTYPES[tensor.type]) if tensor.type == "FLOAT16" else value
