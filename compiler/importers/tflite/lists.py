"""TensorFlow's lists, which a Keras recurrent layer with an open batch fills step by step.

A list is its items, stacked on a new first axis. Until the first one is set, their shape and type may be unknown, and
the list is a constant of shape [length, 0].
"""

from __future__ import annotations

import numpy as np

from compiler.importers.building import filled
from compiler.importers.source import Unsupported
from compiler.importers.tflite.operation import (
    BUILDERS,
    MAX_LIST,
    Builder,
    Operation,
    part,
    with_new_axis,
    without_axes,
)
from compiler.ir.dims import lowest
from compiler.ir.graph import Node
from compiler.ir.ops import const, dims, make
from compiler.ir.ops.registry import require
from compiler.ir.types import F32, I32


def _is_blank(items: Node) -> bool:
    return items.shape[1:] == (0,)


def _reserve(op: Operation) -> Node:
    (length,) = op.fixed(1, "length")
    require(0 <= length <= MAX_LIST, f"its length is {length:,}")
    return const(np.empty((length, 0), F32))


def _stack(op: Operation, shape_at: int = 1) -> Node:
    """Items that were never set are zeros."""
    if not _is_blank(op[0]):
        return op[0]
    shape = op.known(shape_at, "item's shape")
    if -1 in shape:
        raise Unsupported("it reads a list with no item set, whose shape is therefore unknown")
    return filled((op[0].shape[0], *shape), 0, op.stated_dtype())


def _place(op: Operation) -> int:
    (index,), length = op.fixed(1, "index"), op[0].shape[0]
    if not 0 <= index < lowest(length):
        raise Unsupported(f"its index, {index}, is outside its list of {length}")
    return index


def _get_item(op: Operation) -> Node:
    return without_axes(part(_stack(op, shape_at=2), 0, _place(op), 1), [0])


def _set_item(op: Operation) -> Node:
    index, length, item = _place(op), op[0].shape[0], op[2]
    items = filled((length, *item.shape), 0, item.dtype) if _is_blank(op[0]) else op[0]
    pieces = part(items, 0, 0, index), with_new_axis(item, 0), part(items, 0, index + 1, length - index - 1)
    return make("concat", *(piece for piece in pieces if piece.shape[0] != 0), axis=0)


_OPS: dict[str, Builder] = {
    "FromTensor": lambda op: op[0],
    "GetItem": _get_item,
    "Length": lambda op: dims(op[0].shape[0], I32),
    "Reserve": _reserve,
    "SetItem": _set_item,
    "Stack": _stack,
}
# The converter writes them as TensorFlow's ops, or on request as custom ones.
BUILDERS.update({f"{prefix}TensorList{name}": op for name, op in _OPS.items() for prefix in ("Flex", "")})
