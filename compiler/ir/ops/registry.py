"""How an op is declared."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from compiler.errors import CompileError
from compiler.ir.types import TensorType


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


OPS: dict[str, Op] = {}


def define(
    name: str,
    infer: Callable[..., TensorType],
    meaning: Callable[..., Any],
    defaults: Mapping[str, Any] | None = None,
    **traits: bool,
) -> None:
    OPS[name] = Op(name, infer, meaning, defaults or {}, **traits)


def require(condition: object, clause: str) -> None:
    if not condition:
        raise InvalidNode(clause)


def same_type(x: TensorType, *_: TensorType, **__: Any) -> TensorType:
    return x
