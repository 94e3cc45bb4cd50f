"""Softmax, from a max, two tables, a sum and products, all in float16."""

from __future__ import annotations

import math

from compiler.compare.agreement import INFINITE
from compiler.ir.graph import Node
from compiler.ir.ops import OPS, make
from compiler.targets.k230.ops.arithmetic import subtract
from compiler.targets.k230.ops.declaration import KpuOp

SOFTMAX_FLOOR = -20.0
"""Logits further than this below the largest count for nothing in float16."""
MASK_FLOOR = -4096.0
"""A mask saturates, and at another level than its row's max does. So a row that is all mask would come out as zeros."""


def _is_filled_with_mask(x: Node) -> bool:
    """As by PyTorch's masked_fill, which may hide the whole row of a padding token."""
    while OPS[x.op].view or x.op in ("to_kpu", "transpose"):
        x = x.inputs[0]
    return x.op == "where" and any(part.is_const and part.array.min() <= -INFINITE for part in x.inputs[1:])


def _decompose(node: Node) -> Node:
    """A table of exp(x / 4), squared twice, keeps small terms right where a table of exp would not."""
    (x,), axes = node.inputs, (node["axis"],)
    if _is_filled_with_mask(x):
        x = make("clamp", x, low=MASK_FLOOR, high=math.inf)
    count = node.type.fixed_shape[node["axis"]]
    below = make("clamp", subtract(x, make("reduce", x, kind="max", axes=axes)), low=SOFTMAX_FLOOR, high=0.0)
    power = make("exp", make("mul", below, 0.25))
    for _ in range(2):
        power = make("mul", power, power)
    total = make("clamp", make("reduce", power, kind="sum", axes=axes), low=0.9, high=1.1 * count)
    share = make("div", 1, total)
    if count > 4:  # a step of Newton's method, as 16 segments are too few for a wide range
        share = make("mul", share, make("add", make("mul", make("mul", share, total), -1), 2))
    return make("mul", power, share)


DECLARED = {"softmax": KpuOp(decompose=_decompose)}
