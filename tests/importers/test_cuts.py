"""Which cuts are offered, and starting a model at inner tensors."""

import json
import re

import numpy as np
import pytest

from compiler import compile_model
from compiler.errors import CompileError
from compiler.ir.ops import evaluate
from tests.importers.onnx_models import imported, parse, runtime

WEIGHTS = {"v": (8, 8), "w": (8, 8)}
SPEECH = """(float[T,8] x) => (float[n,8] y) {
    h = MatMul(x, v) a = Abs(h) total = ReduceSum<keepdims=0>(a) count = Cast<to=7>(total)
    frames = Range(zero, count, one) f = Cast<to=1>(frames) column = Unsqueeze(f, second)
    mean = ReduceMean(h, first) spread = Mul(column, mean) y = MatMul(spread, w) }"""


def refusal(body, **options):
    with pytest.raises(CompileError) as caught:
        imported(parse(f"(float[4,8] x) => (float[4,8] y) {{ {body} }}", **WEIGHTS), **options)
    return caught.value


def test_a_late_node_gets_a_cut_before_it():
    assert refusal("a = MatMul(x, v) b = MatMul(a, w) c = acme.Odd(b) y = Relu(c)").fix == {"output_names": ["b"]}


def test_an_early_node_gets_a_start_after_it_and_no_cut_that_would_behead_the_model():
    body = "r = Relu(x) a = acme.Odd(r) b = MatMul(a, v) y = MatMul(b, w)"
    error = refusal(body)
    assert '"input_names": ["a"]' in str(error) and "input_shapes" in str(error) and "output_names" not in str(error)
    model = parse(f"(float[4,8] x) => (float[4,8] y) {{ {body} }}", **WEIGHTS)
    graph = imported(model, input_names=["a"], input_shapes={"a": [4, 8]}).graph
    assert [(x.name, x.shape) for x in graph.inputs] == [("a", (4, 8))]


def test_an_invalid_node_gets_no_cut():
    error = refusal("a = MatMul(x, v) b = MatMul(a, w) y = MatMul(b, b)")
    assert not error.fix and "output_names" not in str(error)


def test_a_node_that_needs_a_fixed_size_gets_that_advice_and_no_cut():
    model = parse(
        "(float[T,1,8] x) => (float[T,1,1,2] y) { a = MatMul(x, v) y = RNN(a, w, r) }",
        v=(8, 8),
        w=(1, 2, 8),
        r=(1, 2, 2),
    )
    with pytest.raises(CompileError, match="one size, with shape_bucket_fix_var_map") as caught:
        imported(model, shape_bucket_range_info={"T": [2, 5]})
    assert not caught.value.fix


def test_nothing_is_offered_if_the_network_lies_between_two_nodes():
    error = refusal("r = Relu(x) a = acme.Odd(r) b = MatMul(a, v) c = acme.Odd(b) y = Relu(c)")
    assert not error.fix and "Export the model without that" in str(error)


def test_the_two_parts_of_a_split_together_are_the_model():
    model, ranges = parse(SPEECH, zero=0, one=1, first=[0], second=[1], **WEIGHTS), {"T": [2, 5]}
    with pytest.raises(CompileError, match='application computing "frames"') as caught:
        imported(model, shape_bucket_range_info=ranges)
    first, second = (json.loads(f"{{{text}}}") for text in re.findall(r"set (.*)\.", str(caught.value)))
    head = imported(model, shape_bucket_range_info=ranges, **first).graph
    tail = imported(model, shape_bucket_range_info={"length1": [1, 99]}, **second).graph
    x = np.random.default_rng(0).normal(size=(3, 8)).astype("f")
    values = dict(zip(head.output_names, evaluate(head, [x]), strict=True))
    values["frames"] = np.arange(values["count"])
    (got,) = evaluate(tail, [values[x.name] for x in tail.inputs])
    np.testing.assert_allclose(got, runtime(model).run(None, {"x": x})[0], rtol=1e-4, atol=1e-5)


def test_a_start_keeps_the_inputs_still_needed_and_is_compared_with_onnx_runtime():
    text = """(float[4,8] x, float[4,8] idle) => (float[4,4] y) {
        left, right = Split<axis=1, num_outputs=2>(x) n = Neg(idle) m = MatMul(n, v) t = Transpose(m)
        p = MatMul(x, t) s = Add(left, right) y = Sub(p, s) }"""
    model = parse(text, **WEIGHTS).SerializeToString()
    report = compile_model(model, {"target": "cpu", "input_names": ["t", "left"]}).report
    assert [(x["name"], x["shape"]) for x in report["inputs"]] == [("t", [8, 4]), ("left", [4, 4]), ("x", [4, 8])]
    assert report["measurement"]["reference"] == "ONNX Runtime" and report["accuracy"][0]["error"] < 1e-5


@pytest.mark.parametrize(
    ("names", "message"), [(["hiden"], 'makes "hiden".*It has "hidden"'), (["hidden", "a"], '"a", which the outputs')]
)
def test_a_start_that_is_missing_or_idle_is_named(names, message):
    assert re.search(message, str(refusal("a = Relu(x) hidden = Neg(a) y = Abs(hidden)", input_names=names)))
