from types import SimpleNamespace

import numpy as np
import pytest

from compiler.errors import CompileError
from compiler.importers import import_model, inspect_model
from compiler.ir.ops import evaluate
from compiler.options import parse_options
from compiler.preprocess.steps import preprocess
from compiler.report.schema import Port
from service.starters.presets import preset_options
from tests.user_files import save_convolution

PIXEL = np.array([255, 51, 0], np.uint8)


def for_inputs(name, *shapes, dtype="float32"):
    inputs = [Port(name="x", dtype=dtype, shape=shape) for shape in shapes]
    return preset_options(name, lambda: SimpleNamespace(inputs=inputs))


@pytest.mark.parametrize(
    ("name", "seen"),
    [("yolo", [1, 0.2, 0]), ("imagenet", [2.2489, -1.1429, -1.8044]), ("keras", [1, -0.6, -1])],
)
def test_the_model_sees_a_pixel_as_it_did_in_training(name, seen, tmp_path):
    model = save_convolution(tmp_path / "m.onnx", last="Identity")
    options = parse_options(preset_options(name, lambda: inspect_model(model)))
    graph, warnings = preprocess(import_model(model, options).graph, options, "NCHW")
    (output,) = evaluate(graph, [np.broadcast_to(PIXEL[:, None, None], (1, 3, 8, 8))])
    np.testing.assert_allclose(output[0, :, 0, 0], np.linspace(-1, 1, 12).reshape(4, 3) @ seen, atol=1e-3)
    assert warnings == []


def test_layout_and_open_sizes_come_from_the_model():
    options = for_inputs("yolo", ["batch", 192, "width", 3])
    assert (options["input_layout"], options["input_shapes"]) == ("NHWC", {"x": [1, 192, 320, 3]})
    assert "input_shapes" not in for_inputs("yolo", [1, 3, 640, 640])


@pytest.mark.parametrize(
    ("shapes", "dtype"), [([[1, 128]], "float32"), ([[1, 3, 8, 8]] * 2, "float32"), ([[1, 8, 8, 3]], "uint8")]
)
def test_an_image_preset_refuses_other_models(shapes, dtype):
    with pytest.raises(CompileError, match="takes one float image"):
        for_inputs("imagenet", *shapes, dtype=dtype)


def test_an_unknown_preset_lists_the_known():
    with pytest.raises(CompileError, match="yolo, imagenet"):
        for_inputs("yolov8")
