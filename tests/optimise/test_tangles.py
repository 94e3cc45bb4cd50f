"""Random graphs of steps that undo or repeat each other. They make classes cyclic, where rules may never end."""

import random

import pytest

from compiler.ir.dims import Variable, symbol
from compiler.ir.ops import InvalidNode, const, make
from compiler.ir.types import I8
from compiler.optimise import optimise
from tests.optimise.drawing import Draw, assert_equivalent, concat, graph_of, mean, ops, relu, reshape, transpose

GRID = {"scale": 0.25, "zero": 1}


def part(x, axis, start, size, step=1):
    def only(value, rest):
        return [value if i == axis else other for i, other in enumerate(rest)]

    return make("slice", x, starts=only(start, [0] * x.rank), sizes=only(size, x.shape), steps=only(step, [1] * x.rank))


def tangle(seed, length, quantised=False):
    d, dice = Draw(seed), random.Random(seed)
    width = symbol(Variable("length", 4, 8, 2)) if seed % 4 == 0 else dice.choice([1, 4])
    nodes = [d.input(dice.choice([1, 2]), dice.choice([1, 4]), dice.choice([1, 2, 4]), width)]

    def step(x):
        axis, other = dice.randrange(x.rank), dice.choice(nodes[-5:])
        size = x.shape[axis]
        vector = [n if i == axis and isinstance(n, int) else 1 for i, n in enumerate(x.shape)]
        pads = [(dice.randint(0, 1), 1) if i == axis else (0, 0) for i in range(x.rank)]
        steps = [
            lambda: transpose(x, dice.sample(range(x.rank), x.rank)),
            lambda: transpose(x, dice.sample(range(x.rank), x.rank)),
            lambda: reshape(x, *other.shape),
            lambda: reshape(x, *x.shape[:axis], 1, *x.shape[axis:]) if x.rank < 5 else x,
            lambda: reshape(x, *x.shape[: axis - 1], size * x.shape[axis - 1], *x.shape[axis + 1 :]) if axis else x,
            lambda: relu(x),
            lambda: make(dice.choice(["neg", "tanh"]), x),
            lambda: make("mul", x, dice.choice([2.0, 0.5, -1.0])),
            lambda: make("add", x, dice.choice([1.0, -1.0])),
            lambda: make(dice.choice(["add", "mul", "sub"]), *dice.sample([x, d.positive(*vector)], 2)),
            lambda: make(dice.choice(["add", "max"]), x, other),
            lambda: make("mul", x, make("sigmoid", x)),
            lambda: concat(x, other, axis=axis),
            lambda: (
                concat(*dice.sample([part(x, axis, 0, 1), part(x, axis, 1, size - 1)], 2), axis=axis)
                if size != 1
                else x
            ),
            lambda: part(x, axis, dice.choice([0, size // 2]), size // 2) if size != 1 else x,
            lambda: part(x, axis, size - 1, size, -1),
            lambda: make("gather", x, const(d.random.permutation(vector[axis])), axis=axis),
            lambda: make("pad", x, pads=pads, mode=dice.choice(["constant", "edge"])),
            lambda: mean(x, axis),
            lambda: make("fake_quant", x, dtype=I8, **GRID) if quantised else x,
            lambda: make("dequantize", make("quantize", x, dtype=I8, **GRID), **GRID) if quantised else x,
            *[lambda: d.conv(x, kernel=(dice.choice([1, 3]), 1)) if x.rank == 4 and isinstance(x.shape[1], int) else x]
            * 3,
        ]
        return dice.choice(steps)()

    while len(nodes) < length:
        try:
            y = step(nodes[-1] if dice.random() < 0.85 else dice.choice(nodes[-5:]))
        except InvalidNode:
            continue
        if y not in nodes and y.type.size < 2000:
            nodes.append(y)
    return graph_of(nodes[-1], dice.choice(nodes))


@pytest.mark.parametrize("seed", [*range(150), 519, 1079])  # the last two once reached a limit
def test_a_tangle_saturates_and_keeps_its_value(seed):
    graph = tangle(seed, 30, quantised=seed % 5 == 0)
    result = optimise(graph)
    assert result.stop_reason == "saturated"
    assert ops(result.graph)["conv"] <= ops(graph)["conv"]
    assert_equivalent(result.graph, graph, {"length": 6})


@pytest.mark.parametrize("seed", range(5))
def test_a_run_that_is_cut_short_says_so_and_is_still_right(seed, monkeypatch):
    monkeypatch.setattr("compiler.optimise.optimiser.GROWTH", 1)
    graph = tangle(seed, 150)
    result = optimise(graph)
    assert result.stop_reason == "node limit"
    assert_equivalent(result.graph, graph, {"length": 6})
