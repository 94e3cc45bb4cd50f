"""What a builder is given, and the table of builders."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np

from compiler.importers.building import axis_of
from compiler.importers.onnx.algebra import MAX_STEPS, fixed
from compiler.importers.onnx.proto import GraphProto, NodeProto
from compiler.importers.onnx.shape_values import shape_value
from compiler.importers.source import Unsupported
from compiler.ir.dims import Dim
from compiler.ir.graph import Node
from compiler.ir.ops import InvalidNode
from compiler.ir.ops.registry import require


class Surroundings(Protocol):
    @property
    def depth(self) -> int:
        """How many subgraphs and functions the node is inside."""

    def run(self, graph: GraphProto, arguments: Sequence[Node]) -> list[Node]:
        """The outputs of a subgraph, which may read the tensors around it."""

    def define(
        self, proto: NodeProto, inputs: Sequence[Node | None], attrs: Mapping[str, Any]
    ) -> Sequence[Node | None]:
        """The outputs of a node, by the standard's function body."""

    def stored_type(self, name: str) -> int | None:
        """The ONNX element type of a constant, before it was widened."""

    def true_places(self, mask: Node) -> Node:
        """A stand-in for NonZero of a mask that is not constant."""


@dataclass(frozen=True)
class Call:
    """One ONNX node with its operands. Where an opset moved an attribute to an input, `attribute` names the old one."""

    proto: NodeProto
    inputs: Sequence[Node | None]
    attrs: Mapping[str, Any]
    opset: int
    scope: Surroundings

    def __getitem__(self, index: int) -> Node:
        operand = self.optional(index)
        if operand is None:
            raise InvalidNode(f"its input {index} is missing")
        return operand

    def optional(self, index: int) -> Node | None:
        return self.inputs[index] if index < len(self.inputs) else None

    @property
    def operands(self) -> list[Node]:
        return [self[index] for index in range(max(1, len(self.inputs)))]

    def wants(self, output: int) -> bool:
        return output < len(self.proto.output) and bool(self.proto.output[output])

    def get(self, attribute: str, default: Any = None) -> Any:
        value = self.attrs.get(attribute, default)
        if isinstance(default, int | float):
            require(isinstance(value, int | type(default)), f"its {attribute} is not of type {type(default).__name__}")
        return value

    def need(self, attribute: str) -> Any:
        require(attribute in self.attrs, f"it lacks the attribute {attribute}")
        return self.attrs[attribute]

    def choice(self, attribute: str, *known: str) -> str:
        """The first of `known` is the default."""
        value = self.get(attribute, known[0])
        if value not in known:
            raise Unsupported(f'its {attribute} is "{value}"; supported are {", ".join(known)}')
        return value

    def axis(self, default: int) -> int:
        return axis_of(self.get("axis", default), self[0].rank)

    def dims(self, index: int, what: str, attribute: str = "") -> list[Dim]:
        """Integers that may depend on open dimensions, but not on data. Empty if the operand is omitted."""
        if attribute in self.attrs:
            return np.ravel(self.attrs[attribute]).tolist()
        if (operand := self.optional(index)) is None:
            return []
        require(operand.type.size <= MAX_STEPS, f"its {what} has {operand.type.size:,} values")
        values = shape_value(operand)
        if values is None:
            raise _from_data(what)
        return values.ravel().tolist()

    def dim(self, index: int, what: str, attribute: str = "", default: int | None = None) -> Dim:
        values = self.dims(index, what, attribute)
        if not values and default is not None:
            return default
        require(len(values) == 1, f"its {what} is not one number")
        return values[0]

    def ints(self, index: int, what: str, attribute: str = "") -> list[int]:
        return [fixed(value, f"its {what}") for value in self.dims(index, what, attribute)]

    def array(self, index: int, what: str, attribute: str = "") -> np.ndarray:
        """A constant. Empty if the operand is omitted."""
        if attribute in self.attrs:
            return np.asarray(self.attrs[attribute], np.float32)
        operand = self.optional(index)
        if operand and not operand.is_const:
            raise _from_data(what)
        return operand.array if operand else np.zeros(0)


def _from_data(what: str) -> Unsupported:
    return Unsupported(f"its {what} would be known only at run time, but must follow from constants and input shapes")


def scalar(node: Node | None) -> Any:
    """The value of a constant with one element, or else None."""
    return node.array.item() if node and node.is_const and node.type.size == 1 else None


Builder = Callable[[Call], Node | Sequence[Node | None]]
BUILDERS: dict[str, Builder] = {}
"""By op name, which outside the default domain is `domain.Op`."""


AnyBuilder = TypeVar("AnyBuilder", bound=Builder)


def builds(*ops: str) -> Callable[[AnyBuilder], AnyBuilder]:
    def register(builder: AnyBuilder) -> AnyBuilder:
        BUILDERS.update(dict.fromkeys(ops, builder))
        return builder

    return register
