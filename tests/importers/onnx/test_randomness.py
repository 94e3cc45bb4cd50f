"""Random ops become inputs."""

import numpy as np
import pytest

from compiler import compile_model
from compiler.errors import CompileError
from compiler.ir.ops import evaluate
from tests.importers.onnx_models import imported, parse

NOISY = """(float[1,4,L] x) => (float[1,4,L] y) {
    noise = RandomNormalLike<mean=5.0, scale=2.0>(x) s = Add(x, noise) y = Conv(s, w) }"""


def test_the_result_is_a_further_input_and_a_warning_says_how_to_fill_it():
    result = imported(parse(NOISY, w=(4, 4, 1)), shape_bucket_range_info={"L": [2, 9]})
    x, noise = result.graph.inputs
    assert (noise.name, noise.type) == ("noise", x.type)
    assert "normal, with mean 5 and standard deviation 2" in result.warnings[0]


def test_calibration_draws_the_numbers_and_onnx_runtime_is_fed_the_same():
    samples = [{"x": x} for x in np.random.default_rng(0).normal(size=(6, 1, 4, 64)).astype("f")]
    model = parse(NOISY, w=(4, 4, 1)).SerializeToString()
    result = compile_model(model, {"input_shapes": {"x": [1, 4, 64]}}, samples)
    assert result.report["measurement"]["reference"] == "ONNX Runtime" and result.report["accuracy"][0]["error"] < 0.03
    noise = result.sample[0][1]
    assert (noise.mean(), noise.std()) == pytest.approx((5, 2), abs=0.4)


def test_noise_in_the_shape_of_the_image_is_not_preprocessed_as_one():
    model = parse("(float[1,3,4,4] x) => (float[1,3,4,4] y) { n = RandomNormalLike(x) y = Add(x, n) }")
    frames = {"target": "cpu", "preprocess": True, "input_type": "uint8", "input_range": [0, 1]}
    report = compile_model(model.SerializeToString(), frames).report
    assert [x["dtype"] for x in report["inputs"]] == ["uint8", "float32"]


def test_a_coin_toss_compares_uniform_numbers_with_the_probabilities():
    result = imported(parse("(float[3] p) => (float[3] y) { y = Bernoulli(p) }"))
    assert "uniform, from 0 to 1" in result.warnings[0]
    assert evaluate(result.graph, [np.float32([0, 0.6, 1]), np.float32([0, 0.5, 0.99])])[0].tolist() == [0, 1, 1]


def test_a_draw_in_each_turn_of_a_loop_is_refused():
    text = """(float[3] x) => (float[3] y) { y = Loop<body = b (int64 i, bool c, float[3] s) => (bool go, float[3] t) {
        r = RandomUniformLike(s) t = Add(s, r) go = Identity(c) }>(n, yes, x) }"""
    with pytest.raises(CompileError, match="random numbers inside a loop"):
        imported(parse(text, n=2, yes=True))
