"""The `pad` op on a padded tensor: the new border belongs just after the real elements, wherever those end."""

from __future__ import annotations

import math
from functools import reduce

import numpy as np

from compiler.buckets.bucket import Bucket, Padded, fitted, largest
from compiler.ir.builders.selection import along, padding_sources, window
from compiler.ir.dims import Dim, Expr, highest, is_static, lowest
from compiler.ir.graph import Node
from compiler.ir.ops import make
from compiler.ir.types import F32

MAX_SHIFTS = 3
"""A leading pad with up to this many possible widths is made for each, and the right one is kept by a mask."""
MAX_BLOCKS = 8
"""A mirrored border that spans more blocks than this goes through the CPU."""


def pad(bucket: Bucket, node: Node) -> Padded | Node | None:
    (x,), pads = node.inputs, node["pads"]
    changed = [axis for axis in range(x.rank) if pads[axis] != (0, 0)]
    moving = [axis for axis in changed if not is_static((x.shape[axis], pads[axis]))]
    if not moving:
        zeros = bucket.zeros(x) if node["mode"] != "constant" or not node["value"] else frozenset()
        return Padded(make("pad", bucket.padded(x), **node.attrs), zeros)
    axis = moving[0]
    if len(changed) > 1:
        first = make("pad", x, **{**node.attrs, "pads": _only(axis, pads[axis], x.rank)})
        return make("pad", first, **{**node.attrs, "pads": (*pads[:axis], (0, 0), *pads[axis + 1 :])})
    if node["mode"] == "constant":
        return _constant(bucket, node, axis)
    if mirrored := _mirrored(bucket, node, axis):
        return Padded(mirrored)
    before, after = pads[axis]
    sources = padding_sources(x.shape[axis], before, after, node["mode"], highest(node.shape[axis]))
    return Padded(make("gather", bucket.padded(x), sources, axis=axis))


def _only(axis: int, sides: tuple[Dim, Dim], rank: int) -> list[tuple[Dim, Dim]]:
    return [sides if a == axis else (0, 0) for a in range(rank)]


def _total(terms: list[Node]) -> Node:
    return reduce(lambda a, b: make("add", a, b), terms)


def _constant(bucket: Bucket, node: Node, axis: int) -> Padded | None:
    (x,), (before, after), fill = node.inputs, node["pads"][axis], node["value"]
    first, shifts = lowest(before), highest(before) - lowest(before) + 1
    if shifts > 1 and (shifts > MAX_SHIFTS or x.dtype != F32 or node in bucket.nonfinite):
        return None
    value = bucket.padded(x) if after == 0 else bucket.filled(x, [axis], fill)
    size = highest(node.shape[axis])

    def shifted(width: int) -> Node:
        sides = width, max(size - width - highest(x.shape[axis]), 0)
        return fitted(make("pad", value, pads=_only(axis, sides, x.rank), value=fill), axis, size)

    if shifts == 1:
        return Padded(shifted(first), frozenset() if fill else bucket.zeros(x))
    chosen = bucket.marker(node, before - first, shifts, "shift")
    return Padded(_total([make("mul", shifted(first + n), window(chosen, 0, n, 1)) for n in range(shifts)]))


def _mirrored(bucket: Bucket, node: Node, axis: int) -> Node | None:
    """Reflect, symmetric or edge padding from ops that the KPU has, so that no feature map visits the CPU.

    Every possible length is a whole number of blocks. A product with a one-hot mask and a sum pick out the last real
    blocks; they are mirrored; a product with another one-hot mask puts them after the end, where `x` has been zeroed.
    """
    (x,), (before, after), mode = node.inputs, node["pads"][axis], node["mode"]
    length, shape = x.shape[axis], largest(x.shape)
    if not (isinstance(length, Expr) and isinstance(before, int) and isinstance(after, int)):
        return None
    skip = int(mode == "reflect")
    reach, head = (1, 1) if mode == "edge" else (after + skip, before + skip)
    block = int(np.gcd.reduce(length.table, axis=None))
    if (
        x.dtype != F32
        or x in bucket.nonfinite
        or max(reach, head) > lowest(length)
        or max(reach, after) > MAX_BLOCKS * block
    ):
        return None
    if not after:
        return make("pad", bucket.padded(x), **node.attrs)
    outer, inner, blocks = math.prod(shape[:axis]), math.prod(shape[axis + 1 :]), shape[axis] // block
    value = bucket.zeroed(x, [axis])
    marks = bucket.marker(x, length // block + MAX_BLOCKS, blocks + 3 * MAX_BLOCKS, "end")

    def one_hot(offset: int, count: int) -> Node:
        """Marks the block that lies `offset` after the first of the padding."""
        key, part = ("block", length // block, offset, count), f"block_{offset}"
        start = MAX_BLOCKS - offset
        return bucket.shared(key, node, part, lambda: along(window(marks, 0, start, count), 2, 4))

    grid = make("reshape", value, shape=(1, outer, blocks, block * inner))
    picked = []
    for back in range(-(-reach // block), 0, -1):
        width = min(reach - (back - 1) * block, block) * inner
        chosen = make("mul", window(grid, 3, block * inner - width, width), one_hot(-back, blocks))
        picked.append(make("reduce", chosen, kind="sum", axes=(2,)))
    tail = make("reshape", make("concat", *picked, axis=3), shape=(*shape[:axis], reach, *shape[axis + 1 :]))
    border = _reflection(tail, axis, 0, after, mode)
    spans = -(-after // block)
    border = make("reshape", fitted(border, axis, spans * block), shape=(1, outer, 1, spans * block * inner))
    placed = [
        make("mul", window(border, 3, n * block * inner, block * inner), one_hot(n, blocks + spans))
        for n in range(spans)
    ]
    extension = make("reshape", _total(placed), shape=(*shape[:axis], (blocks + spans) * block, *shape[axis + 1 :]))
    body = make("add", fitted(value, axis, shape[axis] + after), fitted(extension, axis, shape[axis] + after))
    return make("concat", _reflection(value, axis, skip, before, mode), body, axis=axis) if before else body


def _reflection(x: Node, axis: int, start: int, count: int, mode: str) -> Node:
    """`count` elements from `start` on, last first; or for edge padding, the one at `start` repeated."""
    if mode == "edge":
        return make("expand", window(x, axis, start, 1), shape=(*x.shape[:axis], count, *x.shape[axis + 1 :]))
    return make("gather", x, np.arange(start, start + count)[::-1], axis=axis)  # the KPU cannot slice backwards
