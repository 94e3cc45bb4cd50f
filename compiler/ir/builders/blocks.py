"""`space_to_batch` and `batch_to_space`, spelled with pads, reshapes and a transpose."""

from __future__ import annotations

from compiler.ir.graph import Node
from compiler.ir.ops import make


def space_to_batch(node: Node) -> Node:
    x = make("pad", node.inputs[0], pads=((0, 0), (0, 0), *node["pads"]))
    (rows, columns), (h, w) = node["block"], node.shape[2:]
    blocks = make("reshape", x, shape=(*x.shape[:2], h, rows, w, columns))
    return make("reshape", make("transpose", blocks, perm=(3, 5, 0, 1, 2, 4)), shape=node.shape)


def batch_to_space(node: Node) -> Node:
    (x,), (rows, columns), (n, c) = node.inputs, node["block"], node.shape[:2]
    blocks = make("transpose", make("reshape", x, shape=(rows, columns, n, *x.shape[1:])), perm=(2, 3, 4, 0, 5, 1))
    image = make("reshape", blocks, shape=(n, c, x.shape[2] * rows, x.shape[3] * columns))
    starts = (0, 0, *(before for before, _ in node["crops"]))
    return make("slice", image, starts=starts, sizes=node.shape, steps=(1, 1, 1, 1))
