"""A YOLO that ends in non-maximum suppression."""

import numpy as np
import pytest

from compiler import compile_model
from compiler.errors import CompileError
from compiler.ir.ops import evaluate
from tests.importers.onnx_models import imported, parse, runtime

HEAD = """c = Conv(x, w) flat = Reshape(c, rows) near, far, logits, extra = Split<axis=1, num_outputs=4>(flat)
    low = Sub(anchors, near) high = Add(anchors, far) sum = Add(low, high) centre = Div(sum, two) size = Sub(high, low)
    boxes = Concat<axis=1>(HALVES) scaled = Mul(boxes, strides) scores = Sigmoid(logits)
    detections = Concat<axis=1>(scaled, scores) head = Concat<axis=1>(detections, extra) masks = Relu(c)"""
TAIL = """turned = Transpose<perm=[0,2,1]>(head) b, rest = Split<axis=2, num_outputs=2>(turned)
    s = Transpose<perm=[0,2,1]>(rest) y = NonMaxSuppression(b, s, most)"""
CONSTANTS = {"w": (8, 3, 1, 1), "rows": [1, 8, 16], "anchors": (1, 2, 16), "strides": (1, 16), "two": 2.0, "most": [9]}


def yolo(halves, output="int64[n,3] y", tail=TAIL):
    body = HEAD.replace("HALVES", halves)
    return parse(f"(float[1,3,4,4] x) => ({output}, float[1,8,4,4] masks) {{ {body} {tail} }}", **CONSTANTS)


@pytest.mark.parametrize("halves", ["low, high", "centre, size"])
def test_it_gives_the_outputs_of_the_plain_export_and_says_so(halves):
    result, x = imported(yolo(halves)), np.random.default_rng(0).normal(size=(1, 3, 4, 4)).astype("f")
    plain = runtime(yolo("centre, size", "float[1,8,16] head", "")).run(None, {"x": x})
    assert result.graph.output_names == ("raw_head", "masks")
    assert 'In place of "y", the kmodel gives "raw_head"' in result.warnings[0]
    for got, want in zip(evaluate(result.graph, [x]), plain, strict=True):
        np.testing.assert_allclose(got, want, atol=1e-5)


def test_the_kmodel_is_compared_with_the_same_head_on_onnx_runtime():
    report = compile_model(yolo("low, high").SerializeToString(), {"target": "cpu"}).report
    assert report["measurement"]["reference"] == "ONNX Runtime" and report["accuracy"][0]["error"] < 1e-5


def test_a_cut_of_the_users_own_is_left_alone():
    assert imported(yolo("low, high"), output_names=["head"]).warnings == []


def test_boxes_of_an_unknown_form_are_not_taken_for_a_raw_head():
    with pytest.raises(CompileError, match="NonMaxSuppression"):
        imported(yolo("near, far"))
