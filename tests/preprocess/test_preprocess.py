import numpy as np
import pytest
from PIL import Image

from compiler.errors import CompileError
from compiler.ir.dims import Variable, symbol
from compiler.ir.graph import Graph
from compiler.ir.ops import evaluate, make
from compiler.ir.types import I8, TensorType
from compiler.options import CompileOptions
from compiler.preprocess.steps import preprocess

rng = np.random.default_rng(0)
BYTES = {"input_type": "uint8", "input_range": [0, 1]}


def port(name, *shape, dtype="float32"):
    return make("input", name=name, type=TensorType(np.dtype(dtype), shape)).named(name)


def identity(*inputs):
    """A model that returns what it is given, which shows what preprocessing gave it."""
    return Graph(inputs, inputs, tuple(f"{x.name}_out" for x in inputs))


def prepared(graph, layout="NCHW", **options):
    return preprocess(graph, CompileOptions(**{"preprocess": True, **options}), layout)


def seen(frame, *shape, layout="NCHW", **options):
    graph, _ = prepared(identity(port("x", *shape)), layout, **options)
    assert (graph.inputs[0].name, graph.inputs[0].shape, graph.inputs[0].dtype) == ("x", frame.shape, frame.dtype)
    return evaluate(graph, [frame])[0]


def frame(*shape):
    return rng.integers(0, 256, shape).astype(np.uint8)


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("input_layout", ["NHWC", "0,3,1,2"])
def test_the_steps_run_in_nncase_s_order(layout, input_layout):
    """The expected values are those of nncase 2.11.0 on this frame."""
    pixels = np.tile(np.array([255, 51, 0], np.uint8), (1, 5, 16, 1))
    options = {"swapRB": True, "letterbox_value": 7, "mean": [0.1, 0.2, 0.3], "std": [0.5, 1, 2], **BYTES}
    shape = (1, 3, 8, 8) if layout == "NCHW" else (1, 8, 8, 3)
    got = seen(pixels, *shape, layout=layout, input_shape=[1, 5, 16, 3], input_layout=input_layout, **options)
    want = np.tile([13.8, 6.8, 3.35], (1, 8, 8, 1))
    want[:, 3:5] = -0.2, 0, 0.35
    np.testing.assert_allclose(got.transpose(0, 2, 3, 1) if layout == "NCHW" else got, want, atol=1e-5)


@pytest.mark.parametrize(
    ("dtype", "limits", "want"),
    [
        ("uint8", [-1, 1], [-1.0039, 0, 0.9961]),
        ("int8", [-1, 1], [-1.0039, 0, 0.9961]),
        ("uint8", [0, 255], [0, 128, 255]),
        ("int8", [0, 1], [0, 0.502, 1]),
        ("uint8", [10, 20], [10, 15.0196, 20]),
    ],
)
def test_integers_span_the_input_range(dtype, limits, want):
    levels = (np.array([[0, 128, 255]]) + np.iinfo(dtype).min).astype(dtype)
    np.testing.assert_allclose(seen(levels, 1, 3, input_type=dtype, input_range=limits)[0], want, atol=1e-4)


def test_integers_with_no_range_are_taken_as_they_are_with_a_warning():
    graph, (warning,) = prepared(identity(port("x", 2)), input_type="int8")
    assert evaluate(graph, [np.array([-128, 7], np.int8)])[0].tolist() == [-128, 7]
    assert "no input_range" in warning


def test_a_letterbox_enlarges_bilinearly_and_puts_the_odd_column_on_the_right():
    image = rng.random((4, 3)).astype(np.float32)
    got = seen(image[None, None], 1, 1, 8, 9, input_shape=[1, 1, 4, 3], letterbox_value=-1)
    enlarged = np.asarray(Image.fromarray(image).resize((6, 8), Image.Resampling.BILINEAR))
    np.testing.assert_allclose(got[0, 0], np.pad(enlarged, ((0, 0), (1, 2)), constant_values=-1), atol=1e-6)


def test_four_channels_each_get_their_own_mean_and_alpha_stays_last():
    pixels = frame(1, 4, 2, 2).astype(np.float32)
    got = seen(pixels, 1, 4, 2, 2, swapRB=True, mean=[1, 2, 3, 4], std=[2])
    np.testing.assert_allclose(got, (pixels[:, [2, 1, 0, 3]] - np.array([1, 2, 3, 4])[:, None, None]) / 2)


def test_a_grey_image_takes_three_equal_values_and_ignores_the_swap():
    pixels = frame(1, 1, 5, 5).astype(np.float32)
    np.testing.assert_allclose(seen(pixels, 1, 1, 5, 5, swapRB=True, mean=[8] * 3, std=[4] * 3), (pixels - 8) / 4)


def test_an_onnx_model_with_its_channels_last_is_normalised_along_them():
    pixels = frame(1, 6, 5, 3)
    np.testing.assert_allclose(seen(pixels, 1, 6, 5, 3, mean=[1, 2, 3], **BYTES), pixels / 255 - [1, 2, 3], atol=1e-6)


def test_open_dimensions_stay_open():
    graph, _ = prepared(identity(port("x", 1, 3, 4, symbol(Variable("w", 2, 9)))), input_layout="NHWC", **BYTES)
    for width in 2, 9:
        pixels = frame(1, 4, width, 3)
        np.testing.assert_allclose(evaluate(graph, [pixels])[0], pixels.transpose(0, 3, 1, 2) / 255, atol=1e-6)


def test_shared_settings_reach_the_images_and_nothing_else():
    model = identity(port("ids", 1, 4, dtype="int64"), port("l", 1, 3, 4, 4), port("r", 1, 3, 4, 4), port("h", 1, 8))
    graph, (warning,) = prepared(model, **BYTES)
    assert [x.dtype.name for x in graph.inputs] == ["int64", "uint8", "uint8", "float32"]
    assert '"l", "r" and not to "ids", "h"' in warning


def test_each_input_may_have_its_own_settings():
    model = identity(port("image", 1, 3, 2, 2), port("depth", 1, 1, 2, 2))
    graph, warnings = prepared(model, preprocess_inputs={"depth": {"std": [4]}}, **BYTES)
    image, depth = evaluate(graph, [np.full((1, 3, 2, 2), 51, np.uint8), np.full((1, 1, 2, 2), 10, np.float32)])
    assert (image.max(), depth.max(), warnings) == (pytest.approx(0.2), 2.5, [])


def quantised_model():
    x = port("x", 1, 2, 2, 3, dtype="int8")
    return Graph((x,), (make("dequantize", x, scale=1 / 64, zero=-1),), ("y",))


def test_a_quantised_model_takes_camera_bytes_on_its_own_grid():
    graph, warnings = prepared(quantised_model(), "NHWC", input_type="uint8", input_layout="NCHW")
    pixels = frame(1, 3, 2, 2)
    np.testing.assert_array_equal(evaluate(graph, [pixels])[0], (pixels.transpose(0, 2, 3, 1) - 127.0) / 64)
    assert (graph.outputs[0].op, graph.outputs[0]["dtype"], warnings) == ("fake_quant", I8, [])


def test_a_quantised_model_takes_normalised_frames():
    graph, _ = prepared(quantised_model(), "NHWC", mean=[0.5], std=[0.5], **BYTES)
    pixels = frame(1, 2, 2, 3)
    np.testing.assert_allclose(evaluate(graph, [pixels])[0], pixels / 127.5 - 1, atol=1 / 128)


def test_output_layout_alone_leaves_the_inputs_as_they_are():
    graph, _ = prepared(quantised_model(), "NHWC", output_layout="NCHW")
    assert (str(graph.inputs[0].type), graph.outputs[0].shape) == ("int8[1,2,2,3]", (1, 3, 2, 2))


@pytest.mark.parametrize(
    ("wanted", "shapes"),
    [("NHWC", [(1, 4, 5, 3), (1, 2, 7)]), ("NCHW", [(1, 3, 4, 5), (1, 2, 7)]), ("0,2,1", [(1, 3, 4, 5), (1, 7, 2)])],
)
def test_output_layout_transposes_the_outputs_of_its_rank(wanted, shapes):
    graph, _ = prepared(identity(port("a", 1, 3, 4, 5), port("b", 1, 2, 7)), output_layout=wanted)
    assert [y.shape for y in graph.outputs] == shapes


@pytest.mark.parametrize("usual", ["NCHW", "NHWC"])
@pytest.mark.parametrize("wanted", ["NCHW", "NHWC"])
def test_output_layout_goes_by_the_layout_that_each_output_has(usual, wanted):
    x = port("x", 1, 6, 5, 3)
    planes = make("conv", make("transpose", x, perm=(0, 3, 1, 2)), np.ones((7, 3, 1, 1), "f"), np.zeros(7, "f"))
    pixels = make("sigmoid", make("transpose", planes, perm=(0, 2, 3, 1)))
    mask = make("reshape", make("reduce", planes, kind="max", axes=(1,)), shape=(1, 6, 5, 1))
    untraceable = make("reshape", make("reshape", x, shape=(90,)), shape=(1, 3, 15, 2))
    graph, _ = prepared(Graph((x,), (planes, pixels, mask, untraceable), tuple("abcd")), usual, output_layout=wanted)
    sizes = [
        dict(zip("NCHW", shape, strict=True)) for shape in [(1, 7, 6, 5), (1, 7, 6, 5), (1, 1, 6, 5), (1, 2, 3, 15)]
    ]
    assert [y.shape for y in graph.outputs] == [tuple(map(size.get, wanted)) for size in sizes]


def test_options_with_no_effect_are_pointed_out():
    model = identity(port("x", 1, 3))
    graph, (warning,) = prepared(model, preprocess=False, mean=[1], output_layout="NHWC")
    assert graph is model
    assert "no effect" in warning and "mean, output_layout" in warning
    assert prepared(model, preprocess=False, mean=[0, 0, 0], std=[1, 1, 1])[1] == []
    assert "no output has 4 axes" in prepared(model, output_layout="NHWC")[1][0]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"mean": [1, 2]}, "mean has 2 values for 3"),
        ({"std": [1, 0, 1]}, "no finite result"),
        ({"input_type": "uint8", "input_range": [1, 0]}, "low below high"),
        ({"input_type": "uint8", "input_range": [255]}, "low below high"),
        ({"input_layout": "0,1,1,2"}, "not an order of 4 axes"),
        ({"output_layout": "0,2"}, "output_layout"),
        ({"input_shape": [2, 3, 8, 8]}, "Only an image's height and width"),
        ({"input_shape": [1, 3, 1 << 20, 1 << 20]}, "over the limit"),
        ({"preprocess_inputs": {"y": {}}}, 'inputs are "x"'),
    ],
)
def test_bad_settings_are_named(options, cause):
    with pytest.raises(CompileError, match=cause):
        prepared(identity(port("x", 1, 3, 8, 8)), **options)


@pytest.mark.parametrize(
    "options",
    [
        {"input_shape": [1, 6, 6, 3]},
        {"input_shape": [3, 6, 6]},
        {"preprocess_inputs": {"x": {"input_shape": [3, 6, 6]}}},
    ],
)
def test_the_offered_fix_cures_a_shape_that_does_not_fit(options):
    model = identity(port("x", 1, 3, 8, 8))
    with pytest.raises(CompileError) as refused:
        prepared(model, **options)
    assert prepared(model, **options | refused.value.fix)[0].inputs[0].type.size == 3 * 6 * 6
