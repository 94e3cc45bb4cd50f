"""How an op is declared."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from compiler.errors import CompileError
from compiler.ir.graph import Node
from compiler.ir.types import TensorType

Dialect = Literal["plain", "border", "fused", "integer", "outlined"]
"""A graph's form: as imported; with the accelerator's layers in float (fused); with them on integers; with calls of
them (outlined). The border's two ops serve both the fused and the integer form."""


class InvalidNode(CompileError):
    """Operands that an op cannot take. The message is a clause; an importer puts the node's name before it."""


@dataclass(frozen=True)
class Op:
    name: str
    infer: Callable[..., TensorType]
    """(operand types, attributes by keyword) to the result's type."""
    meaning: Callable[..., Any]
    """(operand arrays, attributes by keyword, with dimensions resolved) to the result."""
    defaults: Mapping[str, Any]
    elementwise: bool = False
    """Each result depends only on the operands' elements at its place, after broadcasting."""
    moves: bool = False
    """It only moves elements."""
    selects: bool = False
    """Each element of its result is one of its operands' own: it neither computes nor fills."""
    view: bool = False
    """Strides can often express it, and then nothing is copied."""
    product: bool = False
    """It sums products of two operands, which is what an accelerator's multipliers are for."""
    filter: bool = False
    """A product whose operands are an image, weights and a bias."""
    normalises: bool = False
    """It scales each row, which is `axis` and all axes after it, by that row's own statistics."""
    on_grid: bool = False
    """Its results are floats that lie on the grid of an already quantised model."""
    parts: Callable[[Node], Node] | None = None
    """The same node made of other ops. A stage that has no rule for this op uses that."""
    dialect: Dialect = "plain"


OPS: dict[str, Op] = {}


def define(
    name: str,
    infer: Callable[..., TensorType],
    meaning: Callable[..., Any],
    defaults: Mapping[str, Any] | None = None,
    **traits: Any,
) -> None:
    OPS[name] = Op(name, infer, meaning, defaults or {}, **traits)


def require(condition: object, clause: str) -> None:
    if not condition:
        raise InvalidNode(clause)


def same_type(x: TensorType, *_: TensorType, **__: Any) -> TensorType:
    return x
