"""Interval arithmetic: bounds on what an op can give, from bounds on its operands. Sound, and not always tight."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import product

import numpy as np

from compiler.ir.dims import highest, lowest
from compiler.ir.graph import Node
from compiler.ir.ops.convolution import NO_PADS
from compiler.ir.ops.elementwise import UNARY
from compiler.ir.ops.registry import OPS

Range = tuple[float, float]
UNBOUNDED: Range = (-math.inf, math.inf)
HUGE = 1e150
"""Stands for infinity where that would give NaN, as in 0 * inf."""

TURNING_POINTS = {
    "abs": 0.0,
    "cosh": 0.0,
    "leaky_relu": 0.0,
    "elu": 0.0,
    "swish": -1.2784645,
    "hard_swish": -1.5,
    "gelu": -0.7517915,
    "mish": -1.1924312,
}
"""Every other unary function but sine and cosine is monotonic on its domain."""
DOMAINS: dict[str, Range] = {
    "acos": (-1, 1),
    "asin": (-1, 1),
    "acosh": (1, math.inf),
    **dict.fromkeys(("log", "sqrt", "rsqrt"), (0.0, math.inf)),
}


def interval(node: Node, operands: Sequence[Range]) -> Range:
    """Bounds on every element of `node`, given those of its operands. An unknown side is infinite."""
    if node.dtype.kind == "b":
        return 0.0, 1.0
    rule = _RULES.get(node.op) or (_hull_of_operands if OPS[node.op].moves else None)
    with np.errstate(all="ignore"):
        low, high = rule(node, *(_finite(bounds) for bounds in operands)) if rule else UNBOUNDED
    largest = float(np.finfo(np.float32).max)
    low, high = (low if low >= -largest else -math.inf), (high if high <= largest else math.inf)
    if node.dtype.kind in "iu":
        limits = np.iinfo(node.dtype)
        if low < limits.min or high > limits.max:  # it may wrap round
            return float(limits.min), float(limits.max)
        return float(math.floor(low)), float(math.ceil(high))
    return float(low), float(high)


def narrowed(a: Range, b: Range) -> Range:
    """What two ranges of one tensor allow together; the first, if they contradict each other."""
    low, high = max(a[0], b[0]), min(a[1], b[1])
    return (low, high) if low <= high else a


def _finite(bounds: Range) -> Range:
    return min(max(bounds[0], -HUGE), HUGE), min(max(bounds[1], -HUGE), HUGE)


def _span(values: Sequence[float] | np.ndarray) -> Range:
    return (float(np.min(values)), float(np.max(values))) if np.size(values) else (0.0, 0.0)


def _hull(*ranges: Range) -> Range:
    return min(low for low, _ in ranges), max(high for _, high in ranges)


def _hull_of_operands(_: Node, *operands: Range) -> Range:
    return _hull(*operands)


def _first(_: Node, x: Range, *__: Range) -> Range:
    return x


def _times(a: Range, b: Range) -> Range:
    return _span([p * q for p, q in product(a, b)])


def _unary(node: Node, x: Range) -> Range:
    points = [*x, min(max(TURNING_POINTS.get(node.op, x[0]), x[0]), x[1])]
    inside = np.clip(np.array(points, np.float64), *DOMAINS.get(node.op, UNBOUNDED))
    return _span(OPS[node.op].meaning(inside, **node.attrs))


def _at_corners(node: Node, a: Range, b: Range) -> Range:
    """For an op that is monotonic in each operand on either side of 0."""
    if node.op == "mul" and node.inputs[0] is node.inputs[1]:
        return _span(np.square([*a, min(max(0, a[0]), a[1])]))
    if node.op in ("div", "floor_div") and b[0] <= 0 <= b[1]:
        return UNBOUNDED
    left, right = np.meshgrid(np.array([*a, min(max(0, a[0]), a[1])], np.float64), np.array(b, np.float64))
    return _span(OPS[node.op].meaning(left, right))


def _power(node: Node, base: Range, exponent: Range) -> Range:
    whole = exponent[0] == exponent[1] and exponent[0] >= 0 and float(exponent[0]).is_integer()
    return _at_corners(node, base, exponent) if base[0] >= 0 or whole else UNBOUNDED


def _remainder(_: Node, __: Range, divisor: Range) -> Range:
    largest = max(map(abs, divisor))
    return -largest, largest


def _weighted(rows: np.ndarray, x: Range, bias: np.ndarray | float = 0.0) -> Range:
    """Of the sums of each row of weights times values in `x`."""
    up, down = (part(rows, 0).sum(-1, np.float64) for part in (np.maximum, np.minimum))
    return _span(up * x[0] + down * x[1] + bias)[0], _span(up * x[1] + down * x[0] + bias)[1]


def _filter(node: Node, x: Range, w: Range, bias: Range) -> Range:
    _, weights, biases = node.inputs
    if node.op == "conv_transpose" or node["pads"] != NO_PADS:
        x = _hull(x, (0.0, 0.0))
    if weights.is_const and biases.is_const:
        low, high = _weighted(weights.array.reshape(len(weights.array), -1), x, biases.array)
    else:
        terms = math.prod(map(highest, weights.shape[1:]))
        low, high = np.add(_times(_times(x, w), (0, terms)), bias)
    return _span(np.clip([low, high], *node["clamp"]))


def _matmul(node: Node, a: Range, b: Range) -> Range:
    left, right = node.inputs
    if right.is_const:
        return _weighted(np.swapaxes(right.array, -1, -2), a)
    if left.is_const:
        return _weighted(left.array, b)
    if left.op == "softmax" and left["axis"] == left.rank - 1:  # attention takes a weighted mean
        return b
    return _times(_times(a, b), (lowest(left.shape[-1]), highest(left.shape[-1])))


def _count(node: Node, axes: Sequence[int]) -> Range:
    sizes = [node.inputs[0].shape[axis] for axis in axes]
    return math.prod(map(lowest, sizes)), math.prod(map(highest, sizes))


def _reduce(node: Node, x: Range) -> Range:
    if node["kind"] == "prod":
        largest = float(np.power(max(*map(abs, x), 1.0), _count(node, node["axes"])[1]))
        return -largest, largest
    return _times(x, _count(node, node["axes"])) if node["kind"] == "sum" else x


def _layer_norm(node: Node, _: Range, scale: Range, bias: Range) -> Range:
    """No value lies more than the root of n - 1 standard deviations from the mean of n."""
    reach = math.sqrt(max(node.inputs[1].type.size - 1, 0))
    low, high = _times((-reach, reach), scale)
    return low + bias[0], high + bias[1]


def _pad(node: Node, x: Range) -> Range:
    return _hull(x, (node["value"], node["value"])) if node["mode"] == "constant" else x


def _lstm(node: Node, *operands: Range) -> Range:
    """The cell state, which is part of the result, grows by at most 1 a step."""
    reach = max(map(abs, operands[-1])) + highest(node.inputs[0].shape[0])
    return -reach, reach


def _index(node: Node, _: Range) -> Range:
    return 0, highest(node.inputs[0].shape[node["axis"]]) - 1


_RULES: dict[str, Callable[..., Range]] = {
    **dict.fromkeys((*UNARY, "quantize", "dequantize"), _unary),
    **dict.fromkeys(("sin", "cos"), lambda *_: (-1.0, 1.0)),
    **dict.fromkeys(("add", "sub", "mul", "div", "floor_div", "min", "max", "prelu"), _at_corners),
    **dict.fromkeys(("mod", "floor_mod"), _remainder),
    **dict.fromkeys(("cast", "resize", "gather", "gather_elements", "gather_nd"), _first),
    **dict.fromkeys(("conv", "conv_transpose"), _filter),
    **dict.fromkeys(("arg_reduce", "top_k"), _index),
    "const": lambda node: _span(node.array),
    "dims": lambda node: (min(map(lowest, node["values"])), max(map(highest, node["values"]))),
    "iota": lambda node: (0, highest(node["size"])),
    "pow": _power,
    "where": lambda _, condition, a, b: _hull(a, b),
    "scatter_nd": lambda _, x, places, updates: _hull(x, updates),
    "pad": _pad,
    "space_to_batch": lambda _, x: _hull(x, (0.0, 0.0)),
    "pool": lambda node, x: _hull(x, (0.0, 0.0)) if node["count_pads"] and node["pads"] != NO_PADS else x,
    "matmul": _matmul,
    "reduce": _reduce,
    "cumsum": lambda node, x: _times(x, (1, _count(node, [node["axis"]])[1])),
    "softmax": lambda *_: (0.0, 1.0),
    "log_softmax": lambda node, x: (x[0] - x[1] - math.log(max(_count(node, [node["axis"]])[1], 1)), 0.0),
    "layer_norm": _layer_norm,
    "lstm": _lstm,
    "gru": lambda _, *operands: _hull(operands[-1], (-1.0, 1.0)),
}
