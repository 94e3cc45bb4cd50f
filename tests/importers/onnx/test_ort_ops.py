"""ONNX Runtime's own ops, against ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime import quantization

from compiler.errors import CompileError
from compiler.ir.ops import evaluate
from tests.importers.onnx_models import assert_matches_runtime, imported, parse, runtime

RANDOM = np.random.default_rng(3)
IMAGE, TEXT = "float[1,3,5,5] x", "float[2,5,8] x"
FILTER, NORM = {"w": (4, 3, 3, 3), "b": (4,)}, {"g": (8,), "b": (8,)}
QKV = {"w": (8, 24), "b": (24,)}
TABLES = {"words": (3, 8), "places": (9, 8), "kinds": (3, 8)} | NORM
TURNS = {"c": (9, 2), "s": (9, 2)}
GRID = {"s": 0.05, "z": np.uint8(120)}


def bytes_of(*shape):
    return RANDOM.integers(0, 128, shape).astype(np.uint8)


def between_quantisers(call):
    return f"q = QuantizeLinear(x, s, z) r = {call} y = DequantizeLinear(r, s, z)"


FUSED = [
    (IMAGE, 'y = @FusedConv<activation="Relu">(x, w, b)', FILTER),
    (IMAGE, 'y = @FusedConv<activation="Clip", activation_params=[-0.5, 1.0]>(x, w)', FILTER),
    (IMAGE, 'y = @FusedConv<activation="HardSigmoid", activation_params=[0.3, 0.4]>(x, w, b)', FILTER),
    (IMAGE + ", float[1,4,3,3] z", 'y = @FusedConv<activation="LeakyRelu", activation_params=[0.2]>(x, w, b, z)',
     FILTER),
    ("float[2,4] x", 'y = @FusedGemm<transB=1, activation="Elu", activation_alpha=0.5>(x, w, b)',
     {"w": (3, 4), "b": (3,)}),
    ("float[2,3,4] x", "y = @FusedMatMul<transB=1, alpha=0.5>(x, x)", {}),
    ("float[4,2,3,5] x", "y = @FusedMatMul<transBatchA=1, transA=1, transBatchB=1>(x, x)", {}),
    (TEXT, "t = Neg(x) y, \"\", \"\", y2 = @SkipSimplifiedLayerNormalization(t, k, g, b)", NORM | {"k": (5, 8)}),
    (TEXT, "y = @SkipLayerNormalization(x, x, g, b, b)", NORM),
    ("int32[2,5] x", "y, y2, y3 = @EmbedLayerNormalization(x, x, words, places, kinds, g, b, m)",
     TABLES | {"m": np.int32([[1, 1, 1, 0, 0], [1] * 5])}),
    ("int32[2,5] x", "y, y2 = @EmbedLayerNormalization(x, , words, places, , g, b, , x)", TABLES),
    ("float[2,L,8] x", "y = @Attention<num_heads=2, unidirectional=1>(x, w, b)", QKV),
    (TEXT, "y = @Attention<num_heads=2, scale=0.3>(x, w, b, m)", QKV | {"m": np.int32([3, 5])}),
    (TEXT, "y = @Attention<num_heads=2>(x, w, b, m)", QKV | {"m": np.int32([4, 5, 1, 2])}),
    (TEXT, "y = @Attention<num_heads=2, mask_filter_value=-2.0>(x, w, b, m, , a)",
     QKV | {"m": np.int32([[1, 1, 0, 1, 0], [0, 1, 1, 1, 1]]), "a": (1, 2, 5, 5)}),
    (TEXT, "y = @Attention<num_heads=2, qkv_hidden_sizes=[6,6,12]>(x, w, b, m)",
     QKV | {"m": np.tri(5, dtype="i")[None].repeat(2, 0)}),
    (TEXT + ", float[2,2,2,3,4] p", "y, y2 = @Attention<num_heads=2, unidirectional=1>(x, w, b, , p)", QKV),
    (TEXT + ", float[2,3,8] k", "y = @MultiHeadAttention<num_heads=2>(x, k, k, b, m)",
     QKV | {"m": np.int32([[1, 1, 0], [1, 0, 0]])}),
    (TEXT + ", float[2,2,3,4] k", "y = @MultiHeadAttention<num_heads=2>(x, k, k, b)", QKV),
    (TEXT + ", float[2,2,3,4] p",
     "y, y2, y3 = @MultiHeadAttention<num_heads=2, unidirectional=1>(x, x, x, b, , , p, p)", QKV),
    (TEXT, "y = @RotaryEmbedding(x, at, c, s)", TURNS | {"at": [2]}),
    (TEXT + ", int64[2,5] at", "y = @RotaryEmbedding<interleaved=1, num_heads=1, rotary_embedding_dim=4>(x, at, c, s)",
     TURNS),
    ("float[3,32] x", "y = @MatMulNBits<K=32, N=2, bits=4, block_size=16>(x, w, s, z)",
     {"w": bytes_of(2, 2, 8), "s": (4,), "z": bytes_of(2)}),
    (TEXT, "q = QuantizeLinear(x, s, z) y = @MatMulIntegerToFloat(q, w, s, t, z, u, b)",
     GRID | {"w": bytes_of(8, 3), "t": np.float32([0.01, 0.02, 0.03]), "u": bytes_of(3), "b": (3,)}),
    (TEXT, "q = QuantizeLinear(x, s, z) y = @QAttention<num_heads=2>(q, w, b, s, t, , z, u)",
     GRID | {"w": bytes_of(8, 24), "t": 0.005, "u": np.uint8(64), "b": (24,)}),
    ("int32[2,5] x", "y, y2 = @QEmbedLayerNormalization(x, , w, p, , g, g, , s, t, , t, s, z, z, , z, z)",
     GRID | {"w": bytes_of(3, 8), "p": bytes_of(9, 8), "g": bytes_of(8), "t": 0.01}),
    (TEXT, "c = Less(x, s) " + between_quantisers("@QLinearWhere(c, q, t, z, q, s, z, s, z)"), GRID | {"t": 0.1}),
    ("float[1,5,5,3] x", between_quantisers("@NhwcMaxPool<kernel_shape=[2,2]>(q)"), GRID),
    ("float[1,5,5,3] x", between_quantisers("@QLinearConv<channels_last=1>(q, s, z, w, t, u, s, z)"),
     GRID | {"w": bytes_of(4, 3, 2, 2), "t": 0.00317, "u": np.uint8(64)}),
]  # fmt: skip


def with_outputs(inputs, body, constants):
    """The outputs are those named y, y2 and y3. Their types are left for the runtime to infer."""
    model = parse(f"({inputs}) => (float y) {{ {body.replace('@', 'com.microsoft.')} }}", **constants)
    del model.graph.output[:]
    names = [name for node in model.graph.node for name in node.output if name.startswith("y")]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    return model


@pytest.mark.parametrize(("inputs", "body", "constants"), FUSED, ids=[body for _, body, _ in FUSED])
def test_an_op_gives_what_onnx_runtime_does(inputs, body, constants):
    assert_matches_runtime(with_outputs(inputs, body, constants), {"L": [1, 4]} if "L" in inputs else None)


@pytest.mark.parametrize("per_channel", [False, True])
def test_a_dynamically_quantised_and_optimised_model_is_taken_as_float(tmp_path, per_channel):
    text = """(float[6,1,8] x) => (float[6,2,1,8] y) {
        [n1] h = LSTM<hidden_size=8, direction="bidirectional">(x, w, r) [n2] a = MatMul(h, m1) [n3] b = MatMul(h, m2)
        [n4] s = Mul(a, b) [n5] y = MatMul(s, m3) }"""
    model = parse(text, w=(2, 32, 8), r=(2, 32, 8), m1=(8, 8), m2=(8, 8), m3=(8, 8))
    del model.opset_import[1:]
    quantization.quantize_dynamic(model, tmp_path / "q.onnx", per_channel=per_channel, reduce_range=True)
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    settings.optimized_model_filepath = str(tmp_path / "fused.onnx")
    onnxruntime.InferenceSession(tmp_path / "q.onnx", settings)
    fused = onnx.load(tmp_path / "fused.onnx")
    ops = {node.op_type for node in fused.graph.node}
    assert {"DynamicQuantizeLSTM", "DynamicQuantizeMatMul", "MatMulIntegerToFloat"} <= ops
    result, x = imported(fused), RANDOM.normal(size=(6, 1, 8)).astype("f")
    assert "taken as a float model" in result.warnings[0]
    assert all(node.dtype == np.float32 for node in result.graph.nodes)
    (got,), (want,) = evaluate(result.graph, [x]), runtime(fused).run(None, {"x": x})
    assert np.linalg.norm(got - want) < 0.03 * np.linalg.norm(want)


def test_an_op_for_one_processor_is_refused_with_the_level_to_save_at():
    model = parse("(float[1,8,4,4] x) => (float[1,8,4,4] y) { y = com.microsoft.nchwc.ReorderInput(x) }")
    with pytest.raises(CompileError, match=r"one kind of processor.*ORT_ENABLE_EXTENDED"):
        imported(model)
