"""What the KPU can run. Each limit is a function that gives its reason."""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import pairwise

import numpy as np

from compiler.ir.graph import Node
from compiler.ir.ops.resize import sampling
from compiler.ir.types import F32, I8, U8
from compiler.targets.k230 import hardware as hw
from compiler.targets.k230.ops.conv_transpose import smallest_canvas
from compiler.targets.k230.ops.filters import MAX_BLOCK_BYTES
from compiler.targets.k230.ops.resize import resize_axis

CURVES = ("sigmoid", "tanh", "swish", "hard_swish", "gelu", "mish", "softplus", "elu", "erf", "exp", "sqrt")
"""Smooth, and defined on one unbroken range, so that 16 segments follow them well."""
MOVES = ("reshape", "transpose", "slice", "concat", "expand", "gather")
MAX_PIECES = 64
"""A gather or a mirrored pad becomes at most this many slices along an axis."""
MAX_MATMUL_DEPTH = 4096


def refusal(node: Node) -> str | None:
    """Why `node` cannot run on the KPU, if it cannot."""
    if node.op not in _LIMITS:
        return f"the KPU has no unit for {node.op}"
    data = [node, *(node.inputs[:1] if node.op == "gather" else node.inputs)]
    if not all(x.type.is_static for x in data):
        return "its shape is known only at run time"
    if not all(x.type.size for x in data):
        return "it is empty"
    if any(sum(size != 1 for size in x.shape) > 4 for x in data):
        return "the KPU's tensors have at most four axes longer than 1"
    integers = node.op in (*MOVES, "cast", "quantize", "dequantize")
    if odd := next((x.dtype for x in data if x.dtype not in ((F32, U8, I8) if integers else (F32,))), None):
        return f"the KPU has no {node.op} on {odd}"
    if any(x.is_const and x.type.size <= 1 << 16 and np.isnan(x.array).any() for x in data):
        return "a constant is NaN"
    return _LIMITS[node.op](node)


def _none(node: Node) -> None:
    return None


def _filter(node: Node) -> str | None:
    _, weights, bias = node.inputs
    if not (weights.is_const and bias.is_const):
        return "its weights or bias are not constants"
    return _row(-(-weights.type.fixed_shape[1] // hw.PU_INPUTS) * math.prod(weights.type.fixed_shape[2:]))


def _row(lines: int) -> str | None:
    return "one output's weights overflow the GLB" if lines * hw.PU_INPUTS > MAX_BLOCK_BYTES else None


def _conv(node: Node) -> str | None:
    for axis, stride in enumerate(node["strides"]):
        if stride > hw.MAX_STRIDE and node.shape[2 + axis] != 1 and node["dilations"][axis] > 1:
            return f"it is dilated, and its stride is above {hw.MAX_STRIDE}"
    return _filter(node)


def _conv_transpose(node: Node) -> str | None:
    kernel = node.inputs[1].type.fixed_shape[2:]
    extent = tuple((size - 1) * gap + 1 for size, gap in zip(kernel, node["dilations"], strict=True))
    if max(node["strides"]) > hw.MAX_STRIDE:
        return f"its stride is above {hw.MAX_STRIDE}"
    if smallest_canvas(extent, node["strides"], node["pads"]) > hw.PSUM_HALF_PIXELS:
        return "its kernel spreads over more than the PSUM buffer holds"
    return _filter(node)


def weight_side(node: Node) -> int | None:
    """Which operand of a matmul is one constant matrix."""
    return next((i for i in (1, 0) if node.inputs[i].is_const and set(node.inputs[i].shape[:-2]) <= {1}), None)


def _matmul(node: Node) -> str | None:
    depth = node.inputs[0].type.fixed_shape[-1]
    if weight_side(node) is not None:
        return _row(-(-depth // hw.PU_INPUTS))
    if sum(size != 1 for size in node.shape[:-2]) > 2:
        return "it has more than two batch axes"
    return f"it sums over more than {MAX_MATMUL_DEPTH} values" if depth > MAX_MATMUL_DEPTH else None


def is_global(pool: Node) -> bool:
    return pool["window"] == pool.inputs[0].shape[2:] and not np.any(pool["pads"])


def _pool(node: Node) -> str | None:
    if is_global(node):
        return None
    if not hw.pdp1_takes(*node["window"]) or max(node["strides"]) > hw.MAX_STRIDE:
        return "its window or stride is larger than PDP1 takes"
    covered = any(max(sides) >= size for sides, size in zip(node["pads"], node["window"], strict=True))
    return "a pad is as large as its window" if covered else None


def whole_upsampling(node: Node) -> tuple[int, int] | None:
    """The factors of a resize that only repeats pixels."""
    factors = []
    for before, after in zip(node.inputs[0].type.fixed_shape[2:], node.type.fixed_shape[2:], strict=True):
        index, share = sampling(before, after, node["mode"], node["coordinates"], node["rounding"])
        if after % before or share.any() or (index != np.arange(after) // (after // before)).any():
            return None
        factors.append(after // before)
    return (factors[0], factors[1]) if math.prod(factors) <= 4096 else None


def _resize(node: Node) -> str | None:
    if whole_upsampling(node):
        return None
    sizes = list(zip(node.inputs[0].type.fixed_shape[2:], node.type.fixed_shape[2:], strict=True))
    if max(map(max, sizes)) > hw.AI2D_MAX_SIDE:
        return f"AI2D takes images of up to {hw.AI2D_MAX_SIDE} pixels a side"
    exact = all(resize_axis(*pair, node["mode"], node["coordinates"], node["rounding"]) for pair in sizes)
    return None if exact else "AI2D would pick other pixels"


def _slice(node: Node) -> str | None:
    steps = [step for step, size in zip(node["steps"], node.shape, strict=True) if size != 1]
    return None if all(0 < step <= hw.MAX_STRIDE for step in steps) else "it steps backwards, or by more than 31"


def index_runs(indices: np.ndarray) -> list[range]:
    """Indices as runs of neighbours."""
    edges = [0, *(np.flatnonzero(np.diff(indices) != 1) + 1).tolist(), len(indices)]
    return [range(int(indices[start]), int(indices[start]) + stop - start) for start, stop in pairwise(edges)]


def _gather(node: Node) -> str | None:
    x, indices = node.inputs
    if not indices.is_const:
        return "its indices are known only at run time"
    length, flat = x.type.fixed_shape[node["axis"]], indices.array.ravel()
    if flat.min() < -length or flat.max() >= length:
        return "an index is out of range"
    return f"it takes more than {MAX_PIECES} separate pieces" if len(index_runs(flat % length)) > MAX_PIECES else None


def _pad(node: Node) -> str | None:
    if node["mode"] == "constant":
        return "it pads with NaN" if math.isnan(node["value"]) else None
    return f"it mirrors more than {MAX_PIECES} rows" if np.max(node["pads"]) > MAX_PIECES else None


def _divide(node: Node) -> str | None:
    divisor = node.inputs[1]
    return None if divisor.is_const and divisor.array.all() else "the KPU cannot divide by what may be near 0"


def _finite_constant(node: Node) -> str | None:
    return "a constant is infinite" if any(x.is_const and np.isinf(x.array).any() for x in node.inputs) else None


def _eight_bits(node: Node) -> str | None:
    return None if node["dtype"] in (U8, I8) else f"the KPU does not round to {node['dtype']} exactly"


_LIMITS: dict[str, Callable[[Node], str | None]] = {
    **dict.fromkeys((*CURVES, "neg", "abs", "clamp", "leaky_relu", "dequantize", "softmax", "layer_norm"), _none),
    **dict.fromkeys(("reshape", "transpose", "concat", "expand"), _none),
    **dict.fromkeys(("add", "sub", "mul", "min", "max", "prelu"), _finite_constant),
    "div": _divide,
    "conv": _conv,
    "conv_transpose": _conv_transpose,
    "matmul": _matmul,
    "pool": _pool,
    "reduce": lambda node: "PDP1 has no product" if node["kind"] == "prod" else None,
    "resize": _resize,
    "slice": _slice,
    "gather": _gather,
    "pad": _pad,
    "cast": lambda node: None if node.dtype == F32 else "the KPU rounds where a cast truncates",
    "quantize": _eight_bits,
    "fake_quant": _eight_bits,
}
