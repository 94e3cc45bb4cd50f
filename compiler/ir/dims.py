"""Dimensions that are known only at run time.

Every open dimension has a finite range, so an expression carries its value at every point of that range.
Two expressions are equal exactly when those values are, and one that never varies is a plain int.
"""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, TypeAlias

import numpy as np

from compiler.errors import CompileError

MAX_POINTS = 1 << 22


@dataclass(frozen=True, order=True)
class Variable:
    """An open dimension of an input: `low`, `low + step`, ... `high`."""

    name: str
    low: int
    high: int
    step: int = 1

    @property
    def lengths(self) -> range:
        return range(self.low, self.high + 1, self.step)


OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "//": np.floor_divide,
    "min": np.minimum,
    "max": np.maximum,
}


class Expr:
    """`operator` is a key of OPERATORS with two operands, or "variable" with none."""

    __slots__ = ("_key", "operands", "operator", "table", "variables")

    def __init__(
        self, operator: str, operands: tuple[Dim, ...], variables: tuple[Variable, ...], table: np.ndarray
    ) -> None:
        self.operator, self.operands, self.variables, self.table = operator, operands, variables, table
        self._key = variables, hashlib.blake2b(table.tobytes(), digest_size=16).digest()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        if self.operator == "variable":
            return self.variables[0].name
        left, right = self.operands
        return f"{self.operator}({left}, {right})" if self.operator.isalpha() else f"({left}{self.operator}{right})"

    def __add__(self, other: Dim) -> Dim:
        return combine("+", self, other)

    def __sub__(self, other: Dim) -> Dim:
        return combine("-", self, other)

    def __rsub__(self, other: Dim) -> Dim:
        return combine("-", other, self)

    def __mul__(self, other: Dim) -> Dim:
        return combine("*", self, other)

    def __floordiv__(self, other: Dim) -> Dim:
        return combine("//", self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return combine("//", other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - self // other * other

    def __rmod__(self, other: Dim) -> Dim:
        return other - other // self * self

    def __neg__(self) -> Dim:
        return 0 - self

    __radd__, __rmul__ = __add__, __mul__


Dim: TypeAlias = int | Expr
Sizes: TypeAlias = Mapping[str, int]
"""A value for each variable, by name."""


def symbol(variable: Variable) -> Dim:
    if len(variable.lengths) == 1:
        return variable.low
    _check_points([variable])
    return Expr("variable", (), (variable,), np.arange(variable.low, variable.high + 1, variable.step))


def combine(operator: str, left: Dim, right: Dim) -> Dim:
    """`left operator right`, in its simplest known form."""
    left, right = (d if isinstance(d, Expr) else int(d) for d in (left, right))
    variables = tuple(sorted({v for d in (left, right) if isinstance(d, Expr) for v in d.variables}))
    _check_points(variables)
    divisor = _spread(right, variables)
    if operator == "//" and not np.all(divisor):
        raise CompileError(f"A shape is divided by {right}, which can be 0. Raise the start of its range.")
    table = np.asarray(OPERATORS[operator](_spread(left, variables), divisor), np.int64)
    for axis in reversed(range(len(variables))):
        first = table.take([0], axis)
        if (table == first).all():
            table, variables = first.squeeze(axis), variables[:axis] + variables[axis + 1 :]
    if not variables:
        return int(table)
    result = Expr(operator, (left, right), variables, table)
    return next((d for d in (left, right) if d == result), None) or _linear_form(result) or result


def _check_points(variables: Iterable[Variable]) -> None:
    variables = list(variables)
    if math.prod(len(v.lengths) for v in variables) > MAX_POINTS:
        names = " and ".join(f'"{v.name}"' for v in variables)
        raise CompileError(f"{names} allow over {MAX_POINTS:,} sizes. Narrow the range, or give it a step.")


def _spread(dim: Dim, variables: tuple[Variable, ...]) -> Any:
    if isinstance(dim, Expr):
        return dim.table.reshape([len(v.lengths) if v in dim.variables else 1 for v in variables])
    return dim


def _linear_form(expr: Expr) -> Expr | None:
    """The same values as `(a * variable + b) // c`, if they lie on a line."""
    if len(expr.variables) != 1 or np.ptp(np.diff(expr.table)):
        return None
    (variable,) = expr.variables
    slope = Fraction(int(expr.table[1] - expr.table[0]), variable.step)
    offset = int(expr.table[0]) * slope.denominator - slope.numerator * variable.low
    form = Expr("variable", (), expr.variables, np.arange(variable.low, variable.high + 1, variable.step))
    for operator, number, neutral in (("*", slope.numerator, 1), ("+", offset, 0), ("//", slope.denominator, 1)):
        if number != neutral:
            if operator == "+" and number < 0:
                operator, number = "-", -number
            form = Expr(operator, (form, number), expr.variables, OPERATORS[operator](form.table, number))
    return form


def innermost_first(dim: Expr, known: Container[Expr]) -> Iterator[Expr]:
    """`dim` and its parts that are not yet known, operands first. The caller makes each known before it takes the next.

    Of several equal expressions, only the innermost is given.
    """
    pending = [dim]
    while pending:
        if pending[-1] in known:
            pending.pop()
        elif missing := [d for d in pending[-1].operands if isinstance(d, Expr) and d not in known]:
            pending += missing
        else:
            yield pending[-1]


def minimum(a: Dim, b: Dim) -> Dim:
    return min(a, b) if isinstance(a, int) and isinstance(b, int) else combine("min", a, b)


def maximum(a: Dim, b: Dim) -> Dim:
    return max(a, b) if isinstance(a, int) and isinstance(b, int) else combine("max", a, b)


def product(dims: Iterable[Dim]) -> Dim:
    return math.prod(dims)


def lowest(dim: Dim) -> int:
    return int(dim.table.min()) if isinstance(dim, Expr) else dim


def highest(dim: Dim) -> int:
    return int(dim.table.max()) if isinstance(dim, Expr) else dim


def resolve(value: Any, sizes: Sizes) -> Any:
    """`value` with every expression in it, also inside tuples, replaced by its number at `sizes`."""
    if isinstance(value, Expr):
        return int(value.table[tuple(v.lengths.index(sizes[v.name]) for v in value.variables)])
    return tuple(resolve(item, sizes) for item in value) if type(value) is tuple else value


def is_static(value: Any) -> bool:
    """Whether `value`, a dimension or nested tuples, holds no expression."""
    return all(map(is_static, value)) if type(value) is tuple else not isinstance(value, Expr)


def variables_in(value: Any) -> set[Variable]:
    """Of a dimension, or of nested tuples."""
    if type(value) is tuple:
        return set().union(*map(variables_in, value))
    return set(value.variables) if isinstance(value, Expr) else set()
