"""How a rule is declared, and the pieces that patterns are made of."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from compiler.egraph import Each, Either, Op, Pattern, Some, Var
from compiler.ir.graph import Node
from compiler.ir.ops import make
from compiler.ir.ops.elementwise import UNARY
from compiler.ir.types import F32
from compiler.optimise.axes import arrange
from compiler.optimise.facts import Fact

Build = Callable[..., Node | None]

READABLE = 8192
"""A rule looks at the values of a constant only up to this size: scales and indices, never weights."""

QUANTISERS = ("quantize", "dequantize", "fake_quant")
ACTIVATIONS = (*(op for op in UNARY if op not in QUANTISERS), "cast")
FILTERS = ("conv", "conv_transpose")
HEAVY = (*FILTERS, "matmul")


@dataclass(frozen=True)
class Rule:
    name: str
    pattern: Op
    build: Build
    """From the matched node and the pattern's names, all as Nodes, to an equal Node; None declines.

    Operands are stand-ins that have a type, or constants. A result of another type than the matched node's,
    as when a constant broadcasts the other operand, is dropped.
    """
    retires: bool = False
    """The result stands for the matched node in all further matching."""
    rounds: bool = False
    """The result may differ in the last bits."""
    float_only: bool = False
    """It would take the weights of an already quantised model off their grid."""


class Family(list[Rule]):
    def rule(self, pattern: Op, name: str = "", **traits: bool) -> Callable[[Build], Build]:
        """Declares a rule, by default under its function's name."""

        def declare(build: Build) -> Build:
            self.append(Rule(name or build.__name__, pattern, build, **traits))
            return build

        return declare


def _is_readable(fact: Fact) -> bool:
    return fact.constant is not None and 0 < fact.type.size <= READABLE


def variable() -> Var:
    """A tensor that is not a constant."""
    return Var("x", lambda fact: fact.constant is None)


def constant(name: str = "") -> Var:
    return Var(name, lambda fact: fact.constant)


def factor(name: str = "k") -> Var:
    """A float constant that is small enough to read."""
    return Var(name, lambda fact: _is_readable(fact) and fact.type.dtype == F32)


def number(name: str) -> Var:
    """A float constant of one element."""
    return Var(name, lambda fact: fact.constant and fact.type.dtype == F32 and fact.type.size == 1)


def indices(name: str = "order") -> Var:
    return Var(name, _is_readable)


def sole(pattern: Pattern) -> Var:
    """`pattern`, where nothing else reads its result."""
    return Var(where=lambda fact: not fact.shared, holding=pattern)


def having(
    ops: str | Iterable[str], test: Callable[[Node], object], *operands: Pattern | Some | Each, name: str = ""
) -> Op:
    """A node whose attributes and type pass `test`."""
    return Op(ops, *operands, name=name, where=lambda node: test(node.data))


def maybe(op: str, operand: Pattern, name: str) -> Either:
    """`operand`, or `op` of it and a number."""
    return Either(operand, Op(op, operand, number(name)))


def filtering(name: str = "conv", ops: str | Iterable[str] = FILTERS, x: Pattern | None = None) -> Op:
    """A convolution whose weights and bias are constants."""
    return Op(ops, x or Var(), constant(), constant(), name=name)


X, K = variable(), factor()


def value(k: Node | None) -> float:
    """Of a `number`, or 1 if an optional part of a pattern left it unbound."""
    return 1.0 if k is None else float(k.array.item())


def is_finite(k: Node) -> bool:
    return bool(np.isfinite(k.array).all())


def along(k: Node, rank: int, axis: int) -> Node | None:
    """A finite constant as a vector, if when broadcast to `rank` it varies along no other axis than `axis`."""
    own = axis - (rank - k.rank)
    if k.rank > rank or any(size != 1 for i, size in enumerate(k.shape) if i != own) or not is_finite(k):
        return None
    return make("reshape", k, shape=(k.type.size,))


def redo(node: Node, *operands: Node, **changes: Any) -> Node:
    """`node` with its first operands, or some attributes, replaced."""
    inputs = (*operands, *node.inputs[len(operands) :])
    if node.op == "arrange":
        return arrange(inputs[0], node["axes"])
    return make(node.op, *inputs, **{**node.attrs, **changes})
