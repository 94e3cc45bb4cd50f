"""What exporters write around the usual layers stays on the KPU, and what cannot fit there still compiles."""

from unittest import mock

import numpy as np
import pytest

from compiler import compile_model
from compiler.simulator import simulate
from compiler.targets.k230.ops import matmul
from tests.oracle import assert_executor_agrees, onnx_model, onnx_runtime, relative_error
from tests.quant.models import Model, layers, noise

CONSTANTS = {"last": [-1], "tiny": 1e-12, "half": 0.5, "one": 1.0, "three": 3.0, "cubic": 0.044715, "root": 0.7978846}
CONSTANTS |= {"split": [4, 4, 3, 2, 16], "first": [1], "second": [2], "least": [-99], "rows": [1, 16, 96], "zero": 0.0}
TANH_GELU = """c = Pow(h, three)  k = Mul(c, cubic)  s = Add(h, k)  u = Mul(s, root)  t = Tanh(u)  g = Add(t, one)
    m = Mul(h, half)  y = Mul(m, g)"""
BODIES = {
    "l2 norm": "y = LpNormalization(h)",
    "l2 norm of pytorch": "n = ReduceL2(h, last)  c = Clip(n, tiny)  e = Expand(c, rows)  y = Div(h, e)",
    "response norm": "n = ReduceL2(h, first)  m = ReduceMean(n, last)  g = Add(m, tiny)  r = Div(n, g)  y = Mul(h, r)",
    "tanh gelu": TANH_GELU,
    "one of q, k and v": "r = Reshape(h, split)  y = Slice(r, first, second, second)",
    "reversed time": "y = Slice(h, last, least, first, last)",
}


def on_the_kpu(result):
    estimate = result.report["estimate"]
    return estimate["launches"] == 1 and estimate["cpu_ms"] < 0.03


def after_a_product(body):
    used = {name: np.asarray(value) for name, value in CONSTANTS.items() if f" {name}" in body}
    used = {name: value.astype("f") if value.dtype.kind == "f" else value for name, value in used.items()}
    text = f"g (float[1,16,96] x) => (float[] y) {{ h = MatMul(x, w)  {body} }}"
    return Model(onnx_model(text, w=(96, 96), **used), noise(1, 16, 96))


@pytest.mark.parametrize("name", BODIES)
def test_it_is_one_launch_with_the_right_values(name):
    model = after_a_product(BODIES[name])
    result = model.compile()
    assert on_the_kpu(result) and model.error(result, noise(1, 16, 96, seed=1)[0]) < 0.03


def test_tanh_gelu_is_one_table():
    ops = [layer["op"] for layer in after_a_product(TANH_GELU).compile().report["layers"]]
    assert ops.count("gelu") == 1 and not {"tanh", "mul", "add", "pow"} & set(ops)


def test_an_l2_norm_keeps_zeros_and_takes_rows_of_other_sizes():
    model = after_a_product(BODIES["l2 norm of pytorch"])
    result, x = model.compile(finetune_weights_method="NoFineTuneWeights"), model.samples[0].copy()
    x[0, :4] *= np.float32([[0], [0.2], [0.5], [0.8]])
    lengths = np.linalg.norm(simulate(result.kmodel, [[x]])[0][0][0], axis=1)
    np.testing.assert_allclose(lengths, [0, *[1] * 15], atol=0.02)


@pytest.mark.parametrize("mask", ["causal", "a row shut", "an input"])
def test_a_guarded_softmax_gives_zeros_for_a_row_that_is_all_mask(mask):
    hidden = np.triu(np.full((64, 64), -np.inf, "f"), 1)
    hidden[5] = hidden[5] if mask == "causal" else -np.inf
    given = "less = Less(keep, zero)  mask = Where(less, shut, zero)" if mask == "an input" else ""
    text = f"""g (float[1,4,64,32] x, float[64,64] keep) => (float[] y) <float zero = {{0}}> {{ {given}
        t = Transpose<perm=[0,1,3,2]>(x)  s = MatMul(x, t)  m = Add(s, mask)  p = Softmax(m)
        bad = IsNaN(p)  g = Where(bad, zero, p)  y = MatMul(g, x) }}"""
    data = onnx_model(text, **{"shut": np.float32(-np.inf)} if given else {"mask": hidden})
    samples = [[x / 4, np.maximum(hidden, -1)] for x in noise(1, 4, 64, 32)]
    result = compile_model(data, {}, [{"x": x, "keep": keep} for x, keep in samples])
    ((got,),), ((want,),) = simulate(result.kmodel, samples[:1]), onnx_runtime(data, samples[:1])
    assert result.report["estimate"]["launches"] == 1 and layers(result)["y"]["placement"] == "kpu"
    assert relative_error([got], [want]) < 0.04 and got[0, :, 5].any() == (mask == "causal")


def test_float16_ports_need_no_cast_on_the_cpu():
    text = "g (float16[1,8,40,40] x) => (float16[1,16,38,38] y) { c = Conv(x, w)  y = Relu(c) }"
    data = onnx_model(text, w=noise(16, 8, 3, 3)[0].astype("e") / 8)
    model = Model(data, [x.astype("e") for x in noise(1, 8, 40, 40)])
    result = model.compile()
    got = simulate(result.kmodel, [model.samples[:1]])
    assert_executor_agrees(result.kmodel, [model.samples[:1]], got)
    assert on_the_kpu(result) and got[0][0].dtype == np.float32 and model.error(result) < 0.02


@pytest.mark.parametrize("calibrated", [False, True])
@pytest.mark.parametrize("zero", [np.int16(0), np.uint16(30_000)])
def test_a_model_with_16_bit_activations_keeps_them(zero, calibrated):
    def rounded(x, y):
        return f"{y}q = QuantizeLinear({x}, step, zero)  {y} = DequantizeLinear({y}q, step, zero)"

    text = f"""g (float[1,16,24,24] x) => (float[] y) <float step = {{2e-4}}, float unit = {{1e-3}}> {{
        w = DequantizeLinear(k, unit)  {rounded("x", "a")}  c = Conv(a, w)  r = Relu(c)  {rounded("r", "b")}
        d = Conv(b, w)  {rounded("d", "y")} }}"""
    k = np.random.default_rng(0).integers(-127, 128, (16, 16, 3, 3), np.int8)
    model = Model(onnx_model(text, 21, k=k, zero=zero), noise(1, 16, 24, 24))
    result = model.compile(calibrated=calibrated)
    assert on_the_kpu(result) and model.error(result) < 0.01


def dense(inputs, outputs):
    text = f"g (float[1,{inputs}] x) => (float[1,{outputs}] y) {{ h = Gemm<transB=1>(x, w, b)  y = Relu(h) }}"
    return Model(onnx_model(text, w=(outputs, inputs), b=(outputs,)), noise(1, inputs, count=4))


@pytest.mark.parametrize(("inputs", "outputs"), [(60_001, 8), (400_000, 4), (24, 70_000)])
def test_a_dense_layer_of_any_size(inputs, outputs):
    model = dense(inputs, outputs)
    result = model.compile()
    assert on_the_kpu(result) and model.error(result) < 0.04


def test_a_layer_that_finds_no_room_falls_back_by_itself():
    model = dense(70_000, 8)
    with mock.patch.object(matmul, "MAX_SIDE", 1 << 30):
        result = model.compile()
    assert any("does not fit" in (layer["reason"] or "") for layer in result.report["layers"])
    assert model.error(result) < 0.01


@pytest.mark.parametrize(
    ("pads", "products", "axis"),
    [
        ([0, 0, 0, 0, 0, 1], "t = Transpose<perm=[0,2,1]>(k)  m = MatMul(t, p)  o = MatMul(q, m)", 2),
        ([0, 0, 0, 0, 1, 0], "t = Transpose<perm=[0,2,1]>(k)  m = MatMul(p, t)  o = MatMul(m, q)", 1),
    ],
    ids=["columns", "rows"],
)
def test_linear_attention_keeps_small_values_beside_its_ones(pads, products, axis):
    body = f"""a = MatMul(x, wq)  q = Relu(a)  b = MatMul(x, wk)  k = Relu(b)  c = MatMul(x, wv)  v = Mul(c, small)
        p = Pad(v, pads, one)  {products}  n = Slice(o, start, last, axis)  d = Slice(o, last, end, axis)
        g = Add(d, small)  y = Div(n, g)"""
    weights = dict.fromkeys(("wq", "wk", "wv"), (32, 32)) | {"small": np.float32(1e-3), "one": np.float32(1)}
    places = {"pads": pads, "start": [0], "last": [-1], "end": [99], "axis": [axis]}
    model = Model(
        onnx_model(f"g (float[1,32,32] x) => (float[] y) {{ {body} }}", **weights, **places), noise(1, 32, 32)
    )
    result = model.compile()
    assert sum(layer["op"] == "matmul" and layer["placement"] == "kpu" for layer in result.report["layers"]) >= 2
    assert model.error(result, noise(1, 32, 32, seed=1)[0]) < 0.05
