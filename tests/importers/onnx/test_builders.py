"""Ops against ONNX Runtime, in the forms that ONNX's own cases leave out: open dimensions and old opsets."""

import numpy as np
import pytest

from tests.importers.onnx_models import assert_matches_runtime, imported, ops_of, parse

END = np.iinfo(np.int64).max
LENGTHS = {"L": [5, 12]}
ROW, IMAGE, VOLUME, STEPS = "1,4,L", "1,4,6,L", "1,4,5,3,L", "L,2,3"


def case(shape, body, opset=18, **constants):
    return pytest.param(shape, body, opset, constants, id=body[:70])


def recurrent(op, attributes, operands="", directions=1, shape=STEPS, **more):
    rows = 4 * {"LSTM": 4, "GRU": 3, "RNN": 1}[op]
    weights = {"w": (directions, rows, 3), "r": (directions, rows, 4), "b": (directions, 2 * rows), **more}
    last = "a, h, c" if op == "LSTM" else "a, h"
    return case(shape, f"{last} = {op}<hidden_size=4{attributes}>(x, w, r, b{operands}) y = Sum({last})", **weights)


CASES = [
    case(ROW, "y = Conv<strides=[2], dilations=[2], pads=[3,1], group=2>(x, w, b)", w=(6, 2, 3), b=(6,)),
    case(IMAGE, 'y = Conv<strides=[2,3], auto_pad="SAME_UPPER">(x, w)', w=(3, 4, 3, 4)),
    case(IMAGE, 'y = Conv<strides=[2,2], auto_pad="SAME_LOWER">(x, w)', w=(3, 4, 2, 3)),
    case(VOLUME, "y = Conv<strides=[2,1,2], dilations=[2,1,1], pads=[1,0,1,2,1,0], group=2>(x, w)", w=(6, 2, 2, 2, 3)),
    case(ROW, "y = ConvTranspose<strides=[3], pads=[1,2], output_padding=[2], group=2>(x, w, b)", w=(4, 3, 4), b=(6,)),
    case(IMAGE, 'y = ConvTranspose<strides=[2,2], auto_pad="SAME_UPPER">(x, w)', w=(4, 2, 3, 3)),
    case(IMAGE, 'y = ConvTranspose<strides=[2,2], auto_pad="SAME_LOWER">(x, w)', w=(4, 2, 3, 3)),
    case("1,4,4,4", "y = ConvTranspose<strides=[2,2], output_shape=[8,7]>(x, w)", w=(4, 2, 3, 3)),
    case(VOLUME, "y = ConvTranspose<strides=[2,1,2], dilations=[2,1,1], pads=[1,0,0,2,0,1]>(x, w)", w=(4, 2, 3, 2, 2)),
    case(IMAGE, "y = MaxPool<kernel_shape=[3,3], strides=[2,3], pads=[1,1,1,1], ceil_mode=1>(x)"),
    case(IMAGE, "y = MaxPool<kernel_shape=[2,2], dilations=[2,3], pads=[1,1,0,1]>(x)"),
    case(IMAGE, "p, i = MaxPool<kernel_shape=[2,3], strides=[2,2]>(x) y = Cast<to=1>(i)"),
    case(ROW, "y = AveragePool<kernel_shape=[3], strides=[2], pads=[1,1], ceil_mode=1>(x)", 19),
    case(IMAGE, "y = AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], ceil_mode=1, "
         "count_include_pad=1>(x)", 19),
    case(VOLUME, "y = AveragePool<kernel_shape=[2,2,3], pads=[1,0,1,0,1,1]>(x)"),
    case(IMAGE, "y = LpPool<kernel_shape=[2,2], p=3>(x)"),
    case(IMAGE, "y = LRN<size=3, alpha=0.5>(x)"),
    case(IMAGE, "y = InstanceNormalization(x, g, b)", g=(4,), b=(4,)),
    case(IMAGE, "y = GroupNormalization<num_groups=2>(x, g, b)", 21, g=(4,), b=(4,)),
    case(IMAGE, "y = LayerNormalization(x, g)", g=[2.0]),
    case(IMAGE, "y = BatchNormalization(x, g, b, m, v)", 7, g=(4,), b=(4,), m=(4,), v=[1.0, 2.0, 3.0, 0.1]),
    case(IMAGE, "y = Softmax<axis=1>(x)", 11),
    case(IMAGE, "y = LogSoftmax<axis=2>(x)", 11),
    case(IMAGE, "y = Hardmax(x)", 13),
    case(IMAGE, "y = Clip<min=-0.5>(x)", 7),
    case(IMAGE, "y = Slice<starts=[1,-3], ends=[-1,100], axes=[2,3]>(x)", 9),
    case(IMAGE, "y = Slice(x, s, e, a, k)", s=[-2], e=[-END], a=[-1], k=[-2]),
    case(IMAGE, "y = Slice(x, s, e, a, k)", s=[-8], e=[9], a=[3], k=[3]),
    case(IMAGE, "a, y = Split<axis=3, num_outputs=2>(x)"),
    case(IMAGE, 'y = Pad<pads=[0,0,1,2,0,0,-1,3], mode="reflect">(x)', 7),
    case(IMAGE, 'y = Pad<mode="wrap">(x, p)', 19, p=[0, 0, 1, 2, 0, 0, 2, 3]),
    case(IMAGE, "m = ReduceMax<keepdims=0>(x) y = Pad(x, p, m)", p=[0, 0, 1, -2, 0, 0, 2, 3]),
    case(IMAGE, "y = Tile(x, k)", k=[2, 1, 2, 3]),
    case(IMAGE, "y = Gather<axis=3>(x, i)", i=-1),
    case(IMAGE, "y = Trilu<upper=0>(x, k)", k=1),
    case(IMAGE, "y = CumSum<exclusive=1, reverse=1>(x, k)", k=-1),
    case(IMAGE, 'y = DepthToSpace<blocksize=2, mode="CRD">(x)'),
    case(IMAGE, "y = ReduceLogSumExp<axes=[1,3], keepdims=0>(x)", 13),
    case(IMAGE, "y, i = TopK<k=3>(x)", 9),
    case(IMAGE, 'y = Upsample<mode="linear", scales=[1.0,1.0,2.0,3.0]>(x)', 7),
    case(IMAGE, "y = Resize(x, k)", 10, k=[1.0, 1.0, 0.5, 0.5]),
    case(IMAGE, "y = Resize(x, k)", 10, k=[1.0, 1.0, 0.7, 1.5]),
    case(IMAGE, 'y = Resize<mode="linear">(x, , k)', k=[1.0, 1.0, 1.5, 1.5]),
    case(IMAGE, 'y = Resize<mode="cubic">(x, , k)', k=[1.0, 1.0, 2.0, 0.75]),
    case(IMAGE, 'y = Resize<mode="linear", coordinate_transformation_mode="align_corners">(x, , , k)', k=[1, 4, 9, 7]),
    case(ROW, 'y = Resize<mode="linear">(x, , k)', k=[1.0, 1.0, 4.0]),
    case("1,L,3,2", "y = Resize(x, , k)", k=[1.0, 2.0, 2.0, 1.0]),
    case(IMAGE, 'y = GridSample<padding_mode="reflection">(x, g)', g=(1, 3, 5, 2)),
    case("2,3,4,L", 'y = GridSample<mode="bicubic", align_corners=1>(x, g)', g=(2, 3, 5, 2)),
    case(IMAGE, 'y = Einsum<equation="bhqd,bhkd->bkqh">(x, x)'),
    case(IMAGE, 'y = Einsum<equation="...ij,ik,k->...j">(x, a, b)', a=(6, 3), b=(3,)),
    case("L,4,4", 'y = Einsum<equation="aii">(x)'),
    case("L,4,4", "y = Det(x)"),
    case("L,4", "y = Gemm<transB=1, alpha=0.5, beta=2.0>(x, w, b)", w=(3, 4), b=(3,)),
    case("1,L,1", "y = STFT(x, k, w)", k=2, w=(4,)),
    case("L,4", 'y = ScatterND<reduction="add">(x, i, u)', i=[[1], [3], [1], [1]], u=(4, 4)),
    case("L,4", "m = Mul(x, k) y = Atan(m)", k=[1e-3, 1.0, 1e3, 1e20]),
    case("1,2,L,4", "y = Attention<is_causal=1>(x, x, x)", 23),
    case("1,1,L,4", "t = Transpose<perm=[0,1,3,2]>(x) m = MatMul(x, t) y = Attention(x, x, x, m)", 23),
    case("1,L,8", "y = Attention<q_num_heads=2, kv_num_heads=2>(x, x, x)", 23),
    case("1,L,8", "y = RMSNormalization(x, g)", 23, g=(8,)),
    case("1,L,8", "y = com.microsoft.FastGelu(x, b)", b=(8,)),
    case("1,L,8", "y = com.microsoft.QuickGelu(x)"),
    case("1,L,8", "y = com.microsoft.SkipLayerNormalization(x, x, g, b, c)", g=(8,), b=(8,), c=(8,)),
    case(IMAGE, "s = SplitToSequence<axis=1, keepdims=0>(x) a = SequenceAt(s, k) e = SequenceErase(s) "
         "t = SequenceInsert(e, a, k) y = ConcatFromSequence<axis=-1, new_axis=1>(t)", k=1),
    recurrent("LSTM", ', direction="bidirectional"', directions=2),
    recurrent("GRU", ', direction="reverse", linear_before_reset=1'),
    recurrent("GRU", "", ", , h0", h0=(1, 2, 4)),
    recurrent("LSTM", ", clip=0.4", ", , , , p", shape="5,2,3", p=(1, 12)),
    recurrent("LSTM", ", input_forget=1", shape="5,2,3"),
    recurrent("LSTM", ', direction="bidirectional"', ", n", 2, "5,2,3", n=np.int32([3, 5])),
    recurrent("GRU", ', activations=["HardSigmoid","LeakyRelu"], activation_alpha=[0.3,0.1], activation_beta=[0.4]',
              shape="5,2,3"),
    recurrent("RNN", ', direction="reverse", activations=["Relu"]', ", n", shape="5,2,3", n=np.int32([4, 2])),
]  # fmt: skip


def model_of(shape, body, opset=18, **constants):
    model = parse(f"(float[{shape}] x) => (float y) {{ {body} }}", opset, **constants)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    return model


@pytest.mark.parametrize(("shape", "body", "opset", "constants"), CASES)
def test_op_matches_onnx_runtime_at_every_length(shape, body, opset, constants):
    assert_matches_runtime(model_of(shape, body, opset, **constants), LENGTHS if "L" in shape else None)


@pytest.mark.parametrize(
    "arithmetic",
    [
        "f = Cast<to=1>(n) m = Mul(f, half) g = Floor(m) size = Cast<to=7>(g)",
        "f = Cast<to=1>(n) m = Div(f, three) g = Ceil(m) h = Mul(g, three) size = Cast<to=7>(h)",
        "f = Cast<to=11>(n) h = Cast<to=11>(half) m = Div(f, h) size = Cast<to=7>(m)",
        "small = Less(n, eight) size = Where(small, eight, n)",
        "rest = Mod(n, eight) gap = Sub(eight, rest) size = Add(n, gap)",
    ],
)
def test_shape_arithmetic_folds_into_the_op_that_reads_it(arithmetic):
    body = f'n = Shape<start=2>(x) {arithmetic} s = Concat<axis=0>(nc, size) y = Resize<mode="linear">(x, , , s)'
    graph = assert_matches_runtime(model_of(ROW, body, half=0.5, three=3.0, eight=[8], nc=[1, 4]), LENGTHS)
    assert ops_of(graph) == ["reshape", "resize", "reshape"]


@pytest.mark.parametrize(
    ("body", "constants", "ops"),
    [
        ("y = Relu(x)", {}, ["clamp"]),
        ("y = Pow(x, k)", {"k": 2.0}, ["mul"]),
        ("y = HardSwish(x)", {}, ["hard_swish"]),
        ("y = LayerNormalization(x, g, b)", {"g": (6,), "b": (6,)}, ["layer_norm"]),
        ("y = Resize(x, , k)", {"k": [1.0, 1.0, 2.0, 2.0]}, ["resize"]),
        ("y = MaxPool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1>(x)", {}, ["pool"]),
        ("y = GlobalAveragePool(x)", {}, ["reduce"]),
        ("y = Attention(x, x, x)", {}, ["mul", "transpose", "matmul", "softmax", "matmul"]),
        ("n = Neg(x) y = Where(c, x, n)", {"c": [False] * 6}, ["neg"]),
    ],
)
def test_what_the_kpu_can_run_stays_whole(body, constants, ops):
    assert ops_of(imported(model_of("1,4,6,6", body, 23, **constants)).graph) == ops


def test_tensors_nodes_and_weights_keep_their_names():
    y = imported(model_of("1,4,8", "[stem] y = Conv(x, kernel)", kernel=(2, 4, 3))).graph.outputs[0]
    assert (y.name, y.source, y.inputs[0].inputs[1].name) == ("y", "stem", "kernel")


def test_half_precision_is_computed_in_float_between_its_own_ports():
    model = parse("(float16[2,3] x) => (float16[2,3] y) { y = Add(x, k) }", k=np.float16([1, 2, 3]))
    graph = assert_matches_runtime(model, atol=2e-3)
    assert [node.dtype for node in graph.nodes if node.op == "add"] == [np.float32]
