import numpy as np

from compiler import compile_model
from compiler.simulator import simulate
from tests.oracle import onnx_model, onnx_runtime, relative_error
from tests.quant.models import Model, noise

EIGHT_BITS = {"target_cosine": 0.01}
"""No search for more precision hides a poor first choice."""


def attention(keys):
    # With a bias on the values, probabilities that round to zero shrink the result rather than average out.
    text = f"""g (float[1,2,{keys},32] x) => (float[1,2,{keys},32] y) {{
        q = MatMul(x, wq)  k = MatMul(x, wk)  u = MatMul(x, wv)  v = Add(u, b)
        t = Transpose<perm=[0,1,3,2]>(k)  s = MatMul(q, t)  p = Softmax(s)  y = MatMul(p, v) }}"""
    wq, wk, wv = noise(32, 32, count=3)
    return onnx_model(text, wq=wq / 18, wk=wk / 6, wv=wv / 6, b=noise(32, seed=1)[0])


def test_attention_over_many_keys_keeps_its_small_probabilities():
    model = Model(attention(512), noise(1, 2, 512, 32, count=3))
    result = model.compile(export_quant_scheme=True, **EIGHT_BITS)
    assert result.report["estimate"]["launches"] == 1
    assert model.error(result, noise(1, 2, 512, 32, seed=1)[0]) < 0.02
    assert model.compile(result.quant_scheme.encode(), calibrated=False).kmodel == result.kmodel


def test_short_and_long_buckets_of_attention_share_a_model():
    lengths = 100, 300
    data, options = attention("L"), {"shape_bucket_range_info": {"L": [1, 360]}, "shape_bucket_segments_count": 3}
    calibration = [{"x": x} for length in lengths for x in noise(1, 2, length, 32, count=2)]
    kmodel = compile_model(data, options | EIGHT_BITS, calibration).kmodel
    samples = [noise(1, 2, length, 32, seed=1, count=1) for length in lengths]
    short, long = map(relative_error, simulate(kmodel, samples), onnx_runtime(data, samples))
    assert short < 0.05 and long < 0.02


def test_a_row_that_is_all_mask_gets_equal_shares():
    text = """g (float[1,4,48,32] x, bool[1,1,48,48] hidden) => (float[1,4,48,32] y) <float huge = {-1e12}> {
        q = MatMul(x, w)  t = Transpose<perm=[0,1,3,2]>(x)  s = MatMul(q, t)  m = Where(hidden, huge, s)
        p = Softmax(m)  v = Add(x, b)  y = MatMul(p, v) }"""
    data, padding = onnx_model(text, w=noise(32, 32)[0] / 30, b=noise(32, seed=1)[0]), np.arange(48) >= 30
    samples = [[x, (padding | padding[:, None])[None, None]] for x in noise(1, 4, 48, 32, count=5)]
    result = compile_model(data, {}, [{"x": x, "hidden": hidden} for x, hidden in samples[1:]])
    assert not any(layer["op"] == "softmax" and layer["placement"] == "cpu" for layer in result.report["layers"])
    assert relative_error(*simulate(result.kmodel, samples[:1]), *onnx_runtime(data, samples[:1])) < 0.03
