import csv
import io
import tracemalloc

import numpy as np
import pytest

from compiler import compile_model
from compiler.executor import Executor
from tests.oracle import onnx_model, onnx_runtime, relative_error
from tests.quant.models import SAME, Model, chain, error_of, layers, noise, residual

PLAIN = {"int16_budget": 0, "target_cosine": 0.01}
"""Nothing is raised to int16."""


@pytest.mark.parametrize(
    "options",
    [
        *({"calibrate_method": method} for method in ("Channel", "Mse", "Percentile", "NoClip", "Kld")),
        {"quant_type": "int8", "w_quant_type": "int8"},
        {"quant_type": "int16"},
        {"w_quant_type": "int16"},
        {"finetune_weights_method": "NoFineTuneWeights", "schedule": "serial"},
    ],
    ids=str,
)
def test_the_reports_accuracy_is_the_simulators(options):
    model = residual()
    result = model.compile(verify=True, **PLAIN, **options)
    (output,) = result.report["accuracy"]
    assert output["simulator_cosine"] - 0.002 < output["cosine"] <= output["simulator_cosine"] + 1e-5
    inputs = [[x] for x in model.samples]  # one sample has too few outputs to judge by
    got, want = np.concatenate(list(map(Executor(result.kmodel).run, inputs))), onnx_runtime(model.data, inputs)
    assert relative_error([got], [np.concatenate(want)]) < 1.2 * output["error"]
    assert output["error"] < 0.06


def test_an_ill_scaled_layer_is_named_with_a_remedy():
    # Two large weights on equal inputs cancel, and leave the others a few steps.
    before, weights = (w / 12 for w in noise(16, 16, 3, 3, count=2))
    before[1], weights[:, 0, 1, 1], weights[:, 1, 1, 1] = before[0], 20, -20
    result = chain(5, w1=before, w2=weights).compile(**PLAIN)
    weakest = result.report["quantisation"]["weakest"][0]
    assert weakest["name"] == "r2" and "target_cosine" in weakest["remedy"]
    assert any('"r2"' in warning for warning in result.report["warnings"])
    assert layers(result)["r1"]["error"] < 0.02 < layers(result)["r3"]["error"]
    assert layers(result)["r3"]["own_error"] < 0.03


def test_target_cosine_raises_only_what_it_needs_and_reports_the_price():
    model = chain(8, side=16)  # a smaller image would only wait for its weights, in 8 bits or 16
    plain = model.compile(**PLAIN)
    target = 1 - model.error(plain) ** 2 / 2 * 1.2
    result = model.compile(int16_budget=0, target_cosine=target)
    mixed = result.report["quantisation"]["mixed_precision"]
    assert mixed["reached"] and 0 < len(mixed["raised"]) < 8 and mixed["extra_ms"] > 0
    assert model.error(result) < model.error(plain)


def test_a_target_out_of_reach_is_a_warning_with_the_reason():
    report = chain(3).compile(target_cosine=1).report
    assert not report["quantisation"]["mixed_precision"]["reached"]
    assert any("cannot be reached" in warning and "The most is lost in" in warning for warning in report["warnings"])


def test_use_mix_quant_is_a_target_of_0_999():
    assert chain(3).compile(use_mix_quant=True).report["quantisation"]["mixed_precision"]["target_cosine"] == 0.999


def test_channels_of_very_different_sizes_each_get_a_scale():
    first, second = (w / 12 for w in noise(16, 16, 3, 3, count=2))
    gains = np.geomspace(0.01, 1, 16, dtype=np.float32)[:, None, None]
    model = chain(2, w0=first * gains[:, None], w1=second / gains)
    assert error_of(model.compile(**PLAIN)) < 0.03
    assert error_of(model.compile(calibrate_method="NoClip", **PLAIN)) > 0.1


@pytest.mark.parametrize("method", ["Compensate", "UseSquant", "UseAdaRound"])
def test_compensated_rounding_beats_the_nearest_on_correlated_inputs(method):
    shared, own = noise(1, 1, 8, 8, seed=1), noise(1, 16, 8, 8)
    model = Model(chain(2).data, [a + b / 10 for a, b in zip(shared, own, strict=True)])
    nearest, better = (
        layers(model.compile(quant_type="int16", finetune_weights_method=name))["r0"]["own_error"]
        for name in ("NoFineTuneWeights", method)
    )
    assert better < 0.8 * nearest


def test_scores_keep_their_precision_beside_boxes():
    text = f"""g (float[1,8,8,8] x) => (float[1,8,8,8] y) <float k = {{300}}> {{
        c = {SAME}(x, w)  boxes = Mul(c, k)  d = {SAME}(x, v)  scores = Sigmoid(d)
        y = Concat<axis=1>(boxes, scores) }}"""
    model = Model(onnx_model(text, w=(4, 8, 3, 3), v=(4, 8, 3, 3)), noise(1, 8, 8, 8))
    (x,), (y,) = model.compile().sample
    np.testing.assert_allclose(y[:, 4:], model.reference(x)[0][:, 4:], atol=0.02)


@pytest.mark.parametrize("size", [1e-6, 1e6])
def test_values_beyond_float16s_range_are_scaled_into_it(size):
    model = Model(chain(2).data, [x * np.float32(size) for x in noise(1, 16, 8, 8)])
    assert model.error(model.compile()) < 0.03


def test_a_bias_far_above_its_channels_range_does_not_overflow():
    """Channel 0 is alive in a few pixels only, and the next layer magnifies it."""
    first, second = (w / 12 for w in noise(16, 16, 3, 3, count=2))
    samples = [np.clip(x, -1, 1) for x in noise(1, 16, 8, 8)]
    first[0], bias, second[:, 0] = 0, np.zeros(16, np.float32), 1
    first[0, 0, 1, 1], bias[0] = 20, -19
    text = f"g (float[1,16,8,8] x) => (float[1,16,8,8] y) {{ c = {SAME}(x, w, b) r = Relu(c) y = {SAME}(r, v) }}"
    model = Model(onnx_model(text, w=first, b=bias, v=second), samples)
    assert model.error(model.compile(quant_type="int16")) < 0.02


@pytest.mark.parametrize(
    "body",
    [
        "t = Transpose<perm=[0,1,3,2]>(x)  a = Pow(x, two)  b = Mul(t, t)  power = Add(a, b)  y = Sqrt(power)",
        "a = Pow(x, two)  power = ReduceSum(a, axis)  y = Sqrt(power)",
        "y = ReduceL2<keepdims=0>(x, axis)",
    ],
)
def test_a_spectrums_magnitude_is_right_for_quiet_inputs_too(body):
    text = f"g (float[1,2,128,128] x) => (y) <float two = {{2}}, int64[1] axis = {{1}}> {{ {body} }}"
    model = Model(onnx_model(text), noise(1, 2, 128, 128))
    result = model.compile()
    assert {layer["placement"] for layer in layers(result).values()} == {"kpu"}
    assert model.error(result, model.samples[0] * np.float32(1e-3)) < 0.002


def test_the_error_csv_has_a_row_for_each_layer_and_no_formula():
    text = 'g (float[1,16,8,8] x) => (float[1,16,8,8] y) { "=cmd()" = Conv(x, w)  y = Tanh("=cmd()") }'
    result = Model(onnx_model(text, w=(16, 16, 1, 1)), noise(1, 16, 8, 8)).compile(dump_quant_error=True)
    rows = {row["name"]: row for row in csv.DictReader(io.StringIO(result.dumps["quant_error.csv"]))}
    assert float(rows["y"]["cosine_error"]) == pytest.approx(result.report["accuracy"][0]["cosine"], abs=1e-5)
    assert "'=cmd()" in rows


def test_calibration_needs_no_more_memory_for_more_samples(tmp_path):
    model = onnx_model(f"g (float[1,4,64,64] x) => (float[1,8,64,64] y) {{ y = {SAME}(x, w) }}", w=(8, 4, 3, 3))
    peaks = []
    for count in 10, 10, 200:  # the first compile also loads modules
        np.save(path := tmp_path / f"{count}.npy", noise(1, 4, 64, 64, count=count))
        tracemalloc.start()
        compile_model(model, {}, path)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]


def test_calibration_may_be_one_array_of_samples():
    model = residual()
    assert compile_model(model.data, {}, np.concatenate(model.samples)).kmodel == model.compile().kmodel
