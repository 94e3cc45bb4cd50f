"""Epsilons and masks, which lie far outside float16's range."""

import numpy as np
import pytest

from compiler import compile_model
from tests.oracle import onnx_model
from tests.quant.models import Model, noise

FRAMES = "g (float[1,64,64] x) => (float[] y)"


def ending_in_silence(x):
    return np.concatenate([x[:, :-1], 0 * x[:, -1:]], 1)


@pytest.mark.parametrize(
    "body",
    [
        "p = Mul(s, s)  m = MatMul(p, mel)  g = Add(m, tiny)  y = Log(g)",
        "p = Pow(s, two)  m = MatMul(p, mel)  g = Clip(m, tiny)  y = Log(g)",
        "r = Relu(s)  m = ReduceSum(r, last)  g = Add(m, tiny)  y = Div(r, g)",
        "z = Mul(s, six)  p = Softmax(z)  y = Log(p)",
    ],
)
def test_a_logarithm_or_division_sees_the_smallest_values(body):
    weights = {"w": (64, 64), "mel": np.abs(noise(64, 8)[0]), "last": np.array([-1])}
    weights |= {name: np.float32(value) for name, value in (("tiny", 1e-10), ("two", 2), ("six", 6))}
    used = {name: value for name, value in weights.items() if name == "w" or f" {name})" in body}
    data = onnx_model(f"{FRAMES} {{ s = MatMul(x, w)  {body} }}", **used)
    model = Model(data, noise(1, 64, 64))
    result = model.compile(finetune_weights_method="NoFineTuneWeights")  # a corrected bias is no longer silent
    assert result.report["estimate"]["launches"] == 1
    assert model.error(result, ending_in_silence(model.samples[0])) < 0.05


@pytest.mark.parametrize("fill", [-1e9, np.finfo(np.float32).min])
def test_a_constant_causal_mask_does_not_set_the_scale_of_the_scores(fill):
    body = "q = MatMul(x, w)  t = Transpose<perm=[0,2,1]>(x)  s = MatMul(q, t)  m = Add(s, mask)  p = Softmax(m)"
    weights = {"w": noise(64, 64)[0] / 64, "mask": np.triu(np.full((64, 64), fill, np.float32), 1)}
    model = Model(onnx_model(f"{FRAMES} {{ {body}  y = MatMul(p, x) }}", **weights), noise(1, 64, 64))
    assert model.error(model.compile()) < 0.05


def test_a_later_sample_that_goes_wrong_is_named():
    # The quotient's poles are wherever the divisor crosses 0, which the first sample's never does.
    body = "s = MatMul(x, w)  d = Add(s, three)  y = Div(s, d)"
    data = onnx_model(f"{FRAMES} {{ {body} }}", w=noise(64, 64)[0] / 8, three=np.float32(3))
    first, second = noise(1, 64, 64, count=2)
    warnings = compile_model(data, {}, [{"x": first / 2}, {"x": second * 2}]).report["warnings"]
    assert any("On calibration sample 2" in warning for warning in warnings)
