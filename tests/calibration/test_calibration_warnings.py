"""Mistakes on which the kmodel and the source model agree, so that no measure of accuracy shows them."""

import numpy as np
import pytest

from compiler import CompileOptions, compile_model
from compiler.calibration import detection_warnings
from compiler.importers import import_model
from tests.calibration.sets import scene, waves
from tests.oracle import onnx_model

FRAMES = np.stack([np.asarray(scene(seed)).transpose(2, 0, 1) for seed in range(4)])
RESCALES = "m = Div(x, half)  n = Sub(m, one)"


@pytest.mark.parametrize(
    ("opening", "scaling", "warning"),
    [
        (RESCALES, {"input_range": [0, 255]}, None),
        (RESCALES, {"input_range": [-1, 1]}, "already normalises"),
        (RESCALES, {"input_range": [0, 1]}, "already normalises"),
        ("n = Identity(x)", {"input_range": [0, 1], "mean": [0.5], "std": [0.5]}, None),
        ("n = Identity(x)", {"input_range": [0, 1], "mean": [127.5], "std": [127.5]}, "nearly constant"),
    ],
)
def test_preprocessing_that_loses_the_picture_is_reported(opening, scaling, warning):
    text = f"""g (float[1,3,16,24] x) => (float[1,8,14,22] y) <float half = {{127.5}}, float one = {{1}}>
        {{ {opening}  y = Conv(n, w) }}"""
    options = {"target": "cpu", "preprocess": True, "input_type": "uint8"} | scaling
    said = " ".join(compile_model(onnx_model(text, w=(8, 3, 3, 3)), options, FRAMES).report["warnings"])
    assert [w for w in ("already normalises", "nearly constant") if w in said] == ([warning] if warning else [])


@pytest.mark.parametrize(("bias", "warns"), [(-12, True), (-1, False)])
def test_a_detector_that_detects_nothing_is_reported(bias, warns):
    text = """g (float[1,8,16,16] x) => (float[1,7,256] y) <int64[3] flat = {1, -1, 256}> {
        boxes = Conv(x, w1)  logits = Conv(x, w2, b)  scores = Sigmoid(logits)
        both = Concat<axis=1>(boxes, scores)  y = Reshape(both, flat) }"""
    model = onnx_model(text, w1=(4, 8, 1, 1), w2=(3, 8, 1, 1), b=np.full(3, bias, "f"))
    warnings = detection_warnings(import_model(model, CompileOptions()).graph, [[x] for x in waves(4, 1, 8, 16, 16)])
    assert ["detects nothing" in text for text in warnings] == [True] * warns
