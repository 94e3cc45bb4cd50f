"""Assignment through a boolean mask: PyTorch's `y[mask] = f(x[mask])`.

It is exported as NonZero, GatherND, the ops of `f`, and ScatterND. Between them, the number of rows depends on the
data, which a kmodel's shapes cannot. But if `f` treats each row by itself, the result is `where(mask, f(x), y)`.

So NonZero gives a stand-in whose count of rows is a variable of its own, and `f` is built as for any open dimension.
ScatterND then checks that no op of `f` mixes the rows or reads their count, and builds `f` again for all the rows.
A stand-in that reaches anything else is refused by `importers/data_sizes.py`.
"""

from __future__ import annotations

from typing import Any

from compiler.importers.onnx.algebra import cast, gather, iota, reshape, where
from compiler.importers.source import DATA_SIZED, DEPENDS_ON_DATA, Unsupported
from compiler.ir.dims import Dim, Expr, Variable, highest, product, symbol, variables_in
from compiler.ir.graph import Node, post_order
from compiler.ir.ops import OPS, dims, make
from compiler.ir.types import BOOL, F32, I64, TensorType

MAX_COUNTS = 256
"""The variable takes so many values at most, spread over all that it may be. Every formula holds a table of them."""
_SAFE_BY_SHAPE = ("transpose", "expand", "concat", "pad", "reduce", "arg_reduce", "top_k", "matmul")
"""If these mixed the rows, their result would no longer have one axis of rows."""
_INTEGER_DIVISIONS = ("div", "mod", "floor_div", "floor_mod")


def stand_in(mask: Node, number: int) -> Node:
    """NonZero's result. `number` tells a model's masks apart."""
    most = max(highest(product(mask.shape)), 2)
    step = -(-most // MAX_COUNTS)
    count = symbol(Variable(f"rows of mask {number}", 1, most + (1 - most) % step, step))
    return Node(DATA_SIZED, (cast(mask, BOOL),), {}, TensorType(I64, (mask.rank, count)))


def is_masked(indices: Node) -> bool:
    """Whether they list the places where a mask is true."""
    return indices.op == "transpose" and indices.inputs[0].op == DATA_SIZED


def assigned(y: Node, indices: Node, updates: Node) -> Node:
    """ScatterND at such indices."""
    (mask,), count = indices.inputs[0].inputs, indices.shape[0]
    assert isinstance(count, Expr)
    _require(y.shape[: mask.rank] == mask.shape and updates.shape == (count, *y.shape[mask.rank :]))
    chosen = reshape(mask, (*mask.shape, *[1] * (y.rank - mask.rank)))
    return where(chosen, reshape(_for_all_rows(updates, mask, count), y.shape), y)


def _require(condition: object) -> None:
    if not condition:
        raise Unsupported(DEPENDS_ON_DATA)


def _for_all_rows(updates: Node, mask: Node, count: Expr) -> Node:
    total = product(mask.shape)
    flat = reshape(mask, (total,))
    # A row that is not chosen may lie outside the domain of `f`, and spoil its ranges. A chosen one takes its place.
    sources = where(flat, iota(total), make("arg_reduce", cast(flat, F32), kind="max", axis=0))
    new: dict[Node, Node] = {}
    for node in post_order([updates]):
        is_affected = any(x in new for x in node.inputs) or variables_in(count) <= variables_in(
            (node.shape, *node.attrs.values())
        )
        if not is_affected or node.op == DATA_SIZED or is_masked(node):
            _require(not any(x in new for x in node.inputs))
            continue
        if node.op == "gather_nd" and is_masked(node.inputs[1]) and node.shape[0] == count:
            x = node.inputs[0]
            _require(x not in new and not node["batch_dims"] and x.shape[: mask.rank] == mask.shape)
            made = gather(reshape(x, (total, *node.shape[1:])), sources, 0)
        else:
            _require(all(x in new or count not in x.shape for x in node.inputs) and _is_row_by_row(node, count))
            attrs = {key: _replaced(value, count, total) for key, value in node.attrs.items()}
            made = make(node.op, *_with_safe_indices(node, [new.get(x, x) for x in node.inputs]), **attrs)
        new[node] = made.named(node.name, node.source)
    _require(updates in new)
    return new[updates]


def _replaced(value: Any, count: Expr, total: Dim) -> Any:
    if type(value) is tuple:
        return tuple(_replaced(item, count, total) for item in value)
    if isinstance(value, Expr) and count.variables[0] in value.variables:
        _require(value == count)
        return total
    return value


def _is_row_by_row(node: Node, count: Expr) -> bool:
    if [size for size in node.shape if count.variables[0] in variables_in(size)] != [count] or not node.inputs:
        return False
    x, row = node.inputs[0], node.shape.index(count)
    own_row = x.shape.index(count) if count in x.shape else None
    match node.op:
        case "reshape":
            return own_row is not None and product(x.shape[:own_row]) == product(node.shape[:row])
        case "slice":
            return own_row == row and node["steps"][row] == 1 and count.variables[0] not in variables_in(node["starts"])
        case "softmax" | "log_softmax" | "cumsum":
            return node["axis"] != row
        case "layer_norm":
            return node["axis"] > row
        case "gather":
            return node["axis"] != own_row
        case "gather_elements":
            return own_row == row != node["axis"]
        case op if op in _INTEGER_DIVISIONS and node.dtype.kind != "f":
            return node.inputs[1].is_const
    return OPS[node.op].elementwise or node.op in _SAFE_BY_SHAPE


def _with_safe_indices(node: Node, operands: list[Node]) -> list[Node]:
    """If no row is chosen, an index may be anything, and no kernel checks its bounds."""
    if node.op not in ("gather", "gather_elements") or operands[1].is_const:
        return operands
    x, indices = operands
    least, most = (dims(bound, indices.dtype) for bound in (-x.shape[node["axis"]], x.shape[node["axis"]] - 1))
    return [x, make("min", make("max", indices, least), most)]
