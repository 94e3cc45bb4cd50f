import math

import numpy as np
import pytest

from compiler.ir.ops import OPS, const, make, run
from compiler.ir.ops.elementwise import UNARY
from compiler.ir.ops.intervals import UNBOUNDED, interval
from compiler.ir.types import I8, U8
from tests.optimise.drawing import SAME, Draw, graph_of, pad

ATTRIBUTES = {
    "elu": {"alpha": 1.5},
    "leaky_relu": {"alpha": -0.5},
    "clamp": {"low": -0.5, "high": 1.0},
    "fake_quant": {"scale": 0.02, "zero": 5, "dtype": I8},
}
BINARY = ("add", "sub", "mul", "div", "floor_div", "mod", "floor_mod", "min", "max", "pow", "prelu", "less")


def every_kind_of_node(d):
    x, y, state = d.input(), d.input(), d.input(d.c, 3)
    steps = make("reshape", x, shape=(d.n * d.h, d.c, d.w))
    integers = make("quantize", x, scale=0.02, zero=100, dtype=U8)
    attention = make("softmax", x, axis=3)
    return [
        *(make(op, x, **ATTRIBUTES.get(op, {})) for op in UNARY),
        *(make(op, x, y) for op in BINARY),
        *(make("reduce", x, kind=kind, axes=(3,)) for kind in ("sum", "mean", "max", "prod")),
        *(make(op, x, axis=1) for op in ("log_softmax", "cumsum")),
        *(d.conv(x, op=op, groups=2) for op in ("conv", "conv_transpose")),
        make("conv", x, d.input(2, d.c, 1, 1), d.input(2)),
        make("mul", x, x),
        make("pow", x, 3.0),
        make("add", integers, integers),
        make("dequantize", integers, scale=0.5, zero=3),
        make("cast", x, dtype=I8),
        make("where", make("less", x, y), x, y),
        make("concat", x, y, axis=0),
        make("gather", x, const([1, 0]), axis=1),
        make("arg_reduce", x, kind="max", axis=1),
        pad(x, value=9.0),
        make("pool", x, kind="mean", window=(3, 3), pads=SAME, count_pads=True),
        make("resize", x, size=(5, 7), mode="linear"),
        make("matmul", x, d.normal(d.w, 2)),
        make("matmul", d.normal(2, d.h), x),
        *(make("matmul", left, d.input(d.w, 2)) for left in (x, attention)),
        make("layer_norm", x, d.normal(d.w), d.normal(d.w), axis=3, epsilon=1e-5),
        make("lstm", steps, d.normal(12, d.w), d.normal(12, 3), d.normal(12), state, state),
        make("gru", steps, d.normal(9, d.w), d.normal(9, 3), d.normal(9), d.normal(9), state, reset_after=True),
    ]


@pytest.mark.parametrize("seed", range(30))
def test_every_value_lies_in_its_interval(seed):
    d = Draw(seed)
    graph = graph_of(*every_kind_of_node(d))
    ranges = {x: tuple(sorted(map(float, d.random.normal(0, 2, 2).astype("f")))) for x in graph.inputs}
    # Half of the values lie at the ends, where the extremes are.
    inputs = [
        np.clip(d.random.uniform(1.5 * a - b / 2, 1.5 * b - a / 2, x.shape), a, b).astype("f")
        for x, (a, b) in ranges.items()
    ]
    for node, value in run(graph, inputs):
        low, high = ranges.setdefault(node, interval(node, [ranges[x] for x in node.inputs]))
        values = value[np.isfinite(value)].astype(float)
        slack = 1e-4 * (1 + np.abs(values))
        assert (low <= values + slack).all() and (values - slack <= high).all(), node


@pytest.mark.parametrize(
    ("op", "operands", "expected"),
    [
        ("hard_swish", [(-4, 1)], (-0.375, 2 / 3)),
        ("sigmoid", [UNBOUNDED], (0, 1)),
        ("swish", [UNBOUNDED], (-0.27846, math.inf)),
        ("sqrt", [(-1, 9)], (0, 3)),
        ("sub", [(1, 2), (-1, 5)], (-4, 3)),
        ("mul", [(0, 0), UNBOUNDED], (0, 0)),
        ("mul", [(0, 1), UNBOUNDED], UNBOUNDED),
        ("div", [(1, 2), (-1, 1)], UNBOUNDED),
    ],
)
def test_intervals_of_elementwise_ops_are_tight(op, operands, expected):
    d = Draw()
    assert OPS[op].elementwise
    assert interval(make(op, *(d.input() for _ in operands)), operands) == pytest.approx(expected, abs=1e-4)


def test_a_convolution_is_bounded_by_the_signs_of_its_weights():
    w = const(np.array([[2.0, -1.0], [0.5, 0.5]]).reshape(2, 2, 1, 1))
    conv = make("conv", Draw().input(1, 2, 3, 3), w, const([1.0, -3.0]))
    assert interval(conv, [(1, 2), (-1, 2), (-3, 1)]) == (-2, 4)
