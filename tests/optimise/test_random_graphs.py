import onnxruntime
import pytest

from compiler.importers import import_model
from compiler.ir.ops import evaluate
from compiler.optimise import optimise
from compiler.options import CompileOptions
from tests.generators.graphs import random_inputs, random_model
from tests.optimise.drawing import assert_close, ops
from tests.optimise.on_simulator import TOLERANCE, error_on_simulator


@pytest.mark.parametrize("seed", range(60))
def test_an_optimised_graph_agrees_with_onnx_runtime(seed):
    model = random_model(seed, 60)
    data, (sample,) = model.SerializeToString(), random_inputs(model, 1)
    graph = import_model(data, CompileOptions()).graph
    result = optimise(graph)
    assert result.stop_reason == "saturated"
    assert ops(result.graph)["conv"] <= ops(graph)["conv"]
    expected = onnxruntime.InferenceSession(data).run(None, sample)
    for got, want in zip(evaluate(result.graph, [sample["x"]]), expected, strict=True):
        assert_close(got, want)


@pytest.mark.parametrize("target", TOLERANCE)
@pytest.mark.parametrize("seed", range(5))
def test_a_compiled_graph_agrees_with_onnx_runtime_on_the_simulator(seed, target):
    assert error_on_simulator(seed, target) <= TOLERANCE[target]
