from collections import Counter

import numpy as np
import pytest

from compiler.importers import import_model
from compiler.ir.builders.unroll import MAX_STEPS, unroll_recurrent
from compiler.ir.ops import evaluate
from compiler.options import CompileOptions
from tests.oracle import assert_close, onnx_model, onnx_runtime

LAYERS = {
    "LSTM<hidden_size=16>": (4, 1),
    'LSTM<hidden_size=16, direction="bidirectional">': (4, 2),
    "GRU<hidden_size=16>": (3, 1),
    "GRU<hidden_size=16, linear_before_reset=1>": (3, 1),
}


def imported(layer, steps, **options):
    gates, directions = LAYERS[layer]
    states = ["h", "c"][: gates - 2]
    outputs = ", ".join([f"float[{steps},{directions},2,16] y", *(f"float[{directions},2,16] {s}" for s in states)])
    model = onnx_model(
        f"g (float[{steps},2,8] x) => ({outputs}) {{ y, {', '.join(states)} = {layer}(x, w, r, b) }}",
        w=(directions, gates * 16, 8),
        r=(directions, gates * 16, 16),
        b=(directions, gates * 32),
    )
    return model, import_model(model, CompileOptions(**options)).graph


@pytest.mark.parametrize("steps", [1, 5])
@pytest.mark.parametrize("layer", LAYERS)
def test_an_unrolled_layer_matches_onnx_runtime(layer, steps):
    model, graph = imported(layer, steps)
    graph, sample = (
        unroll_recurrent(graph),
        [np.random.default_rng(1).normal(size=(steps, 2, 8)).astype(np.float32) * 9],
    )
    assert not {"lstm", "gru"} & {node.op for node in graph.nodes}
    assert_close(evaluate(graph, sample), onnx_runtime(model, [sample])[0])


@pytest.mark.parametrize("layer", LAYERS)
def test_more_steps_bring_neither_new_names_nor_new_weights(layer):
    short, long = (unroll_recurrent(imported(layer, steps)[1]).nodes for steps in (2, 7))
    assert {node.name for node in short} == {node.name for node in long}
    uses = Counter(node.inputs[1] for node in long if node.op == "matmul")
    assert {1, 6} <= set(uses.values()) <= {1, 6, 7}  # a first step from a state of zeros is folded away


@pytest.mark.parametrize(("steps", "ranges"), [("L", {"L": [1, 4]}), (MAX_STEPS + 1, {})])
def test_an_open_or_very_long_layer_is_left_for_the_cpu(steps, ranges):
    _, graph = imported("LSTM<hidden_size=16>", steps, shape_bucket_range_info=ranges)
    assert "lstm" in {node.op for node in unroll_recurrent(graph).nodes}
