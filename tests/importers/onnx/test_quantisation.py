"""Models as ONNX Runtime's quantiser writes them."""

import numpy as np
import onnx
import pytest
from onnxruntime import quantization

from compiler.importers import inspect_model
from compiler.ir.ops import evaluate
from tests.importers.onnx_models import assert_matches_runtime, imported, ops_of, parse, runtime

NETWORK = """(float[1,3,8,8] x) => (float[1,5] y) {
    [n1] c = Conv<pads=[1,1,1,1]>(x, w1, b1) [n2] r = Relu(c) [n3] p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(r)
    [n4] d = Conv(p, w2) [n5] s = Sigmoid(d) [n6] m = Mul(d, s) [n7] a = Add(m, p) [n8] j = Concat<axis=1>(a, p)
    [n9] g = GlobalAveragePool(j) [n10] f = Flatten(g) [n11] h = Gemm<transB=1>(f, w3, b3) [n12] y = MatMul(h, w4) }"""
SAMPLES = np.random.default_rng(2).normal(size=(8, 1, 3, 8, 8)).astype("f")


class Reader(quantization.CalibrationDataReader):
    def __init__(self):
        self.rest = iter(SAMPLES)

    def get_next(self):
        return next(({"x": x} for x in self.rest), None)


@pytest.fixture
def network():
    model = parse(NETWORK, w1=(4, 3, 3, 3), b1=(4,), w2=(4, 4, 1, 1), w3=(6, 8), b3=(6,), w4=(6, 5))
    del model.opset_import[1:]
    return model


def relative_error(graph, reference):
    session = runtime(reference)
    got, want = [evaluate(graph, [x]) for x in SAMPLES], [session.run(None, {"x": x}) for x in SAMPLES]
    return np.linalg.norm(np.subtract(got, want)) / np.linalg.norm(want)


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize(("form", "dtype"), [("QDQ", "QInt8"), ("QDQ", "QUInt8"), ("QOperator", "QUInt8")])
def test_static_quantisation_becomes_float_ops_between_fake_quants(network, tmp_path, form, dtype, per_channel):
    path = tmp_path / "q.onnx"
    settings = {"quant_format": quantization.QuantFormat[form], "activation_type": quantization.QuantType[dtype]}
    # Weights of 7 bits, since ONNX Runtime's x86 kernels saturate on 8.
    quantization.quantize_static(network, path, Reader(), per_channel=per_channel, reduce_range=True, **settings)
    graph = imported(onnx.load(path)).graph
    assert inspect_model(path).quantised
    assert relative_error(graph, onnx.load(path)) < 0.005
    assert all(node.dtype == np.float32 for node in graph.nodes)
    for conv in (node for node in graph.nodes if node.op == "conv"):
        assert conv.inputs[0].op == graph.users[conv][0].op == "fake_quant"
        assert conv.inputs[1].is_const and conv.inputs[1].name.startswith("w")


DECODER = """(float[1,3,8,8] x) => (float[1,2,12,12] y) {
    [n1] c = Conv<pads=[1,1,1,1]>(x, w1) [n2] p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(c)
    [n3] u = Resize<mode="MODE">(p, , twice) [n4] j = Concat<axis=1>(u, c) [n5] a = AveragePool<kernel_shape=[1,1]>(j)
    [n6] e = Pad(a, pads) [n7] left, right = Split<axis=1, num_outputs=2>(e) [n8] y = Conv(right, w2) }"""


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_ops_left_on_the_integers_move_to_floats_and_so_to_the_kpu(tmp_path, mode):
    constants = {"w1": (4, 3, 3, 3), "w2": (2, 4, 1, 1), "twice": [1.0, 1, 2, 2], "pads": [0, 0, 2, 2] * 2}
    model, path = parse(DECODER.replace("MODE", mode), **constants), tmp_path / "q.onnx"
    del model.opset_import[1:]
    settings = {"quant_format": quantization.QuantFormat.QOperator, "activation_type": quantization.QuantType.QUInt8}
    quantization.quantize_static(model, path, Reader(), reduce_range=True, **settings)
    graph = imported(onnx.load(path)).graph
    assert all(node.dtype == np.float32 for node in graph.nodes)
    assert relative_error(graph, onnx.load(path)) < 0.005


def test_dynamic_quantisation_is_taken_as_float(network, tmp_path):
    path = tmp_path / "q.onnx"
    reference = onnx.ModelProto.FromString(network.SerializeToString())
    quantization.quantize_dynamic(network, path, weight_type=quantization.QuantType.QUInt8)
    result = imported(onnx.load(path))
    assert not inspect_model(path).quantised
    assert "taken as a float model" in result.warnings[0]
    assert all(node.dtype == np.float32 for node in result.graph.nodes)
    assert relative_error(result.graph, reference) < 0.02


def test_quantised_weights_alone_leave_a_float_model():
    text = "(float[1,2] x) => (float[1,2] y) { w = DequantizeLinear<axis=1>(q, s) y = MatMul(x, w) }"
    model = parse(text, q=np.int8([[1, -2], [3, 4]]), s=[0.5, 0.25])
    assert ops_of(assert_matches_runtime(model)) == ["matmul"]
    assert not inspect_model(model.SerializeToString()).quantised


def test_pair_with_different_scales_is_not_one_rounding():
    text = "(float[9] x) => (float[9] y) { q = QuantizeLinear(x, a, z) y = DequantizeLinear(q, b, z) }"
    assert ops_of(assert_matches_runtime(parse(text, a=0.1, b=0.3, z=np.int8(3)))) == ["quantize", "dequantize"]


def test_four_bit_activations_saturate():
    text = """(float[40] x) => (float[40] y) <int4 z = {1}> {
        q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z) }"""
    assert_matches_runtime(parse(text, 21, s=0.1))
