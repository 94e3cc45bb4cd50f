"""Ops that LiteRT's plain kernels lack or cannot repeat: MediaPipe's, TensorFlow's lists, and random ones."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import OpResolverType

from compiler import compile_model
from compiler.errors import CompileError
from compiler.importers import import_model
from compiler.ir.ops import evaluate
from compiler.options import CompileOptions
from compiler.simulator import simulate
from tests.importers.tflite.cases import normal, real
from tests.oracle import assert_close, cpu_kmodel
from tests.tflite_models import Net, Tensor, fed, litert, litert_steps, one_op

SAME, VALID = 1, 2


def graph_of(net, **options):
    return import_model(net.to_bytes(), CompileOptions(**options)).graph


def on_xnnpack(net):
    return next(litert_steps(net.to_bytes(), [net.feeds], OpResolverType.AUTO))


@pytest.mark.parametrize(
    ("padding", "kernel", "sizes"), [(SAME, (2, 2), (8, 10)), (SAME, (3, 4), (8, 10)), (VALID, (3, 2), (9, 10))]
)
def test_mediapipe_s_transposed_convolution_is_litert_s(padding, kernel, sizes):
    operands = real(1, 4, 5, 3), normal(2, *kernel, 3), normal(2)
    net = one_op("Convolution2DTransposeBias", *operands, out=Tensor(shape=(1, *sizes, 2)), custom=[padding, 2, 2])
    assert_close(evaluate(graph_of(net), net.feeds), on_xnnpack(net))


def test_with_an_open_size_it_gives_what_the_fixed_one_does():
    x, w, b = normal(1, 4, 6, 3), normal(2, 3, 3, 3), normal(2)
    fixed, loose = (
        one_op("Convolution2DTransposeBias", y, w, b, out=Tensor(shape=(1, 8, 12, 2)), custom=[SAME, 2, 2])
        for y in (fed(x), fed(x, open_axes=[1]))
    )
    assert_close(evaluate(graph_of(loose, shape_bucket_range_info={"-1": [2, 8, 2]}), [x]), on_xnnpack(fixed))


def test_unpooling_puts_each_maximum_back_in_its_place():
    net, how = Net(), {"custom": [VALID, 2, 2, 2, 2, 0, 0, 0, 0, 0]}
    results = [Tensor(shape=(1, 2, 3, 5)) for _ in range(2)]
    maxima, places = net.add("MaxPoolingWithArgmax2D", real(1, 4, 6, 5), out=results, **how)
    net.add(
        "MaxUnpooling2D",
        net.add("NEG", maxima, out=Tensor(shape=maxima.shape)),
        places,
        out=Tensor(shape=(1, 4, 6, 5)),
        **how,
    )
    assert_close(simulate(cpu_kmodel(graph_of(net)), [net.feeds])[0], on_xnnpack(net))


def test_a_place_counts_along_the_rows_of_its_window():
    """As MediaPipe's kernel has it: the first of equal maxima, never the padding, and a tenth added."""
    x = np.float32([[-5, -1, -7], [-1, -2, -3], [-9, -4, -8]]).reshape(1, 3, 3, 1)
    net = one_op("MaxPoolingWithArgmax2D", fed(x), out=["float32"] * 2, custom=[SAME, 2, 2, 2, 2, 0])
    maxima, places = evaluate(graph_of(net), [x])
    assert (maxima.ravel().tolist(), places.ravel().tolist()) == ([-1, -3, -4, -8], pytest.approx([1.1, 2.1, 1.1, 0.1]))


@pytest.mark.parametrize("prefix", ["Flex", ""])
def test_a_loop_over_lists_gives_the_running_sums(prefix):
    kinds, x, item_shape = ["int32", "variant", "variant", "float32"], fed(normal(5, 1, 3)), [-1, 3]
    condition, body = (Net(*map(Tensor, kinds)) for _ in range(2))
    length = condition.add(f"{prefix}TensorListLength", condition.inputs[1], out="int32")
    condition.add("LESS", condition.inputs[0], length, out="bool")
    step, given, sums, total = body.inputs
    total = body.add("ADD", total, body.add(f"{prefix}TensorListGetItem", given, step, item_shape))
    sums = body.add(f"{prefix}TensorListSetItem", sums, step, total, out="variant")
    body.returning(body.add("ADD", step, 1, out="int32"), given, sums, total)
    net = Net()
    given = net.add(f"{prefix}TensorListFromTensor", x, item_shape, out="variant")
    sums = net.add(f"{prefix}TensorListReserve", item_shape, 6, out="variant")
    ends = net.add(
        "WHILE", 0, given, sums, np.zeros((1, 3)), condSubgraphIndex=condition, bodySubgraphIndex=body, out=kinds
    )
    net.add(f"{prefix}TensorListStack", ends[2], item_shape)
    (want,) = litert(one_op("CUMSUM", x, 0).to_bytes(), [x.feed])
    assert_close(evaluate(graph_of(net), [x.feed]), [np.pad(want, [(0, 1), (0, 0), (0, 0)])])
    with pytest.raises(CompileError, match="it is a list"):
        graph_of(net.returning(ends[2]))


def test_a_random_op_is_a_further_input_that_calibration_fills():
    net = Net()
    noise = net.add("RANDOM_STANDARD_NORMAL", [4, 8], out=Tensor(shape=(4, 8), name="noise"))
    net.add(
        "MUL", net.add("ADD", real(4, 8), noise), net.add("RANDOM_UNIFORM", [8], out=Tensor(shape=(8,), name="gain"))
    )
    report = compile_model(net.to_bytes(), {"target": "cpu"}, [normal(3, 4, 8)]).report
    assert [port["name"] for port in report["inputs"][1:]] == ["noise", "gain"]
    assert "uniform, from 0 to 1" in " ".join(report["warnings"])
    assert report["measurement"]["reference"] == "LiteRT" and report["accuracy"][0]["error"] < 1e-5


def test_a_file_from_vela_is_not_called_damaged():
    net = one_op("ethos-u", np.zeros(16, np.uint8), Tensor("uint8", (64,), name="scratch"), real(1, 8))
    with pytest.raises(CompileError, match=r"already compiled for Arm's Ethos-U.*before Vela"):
        graph_of(net)
