"""Gradients are judged by finite differences of the forward pass."""

from unittest import mock

import numpy as np
import pytest

from compiler.ir.ops import evaluate
from compiler.ir.types import F32
from compiler.quant import backward
from tests.generators.layers import random_case
from tests.oracle import graph_of
from tests.targets.k230.builds import fake_quant

SMOOTH = "conv", "depthwise", "conv_transpose", "patches", "matmul", "resize", "table", "softmax", "layer_norm"
PIECEWISE = "pool", "hinge", "arithmetic", "reduce", "transpose", "pad", "slice", "gather", "concat", "residual"


def float_case(kind):
    cases = (random_case(kind, seed, 600) for seed in range(100))
    return next(c for c in cases if all(x.dtype == F32 for x in (*c.graph.inputs, *c.graph.outputs)))


def gradients(graph, sample, signs):
    found = backward.backward(graph, sample, lambda _: dict(zip(graph.outputs, signs, strict=True)), np.zeros_like)
    return {node: gradient for node, _, gradient in found}


@pytest.mark.parametrize("kind", [*SMOOTH, *PIECEWISE])
def test_a_gradient_predicts_the_effect_of_a_small_change(kind):
    case, random = float_case(kind), np.random.default_rng(0)
    graph, sample = fake_quant(case), case.samples[0]
    signs = [random.standard_normal(y.type.fixed_shape, F32) for y in graph.outputs]
    found = gradients(graph, sample, signs)
    entries = [node for node in found if node.op == "to_kpu"]
    predicted, measured = [], []
    for _ in range(8):
        steps = {x: random.standard_normal(x.type.fixed_shape, F32) / 1000 for x in graph.inputs}
        moved = [[value + side * steps[x] for x, value in zip(graph.inputs, sample, strict=True)] for side in (1, -1)]
        up, down = (sum(map(np.vdot, signs, map(np.float64, evaluate(graph, inputs)))) for inputs in moved)
        at_entries = (evaluate(graph_of(graph.inputs, entries), x) for x in moved)
        predicted.append(sum(np.vdot(found[x], a - b) for x, a, b in zip(entries, *at_entries, strict=True)))
        measured.append(up - down)
    assert np.linalg.norm(np.subtract(predicted, measured)) < 0.05 * np.linalg.norm(measured)


def test_a_graph_that_is_run_again_in_stretches_gives_the_same_gradients():
    case = float_case("residual")
    graph, signs = fake_quant(case), [np.ones(y.type.fixed_shape, F32) for y in case.graph.outputs]
    whole = gradients(graph, case.samples[0], signs)
    with mock.patch.object(backward, "STRETCH_ELEMENTS", 50):
        cut = gradients(graph, case.samples[0], signs)
    assert len(whole) > 3 and whole.keys() == cut.keys()
    assert all(np.array_equal(whole[node], cut[node]) for node in whole)
