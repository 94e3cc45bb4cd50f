"""For each op, how the gradient of its result gives those of its operands. Rounding passes a gradient straight on."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from compiler.compare import INFINITE
from compiler.ir.dims import Sizes, resolve
from compiler.ir.graph import Node
from compiler.ir.ops import OPS
from compiler.ir.ops.convolution import NO_PADS, correlate, scatter, taps, windows
from compiler.ir.ops.evaluator import apply
from compiler.ir.ops.resize import sampling
from compiler.ir.types import F32
from compiler.quant.pointwise import Hinge

Values = Sequence[np.ndarray]
Pullback = Callable[[Node, np.ndarray, Values, np.ndarray, Sizes], Sequence[np.ndarray | None]]
"""(node, gradient of its result, operands, result, open sizes) to the gradients of its first operands."""
NUDGE = 2.0**-8
"""The relative step of a finite difference: far above float32's rounding, and below any bend that matters."""


def pullback_of(node: Node) -> Pullback | None:
    op = OPS[node.op]
    if node.op in _PULLBACKS:
        return _PULLBACKS[node.op]
    if op.elementwise and node.dtype == F32:
        return _by_differences
    return _by_positions if op.moves or node.op.startswith("gather") else None


def through_hinge(node: Node, gradient: np.ndarray, xs: Values, y: np.ndarray) -> np.ndarray:
    """The gradient of a layer's sums. Its pullback starts from that."""
    hinge = node["hinge"]
    columns = hinge.left, hinge.right, hinge.knee, hinge.right_bias, hinge.low, hinge.high
    left, right, knee, bias, low, high = (column.astype(F32)[:, None, None] for column in columns)
    if (left * right <= 0).any() and not hinge.is_straight:  # the result does not tell which side it came from
        sums = apply(replace(node, attrs={**node.attrs, "hinge": Hinge()}), xs)
        gradient = gradient * np.where(sums < knee, left, right)
    elif not hinge.is_straight:
        gradient = gradient * np.where((y - right * knee - bias) * right < 0, left, right)
    elif (right != 1).any():
        gradient = gradient * right
    return gradient * ((y > low) & (y < high)) if hinge.is_clamped else gradient


def _by_differences(node: Node, gradient: np.ndarray, xs: Values, y: np.ndarray, sizes: Sizes) -> list:
    if node.op == "kpu_table" and node["curve"].grid:
        node = replace(node, attrs={"curve": replace(node["curve"], grid=None)})
        y = apply(node, xs)

    def share(index: int) -> np.ndarray:
        step = np.abs(xs[index])
        step += np.float32(1e-20) + NUDGE * step.mean(where=step < INFINITE)
        step *= NUDGE
        slope = apply(node, [x + step if at == index else x for at, x in enumerate(xs)], sizes) - y
        slope /= step
        return gradient * (slope if np.isfinite(slope.sum()) else np.nan_to_num(slope, posinf=0, neginf=0))

    return [share(at) if x.dtype == F32 and not x.is_const else None for at, x in enumerate(node.inputs)]


def _by_positions(node: Node, gradient: np.ndarray, xs: Values, y: np.ndarray, sizes: Sizes) -> list:
    """For an op that moves or picks elements: it does the same to their positions, and 0 stands for padding."""
    positions = np.arange(1, xs[0].size + 1).reshape(xs[0].shape)
    attrs = {key: 0 if key == "value" else value for key, value in node.attrs.items()}
    moved = apply(
        replace(node, attrs=attrs, type=replace(node.type, dtype=positions.dtype)), [positions, *xs[1:]], sizes
    )
    return [np.bincount(moved.ravel(), gradient.ravel(), xs[0].size + 1)[1:].astype(F32).reshape(xs[0].shape)]


def _reshaped(node: Node, gradient: np.ndarray, xs: Values, y: np.ndarray, sizes: Sizes) -> list:
    return [gradient.reshape(xs[0].shape)]


def _sum_or_product(node: Node, gradient: np.ndarray, xs: Values, y: np.ndarray, sizes: Sizes) -> list:
    if len(xs) == 2 and node.attrs.get("combine", node.op) == "mul":
        return [None if x.is_const else gradient * other for x, other in zip(node.inputs, xs[::-1], strict=True)]
    return [gradient] * len(xs)


def _filter(node: Node, gradient: np.ndarray, xs: Values, y: np.ndarray, sizes: Sizes) -> list:
    """A convolution and a transposed one are each other's pullback, with inputs and outputs swapped."""
    (x, w, _), groups, strides, dilations = xs, node["groups"], node["strides"], node["dilations"]
    pads, extents = resolve(node["pads"], sizes), np.multiply(np.subtract(w.shape[2:], 1), dilations) + 1
    swapped = w.reshape(groups, -1, *w.shape[1:]).swapaxes(1, 2).reshape(x.shape[1], -1, *w.shape[2:])
    if node.op.endswith("transpose"):
        gradient = gradient[..., *(slice(max(-a, 0), min(b, 0) or None) for a, b in pads)]
        return [correlate(gradient, swapped, strides, np.maximum(pads, 0), dilations, groups)]
    rests = [(size + sum(p) - e) % s for size, p, e, s in zip(x.shape[2:], pads, extents, strides, strict=True)]
    if strides == (1, 1) and (np.max(pads, 1) < extents).all():  # the quicker way
        return [correlate(gradient, swapped[..., ::-1, ::-1], strides, extents[:, None] - 1 - pads, dilations, groups)]
    crops = [(before, after - rest) for (before, after), rest in zip(pads, rests, strict=True)]
    return [scatter(gradient, swapped, strides, crops, dilations, groups)]


def _pool(node: Node, gradient: np.ndarray, xs: Values, y: np.ndarray, sizes: Sizes) -> list:
    window, strides, pads = (resolve(node[key], sizes) for key in ("window", "strides", "pads"))
    padded = np.pad(xs[0], ((0, 0), (0, 0), *pads), constant_values=np.nan)
    shares, unclaimed = np.zeros_like(padded), gradient / (math.prod(window) if node["kind"] == "mean" else 1)
    for (row, column), seen in zip(np.ndindex(window), taps(windows(padded, window, strides, NO_PADS)), strict=True):
        share = unclaimed
        if node["kind"] != "mean":
            unclaimed = unclaimed - (share := unclaimed * (seen == y))
        shares[:, :, row :: strides[0], column :: strides[1]][:, :, : y.shape[2], : y.shape[3]] += share
    return [shares[:, :, pads[0][0] :, pads[1][0] :][:, :, : xs[0].shape[2], : xs[0].shape[3]]]


def _resize(node: Node, gradient: np.ndarray, xs: Values, y: np.ndarray, sizes: Sizes) -> list:
    def matrix(axis: int) -> np.ndarray:
        before = xs[0].shape[axis]
        index, share = sampling(before, y.shape[axis], node["mode"], node["coordinates"], node["rounding"])
        return np.maximum(1 - np.abs((index + share)[:, None] - np.arange(before)), 0).astype(F32)

    return [matrix(2).T @ gradient @ matrix(3)]


def _reduce(node: Node, gradient: np.ndarray, xs: Values, y: np.ndarray, sizes: Sizes) -> list:
    slopes = {"sum": lambda: 1, "mean": lambda: y.size / xs[0].size, "prod": lambda: np.nan_to_num(y / xs[0])}
    return [np.broadcast_to(gradient * slopes.get(node["kind"], lambda: xs[0] == y)(), xs[0].shape)]


def _matmul(node: Node, gradient: np.ndarray, xs: Values, y: np.ndarray, sizes: Sizes) -> list:
    (a, b), (left, right) = node.inputs, xs
    return [None if a.is_const else gradient @ right.mT, None if b.is_const else left.mT @ gradient]


_PULLBACKS: dict[str, Pullback] = {
    **dict.fromkeys(("to_kpu", "from_kpu", "kpu_operand", "reshape", "as_shape", "fake_quant"), _reshaped),
    **dict.fromkeys(("kpu_map", "add", "mul"), _sum_or_product),
    **dict.fromkeys(("conv", "conv_transpose", "kpu_conv", "kpu_conv_transpose"), _filter),
    **dict.fromkeys(("matmul", "kpu_matmul"), _matmul),
    "kpu_table": _by_differences,
    "pool": _pool,
    "resize": _resize,
    "reduce": _reduce,
    "quantize": lambda node, g, *_: [g / np.float32(node["scale"])],
    "dequantize": lambda node, g, *_: [g * np.float32(node["scale"])],
    "transpose": lambda node, g, *_: [g.transpose(np.argsort(node["perm"]))],
    "concat": lambda node, g, xs, *_: np.split(g, np.cumsum([x.shape[node["axis"]] for x in xs[:-1]]), node["axis"]),
    "softmax": lambda node, g, xs, y, _: [y * (g - (g * y).sum(node["axis"], keepdims=True))],
    "log_softmax": lambda node, g, xs, y, _: [g - np.exp(y) * g.sum(node["axis"], keepdims=True)],
}
