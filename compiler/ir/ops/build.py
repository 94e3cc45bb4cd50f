"""Making nodes: types are checked, constants and shape arithmetic are folded, and no-ops are dropped."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from compiler.ir import dims as dimensions
from compiler.ir.constant import SMALL, Constant
from compiler.ir.dims import Dim, is_static
from compiler.ir.graph import Node
from compiler.ir.ops.evaluator import apply
from compiler.ir.ops.registry import OPS, InvalidNode
from compiler.ir.types import F32, I64, TensorType

MAX_TENSOR_BYTES = 1 << 30
MAX_FOLD_DEPTH = 32
"""A longer chain of lazy folds is computed at once, to keep clear of the recursion limit."""

Operand = Node | np.ndarray | float | int | bool


def const(value: Any, dtype: Any = None) -> Node:
    """A constant. Without a dtype, floats become float32 and Python ints int64."""
    array = np.asarray(value, dtype)
    if dtype is None and array.dtype.kind == "f":
        array = array.astype(F32, copy=False)
    return _const_node(Constant.of(array))


def _const_node(value: Constant) -> Node:
    return Node("const", (), {"value": value}, value.type)


def dims(values: Dim | Sequence[Dim] | np.ndarray, dtype: np.dtype = I64) -> Node:
    """An integer tensor of dimensions: a constant if they are all static."""
    array = np.array(values, object)
    flat = tuple(v if isinstance(v, dimensions.Expr) else int(v) for v in array.flat)
    if is_static(flat):
        return const(np.array(flat, dtype).reshape(array.shape))
    return Node("dims", (), {"values": flat, "shape": array.shape, "dtype": dtype}, TensorType(dtype, array.shape))


def symbolic_value(node: Node) -> np.ndarray | None:
    """The value of a `const` or `dims` node as an array of objects, or None if it depends on data."""
    if node.op == "dims":
        return np.array(node["values"], object).reshape(node["shape"])
    return node.array.astype(object) if node.is_const else None


def make(op: str, *operands: Operand, **attributes: Any) -> Node:
    """The node for `op`. A bare number takes the dtype of the last node operand. Raises InvalidNode."""
    dtype = next((x.dtype for x in reversed(operands) if isinstance(x, Node)), None)
    inputs = tuple(
        x if isinstance(x, Node) else const(x, None if isinstance(x, np.ndarray) else dtype) for x in operands
    )
    attrs = {key: _frozen(value) for key, value in sorted({**OPS[op].defaults, **attributes}.items())}
    result = OPS[op].infer(*(x.type for x in inputs), **attrs)
    if result.nbytes > MAX_TENSOR_BYTES:
        raise InvalidNode(f"its result, {result}, is over the limit of {MAX_TENSOR_BYTES >> 20} MiB for one tensor")
    node = Node(op, inputs, attrs, result)
    if not inputs or op == "call":
        return const(np.arange(attrs["size"])) if op == "iota" and result.is_static else node
    if _changes_nothing(node):
        return inputs[0]
    if all(x.op in ("const", "dims") for x in inputs) and is_static(tuple(attrs.values())):
        return _fold(node) if all(x.is_const for x in inputs) else _fold_dims(node)
    return node


def rebuild(node: Node, inputs: Sequence[Node], **changes: Any) -> Node:
    """`node` on other operands or with other attributes, under the same names."""
    if not changes and all(new is old for new, old in zip(inputs, node.inputs, strict=True)):
        return node
    return make(node.op, *inputs, **{**node.attrs, **changes}).named(node.name, node.source)


def _frozen(value: Any) -> Any:
    if isinstance(value, list | range) or type(value) is tuple:
        return tuple(map(_frozen, value))
    return value.item() if isinstance(value, np.generic) else value


def _changes_nothing(node: Node) -> bool:
    if node.type != node.inputs[0].type:
        return False
    match node.op:
        case "reshape" | "pad" | "expand" | "cast" | "reduce" | "resize":
            return True
        case "concat":
            return len(node.inputs) == 1
        case "transpose":
            return node["perm"] == tuple(range(node.rank))
        case "slice":
            return all(step == 1 or size == 1 for step, size in zip(node["steps"], node.shape, strict=True))
    return False


def _fold(node: Node) -> Node:
    def compute() -> np.ndarray:
        try:
            return apply(node, [x.array for x in node.inputs])
        except IndexError as error:
            raise InvalidNode(f"a constant index is out of range ({error})") from None

    operands = tuple(x["value"] for x in node.inputs)
    depth = 1 + max((c.key[0] for c in operands if isinstance(c.key, tuple) and len(c.key) == 4), default=0)
    if node.type.size <= SMALL or depth > MAX_FOLD_DEPTH:
        folded = const(compute(), node.dtype)
    else:
        folded = _const_node(Constant(node.type, (depth, node.op, tuple(node.attrs.items()), operands), compute))
    # Weights keep their name through a change of layout or scale, because quant schemes speak of them by it.
    largest = max(node.inputs, key=lambda x: x.type.size)
    return replace(folded, name=largest.name) if largest.type.size == node.type.size else folded


def _truncating_divide(a: Dim, b: Dim) -> Dim | None:
    return a // b if dimensions.lowest(a) >= 0 and dimensions.lowest(b) > 0 else None


def _decided(test: Callable[[int], bool]) -> Callable[[Dim, Dim], bool | None]:
    """A comparison that has an answer only if that is the same at every size."""

    def compare(a: Dim, b: Dim) -> bool | None:
        gap = a - b
        answers = {test(int(v)) for v in np.unique(np.sign(gap.table if isinstance(gap, dimensions.Expr) else gap))}
        return answers.pop() if len(answers) == 1 else None

    return compare


_DIM_ARITHMETIC: Mapping[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "floor_div": operator.floordiv,
    "floor_mod": operator.mod,
    "div": _truncating_divide,
    "mod": lambda a, b: None if _truncating_divide(a, b) is None else a % b,
    "min": dimensions.minimum,
    "max": dimensions.maximum,
    "abs": lambda a: dimensions.maximum(a, -a),
    "cast": lambda a: a,
    "where": lambda condition, a, b: a if condition else b,
    "equal": _decided(lambda sign: sign == 0),
    "less": _decided(lambda sign: sign < 0),
    "less_equal": _decided(lambda sign: sign <= 0),
}
_DIM_REDUCERS = {"sum": "add", "prod": "mul", "min": "min", "max": "max"}


def _fold_dims(node: Node) -> Node:
    """Arithmetic on shapes becomes expressions. What cannot be folded is left for run time."""
    if node.dtype.kind not in ("i" if node.op == "cast" else "ib") or max(x.type.size for x in node.inputs) > SMALL:
        return node
    values: list[Any] = [symbolic_value(x) for x in node.inputs]
    if node.op in _DIM_ARITHMETIC:
        result = np.frompyfunc(_DIM_ARITHMETIC[node.op], len(values), 1)(*values)
    elif node.op == "reduce" and node["kind"] in _DIM_REDUCERS and node.type.size == 1:
        result = np.full(node.type.fixed_shape, reduce(_DIM_ARITHMETIC[_DIM_REDUCERS[node["kind"]]], values[0].flat))
    elif node.op == "gather" and node.inputs[1].is_const:
        try:
            result = np.take(values[0], node.inputs[1].array, node["axis"])
        except IndexError as error:
            raise InvalidNode(f"a constant index is out of range ({error})") from None
    elif OPS[node.op].moves and node.type.size <= SMALL:
        result = OPS[node.op].meaning(*values, **node.attrs)
    else:
        return node
    return node if any(v is None for v in np.array(result, object).flat) else dims(result, node.dtype)
