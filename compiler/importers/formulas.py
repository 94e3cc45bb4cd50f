"""Dimensions that a file names by a formula of others, such as `past_sequence_length + sequence_length`."""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Container, Mapping

from compiler.errors import CompileError
from compiler.ir.dims import Dim, combine, highest, lowest

MAX_LENGTH, MAX_SIZE = 200, 1 << 30
_OPERATORS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.FloorDiv: "//"}
_NAME = re.compile(r"\b[^\W\d]\w*\b(?!\()")


def is_formula(text: str, names: Container[str]) -> bool:
    """Whether it can be worked out from `names`. Any other text, such as `batch-size`, is just a name."""
    used = _NAME.findall(text)
    if not used or text.isidentifier() or len(text) > MAX_LENGTH or not all(name in names for name in used):
        return False
    try:
        _value(_parsed(text), None)
    except (SyntaxError, ValueError, KeyError):
        return False
    return True


def value_of(formula: str, sizes: Mapping[str, Dim]) -> Dim:
    """Raises CompileError."""
    size = _value(_parsed(formula), sizes)
    if lowest(size) < 0 or not 0 < highest(size) <= MAX_SIZE:
        raise CompileError(
            f'The dimension "{formula}" would run from {lowest(size)} to {highest(size)}. Change the ranges in it.'
        )
    return size


def _parsed(text: str) -> ast.expr:
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(text.strip(), mode="eval").body


def _value(node: ast.expr, sizes: Mapping[str, Dim] | None) -> Dim:
    """Without `sizes`, it only checks the form."""
    match node:
        case ast.Constant(int(number)) if number <= MAX_SIZE:
            return number
        case ast.Name(name):
            return 1 if sizes is None else sizes[name]
        case ast.BinOp(left, sign, right):
            operator = _OPERATORS[type(sign)]
        case ast.Call(ast.Name("floor"), [ast.BinOp(left, ast.Div(), right)], []):
            operator = "//"
        case ast.Call(ast.Name("min" | "Min" | "max" | "Max" as name), [left, right], []):
            operator = name.lower()
        case _:
            raise ValueError
    operands = _value(left, sizes), _value(right, sizes)
    if max(max(highest(size), -lowest(size)) for size in operands) > MAX_SIZE:
        raise CompileError(f'The dimension "{ast.unparse(node)}" is too large. Narrow the ranges in it.')
    return 1 if sizes is None else combine(operator, *operands)
