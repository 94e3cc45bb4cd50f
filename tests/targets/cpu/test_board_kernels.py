"""Kernels that fail on the board's runtime. Where the simulator does not share the fault, the code is examined."""

from itertools import product

import numpy as np
import pytest

from compiler.ir.builders.selection import window
from compiler.ir.dims import Variable, symbol
from compiler.ir.graph import post_order
from compiler.ir.ops import make
from compiler.simulator import simulate
from compiler.targets.cpu.dimensions import Dimensions
from compiler.targets.cpu.lowering import Lowering
from compiler.targets.cpu.nodes import argument
from tests.oracle import assert_match_evaluator, cpu_kmodel, graph_of, placeholder

LENGTH = symbol(Variable("length", 1, 4))


def calls(graph, name):
    lower = Lowering(Dimensions(graph.inputs).tensor)
    lower.done.update((x, argument(index, x.type)) for index, x in enumerate(graph.inputs))
    return [node for node in post_order(map(lower, graph.outputs)) if node.op == "kernel" and node["name"] == name]


def counted(shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def difference(a, b):
    inputs = placeholder("a", a), placeholder("b", b)
    return graph_of(inputs, [make("sub", *inputs)])


def is_one_run(shape, result):
    """Whether the lengths other than 1 are neighbours, counting only the axes that the result has."""
    marks = "".join(" " if n == 1 else "x" for n, m in zip(shape[::-1], result[::-1], strict=False) if m != 1)
    return len(marks.split()) <= 1


@pytest.mark.parametrize("result", [(2, 3, 4, 5), (2, LENGTH, 1, 5), (2, 3, 2, 3, 2)])
def test_every_broadcast_has_a_full_operand_and_one_that_matches_a_run_of_its_axes(result):
    shapes = set(product(*((1, length) for length in result)))
    for a, b in product(shapes, repeat=2):
        (call,) = calls(difference(a, b), "binary")
        assert call.type.size in [x.type.size for x in call.inputs]
        assert all(is_one_run(x.shape, call.shape) for x in call.inputs), (a, b)


def test_a_broken_broadcast_is_repeated_no_further_than_needed_and_stays_right():
    (call,) = calls(difference((2, 8, 5, 40), (2, 1, 5, 1)), "binary")
    assert call.inputs[1].shape == (2, 8, 5, 1)
    assert not calls(difference((2, 8, 5, 40), (8, 1, 1)), "tile")
    pairs = [((2, 8, 5, 40), (2, 1, 5, 1)), ((3, 1), (4,)), ((2, 1, 4), (3, 1)), ((2, 1, 2, 1, 2), (2, 3, 2, 3, 2))]
    assert_match_evaluator([(difference(a, b), [[counted(a), counted(b)]]) for a, b in pairs])


@pytest.mark.parametrize("shape", [(1, 4, 2, 3, 2, 2), (1, 1, 4, 2, 1, 2, 3)])
def test_split_never_sees_a_high_rank(shape):
    x = placeholder("x", shape)
    graph = graph_of([x], [window(x, shape.index(4), 0, 3)])
    assert [call.inputs[0].rank for call in calls(graph, "split")] == [2]
    assert_match_evaluator([(graph, [[counted(shape)]])])


def test_split_never_cuts_a_last_axis_that_may_have_length_1():
    x = placeholder("x", (1, LENGTH))
    graph = graph_of([x], [window(x, 1, 0, (LENGTH + 1) // 2)])
    assert [call.inputs[0].shape for call in calls(graph, "split")] == [(LENGTH, 1)]
    assert_match_evaluator([(graph, [[counted((1, length))] for length in (1, 4)])])


@pytest.mark.parametrize("op", ["sin", "cos"])
def test_sine_and_cosine_of_huge_angles(op):
    sizes = np.geomspace([1e-20, 65e3, 2.0**32], [65e3, 2.0**32, 3e38], 2000, axis=1)
    angles = (sizes * np.resize([1, -1], 2000)).astype(np.float32)
    angles[2, :3] = np.inf, -np.inf, np.nan
    x = placeholder("x", angles.shape)
    (((small, large, huge),),) = simulate(cpu_kmodel(graph_of([x], [make(op, x)])), [[angles]])
    want = getattr(np, op)(angles[:2].astype(np.float64))
    np.testing.assert_allclose(small, want[0], atol=2e-6)
    np.testing.assert_allclose(large, want[1], atol=0.01)
    assert np.isnan(huge[:3]).all() and (np.abs(huge[3:]) <= 1).all()
