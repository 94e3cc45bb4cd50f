"""Whole models: open dimensions, quantisation, names, and what is refused."""

import struct
import subprocess
import sys

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from compiler.errors import CompileError
from compiler.importers import import_model, inspect_model
from compiler.importers.tflite.schema import OPERATOR_NAMES, TYPE_NAMES
from compiler.ir.ops import evaluate
from compiler.options import CompileOptions
from compiler.simulator import simulate_many
from tests.importers.tflite import cases
from tests.importers.tflite.cases import bias_for, grid, normal, quantised, real, steps, weights
from tests.oracle import assert_close, cpu_kmodel
from tests.tflite_models import Net, Tensor, constant, fed, litert, one_op, pack, state

LENGTHS = range(4, 14)
RANGED = {"shape_bucket_range_info": {"-1": [LENGTHS[0], LENGTHS[-1]]}}


def load(net, **options):
    return import_model(net if isinstance(net, bytes) else net.to_bytes(), CompileOptions(**options))


def sequence(*rest):
    return fed(normal(1, 1, *rest), open_axes=[1])


def length_of(net, x, axis=1):
    return net.add("STRIDED_SLICE", net.add("SHAPE", x, out="int32", outType=2), [axis], [axis + 1], [1], **SCALAR)


SCALAR = {"shrinkAxisMask": 1, "out": "int32"}


def dilated_conv():
    """As TensorFlow writes a 1-D convolution with dilation 3 over an open length."""
    net, x = Net(), sequence(2)
    spare = net.add("FLOOR_MOD", net.add("NEG", length_of(net, x), out="int32"), 3, out="int32")
    pads, crops = (
        net.add("RESHAPE", net.add("PACK", side, after, out="int32", valuesCount=2), [1, 2], out="int32")
        for side, after in ((3, net.add("ADD", spare, 3, out="int32")), (0, spare))
    )
    image = net.add("EXPAND_DIMS", net.add("SPACE_TO_BATCH_ND", x, [3], pads), 1)
    y = net.add("CONV_2D", image, normal(4, 1, 3, 2), normal(4), **steps(padding=cases.VALID))
    net.add("BATCH_TO_SPACE_ND", net.add("SQUEEZE", y, squeezeDims=[1]), [3], crops)
    return net


def upsampling():
    net, x = Net(), sequence(1, 2)
    shape = net.add("PACK", 1, net.add("MUL", length_of(net, x), 2, out="int32"), 1, 3, out="int32", valuesCount=4)
    net.add("TRANSPOSE_CONV", shape, normal(3, 4, 1, 2), x, **steps(2))
    return net


def positions():
    net, x = Net(), sequence(2)
    net.add("ADD", x, net.add("GATHER", normal(20, 2), net.add("RANGE", 0, length_of(net, x), 1, out="int32")))
    return net


def open_lstm(**options):
    operands = *cases.lstm_weights(), state(1, 4), state(1, 4)
    return one_op("UNIDIRECTIONAL_SEQUENCE_LSTM", sequence(3), *operands, fusedActivationFunction=cases.TANH, **options)


OPEN = {
    "dilated": dilated_conv(),
    "upsampling": upsampling(),
    "positions": positions(),
    "lstm": open_lstm(),
    "same": one_op("CONV_2D", sequence(5, 2), normal(3, 4, 3, 2), normal(3), **steps(3, 2)),
    "pool": one_op("AVERAGE_POOL_2D", sequence(5, 2), **steps(2, 2), filterHeight=3, filterWidth=2),
    "slice": one_op("STRIDED_SLICE", sequence(2), [0, -2], [1, -9], [1, -2]),
    "head": one_op("STRIDED_SLICE", sequence(2), [0, 1], [1, 8], [1, 1]),
    "reshape": one_op("RESHAPE", sequence(6), [-1, 3]),
    "mirror": one_op("MIRROR_PAD", sequence(2), [[0, 0], [3, 3], [0, 0]]),
    "dense": one_op("FULLY_CONNECTED", sequence(4), normal(5, 4), normal(5)),
    "tile": one_op("TILE", sequence(2), [1, 2, 2]),
    "cumsum": one_op("CUMSUM", sequence(2), 1, exclusive=True, reverse=True),
    "split": one_op("SPLIT_V", sequence(2), [-1, 2], 1, out=["float32"] * 2, numSplits=2),
}


def samples_for(graph):
    return [[normal(1, length, *graph.inputs[0].shape[2:])] for length in LENGTHS]


@pytest.mark.parametrize("title", OPEN)
def test_an_open_dimension_is_right_at_every_length(title):
    model = OPEN[title].to_bytes()
    graph = load(model, **RANGED).graph
    for sample in samples_for(graph):
        assert_close(evaluate(graph, sample), litert(model, sample), atol=2e-5)


def test_an_open_dimension_is_right_at_every_length_on_the_simulator():
    models = {title: net.to_bytes() for title, net in OPEN.items()}
    graphs = [load(model, **RANGED).graph for model in models.values()]
    jobs = [(cpu_kmodel(g), samples_for(g)) for g in graphs]
    for (title, model), (_, samples), outcome in zip(models.items(), jobs, simulate_many(jobs, 20), strict=True):
        assert isinstance(outcome, list), (title, outcome)
        for sample, got in zip(samples, outcome, strict=True):
            assert_close(got, litert(model, sample), atol=2e-5, label=title)


@pytest.mark.parametrize("title", ["dilated", "upsampling"])
def test_shape_arithmetic_leaves_no_integer_work(title):
    assert {node.dtype.name for node in load(OPEN[title], **RANGED).graph.nodes} == {"float32"}


def test_a_length_too_short_to_mirror_is_refused():
    with pytest.raises(CompileError, match="cannot mirror 3 values of an axis that may have only 2"):
        load(OPEN["mirror"], shape_bucket_range_info={"-1": [2, 9, 1]})


def test_a_recurrent_layer_warns_of_its_state_and_of_a_clip_that_it_cannot_keep():
    warnings = "\n".join(load(open_lstm(cellClip=10.0), **RANGED).warnings)
    assert "zero state on every run" in warnings
    assert "not clipped at 10" in warnings


def quantised_conv():
    x, w = quantised(1, 6, 6, 3), weights(4, 3, 3, 3, axis=0)
    x.name, w.name = "image", "kernel"
    net = Net()
    y = net.add(
        "CONV_2D", x, w, bias_for(x, w, 4), out=Tensor("int8", scale=0.125, zero=-5, name="features"), **steps()
    )
    net.add("LOGISTIC", y, out=grid(1 / 256, -128))
    return net, w


def test_a_quantised_model_keeps_its_grids_and_names():
    net, w = quantised_conv()
    graph = load(net).graph
    work = [node for node in graph.nodes if node.op not in ("const", "transpose")]
    assert [n.op for n in work] == ["input", "dequantize", "conv", "fake_quant", "sigmoid", "fake_quant", "quantize"]
    assert (work[3].name, work[3]["scale"], work[3]["zero"]) == ("features", 0.125, -5)
    kernel = work[2].inputs[1]
    assert kernel.name == "kernel"
    np.testing.assert_array_equal(kernel.array, (w.data * w.scale[:, None, None, None]).transpose(0, 3, 1, 2))
    assert inspect_model(net.to_bytes()).quantised


def test_a_quantised_model_cut_short_returns_that_tensor_s_integers():
    net, _ = quantised_conv()
    (got,) = evaluate(load(net, output_names=["features"]).graph, net.feeds)
    (want,) = litert(net.returning(*net.operators[0][2]).to_bytes(), net.feeds)
    assert got.dtype == np.int8
    assert np.abs(got.astype(int) - want).max() <= 1


@pytest.mark.parametrize(
    "net",
    [
        one_op("FULLY_CONNECTED", real(2, 64), weights(5, 64), normal(5)),
        one_op("CONV_2D", real(1, 5, 5, 8), weights(4, 3, 3, 8, axis=0), normal(4), **steps()),
        one_op("DEPTHWISE_CONV_2D", real(1, 5, 5, 8), weights(1, 3, 3, 8, axis=3), normal(8), **steps()),
    ],
)
def test_a_weight_only_model_is_a_float_model(net):
    (got,), (want,) = evaluate(load(net).graph, net.feeds), litert(net.to_bytes(), net.feeds)
    assert np.linalg.norm(got - want) < 0.02 * np.linalg.norm(want)  # LiteRT rounds the activations on the fly
    assert not inspect_model(net.to_bytes()).quantised


def test_a_full_integer_lstm_is_within_a_few_steps_of_litert():
    x, hidden = quantised(1, 6, 3, scale=0.02), {"dtype": "int8", "scale": 1 / 128, "zero": 0}
    w, r = [weights(4, 3) for _ in range(4)], [weights(4, 4) for _ in range(4)]
    operands = *w, *r, None, None, None, *(bias_for(x, gate, 4) for gate in w), None, None
    states = state(1, 4, **hidden), state(1, 4, dtype="int16", scale=2**-11)
    how = {"fusedActivationFunction": cases.TANH, "intermediates": [*[Tensor()] * 4, Tensor(**hidden)]}
    net = one_op("UNIDIRECTIONAL_SEQUENCE_LSTM", x, *operands, *states, *[None] * 4, out=Tensor(**hidden), **how)
    (got,), (want,) = evaluate(load(net).graph, net.feeds), litert(net.to_bytes(), net.feeds)
    assert np.ptp(want.astype(int)) > 30
    assert np.abs(got.astype(int) - want).max() <= 2


def test_missing_and_doubled_names_are_told_apart_and_the_ports_keep_theirs():
    net = Net()
    middle = net.add("SIN", fed(normal(3), name=""), out=Tensor(name="y"))
    net.add("ABS", middle, out=Tensor(name="y"))
    graph = load(net).graph
    assert [node.name for node in graph.nodes] == ["tensor_0", "y_1", "y"]


def test_weights_stored_after_the_flatbuffer_are_read():
    model = one_op("ADD", real(3), [0.0, 0.0, 0.0]).model()
    model.buffers[1].data, model.buffers[1].offset, model.buffers[1].size = None, 1001, 12
    data = pack(model).ljust(1001, b"\0") + struct.pack("<3f", 1, 2, 3)
    assert evaluate(load(data).graph, [np.ones(3, np.float32)])[0].tolist() == [2, 3, 4]


def test_bfloat16_constants_are_widened():
    net = one_op("CAST", Tensor("bfloat16", (2,), data=np.array([0x3FC0, 0xC000], np.uint16)))
    assert evaluate(load(net).graph, [])[0].tolist() == [1.5, -2]


def test_the_schema_s_numbers_are_litert_s():
    for ours, theirs in (OPERATOR_NAMES, schema.BuiltinOperator), (TYPE_NAMES, schema.TensorType):
        assert all(getattr(theirs, name) == number for number, name in ours.items())


def test_a_detection_head_is_refused_with_the_cut_that_avoids_it():
    net = Net()
    boxes = net.add("FULLY_CONNECTED", real(5, 16), normal(4, 16), None, out=Tensor(name="boxes"))
    scores = net.add("LOGISTIC", real(1, 5, 2), out=Tensor(name="scores"))
    net.add("TFLite_Detection_PostProcess", boxes, scores, normal(5, 4), out=Tensor(name="found"))
    with pytest.raises(CompileError, match='TFLite_Detection_PostProcess "found"') as refused:
        load(net)
    assert load(net, **refused.value.fix).graph.output_names == ("boxes", "scores")


def endless():
    condition, body = Net(Tensor(shape=(2,))), Net(Tensor(shape=(2,)))
    condition.returning(constant(True))
    return one_op("WHILE", real(2), condSubgraphIndex=condition, bodySubgraphIndex=body.returning(*body.inputs))


def self_calling():
    model = one_op("IF", [True], real(2), thenSubgraphIndex=one_op("IF", [True], real(2), thenSubgraphIndex=1))
    return model.to_bytes()


REFUSED = {
    "before edgetpu_compiler": one_op("edgetpu-custom-op", real(2)),
    "TFLITE_BUILTINS": one_op("FlexErf", real(2)),
    "size of its result depends on the data": one_op("WHERE", cases.truths(4), out="int64"),
    "shape depends on the data": one_op("RESHAPE", real(4), fed([2, 2])),
    "number of rounds depends on the data": one_op("WHILE", fed(0), real(2, 3), **cases.loop(3)),
    "unrolls to over": endless(),
    "nests over": self_calling(),
    "type STRING": one_op("GATHER", Tensor("string", (1,), data=np.zeros(9, np.uint8)), fed([0]), out="string"),
    "keeps state between runs": one_op("ADD", real(2), state(2)),
    "input channels, but its input has 5": one_op("CONV_2D", real(1, 3, 3, 5), normal(2, 1, 1, 3), None, **steps()),
    "fused activation": one_op("ADD", real(2), real(2), fusedActivationFunction=cases.TANH),
    "int8 with no scale": one_op("LOGISTIC", cases.whole(3, dtype=np.int8), out="int8"),
    "uint8 weights": one_op("FULLY_CONNECTED", real(1, 2), constant(np.ones((2, 2), np.uint8), scale=0.1), None),
    "too few for its shape": one_op("ADD", real(9), Tensor(shape=(9,), data=normal(4))),
    "larger than the file can hold": one_op("ADD", real(1), Tensor(shape=(1 << 20, 1 << 20), data=normal(4))),
    "over the limit of 1024 MiB": one_op("FILL", [1 << 16, 1 << 16], 1.0),
    r"shape \[16000, 16000\] is far larger": one_op("FILL", [16000, 16000], 1.0),
    "it is complex": one_op("RFFT2D", real(2, 4), [2, 4], out="complex64"),
    "counts to 100000000": one_op("RANGE", 0, 10**8, 1, out="int32"),
    "has scale -1": one_op("ABS", quantised(2, scale=-1.0), out=grid()),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_refusal_names_its_cause(cause):
    with pytest.raises(CompileError, match=cause):
        load(REFUSED[cause])


def test_importing_loads_no_schema_package():
    script = "import sys, compiler.importers.tflite; print(*{'tflite', 'flatbuffers', 'onnx'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=True, text=True).stdout == "\n"
