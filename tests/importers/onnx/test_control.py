"""Subgraphs and local functions, and the limits on what they unroll or fold to."""

import tracemalloc

import numpy as np
import pytest

from compiler.errors import CompileError
from tests.importers.onnx_models import assert_matches_runtime, imported, ops_of, parse

BRANCHES = (
    "If<then_branch = t () => (float[2,L] a) { a = Relu(x) }, else_branch = e () => (float[2,L] b) { b = Neg(x) }>"
)
DOUBLING = """Loop<body = b (int64 i, bool c, float[3] s) => (bool go, float[3] next) {
    next = Add(s, s) size = Abs(next) top = ReduceMax<keepdims=0>(size) go = Less(top, limit) }>"""


@pytest.mark.parametrize(("bound", "ops"), [(3, ["clamp"]), (20, ["neg"])])
def test_if_on_a_shape_keeps_one_branch(bound, ops):
    text = f"(float[2,L] x) => (float[2,L] y) {{ n = Shape<start=1>(x) c = Greater(n, k) y = {BRANCHES}(c) }}"
    assert ops_of(assert_matches_runtime(parse(text, k=[bound]), {"L": [4, 9]})) == ops


@pytest.mark.parametrize("test", ["n = Shape<start=1>(x) c = Greater(n, k)", "m = ReduceSum(x) c = Less(m, z)"])
def test_if_that_is_decided_at_run_time_selects(test):
    text = f"(float[2,L] x) => (float[2,L] y) {{ {test} y = {BRANCHES}(c) }}"
    assert_matches_runtime(parse(text, k=[6], z=0.0), {"L": [4, 9]})


def test_loop_carries_state_reads_outer_tensors_and_stacks_outputs():
    text = """(float[4,3] x) => (float[3] y, float[4,3] z) {
        y, z = Loop<body = b (int64 i, bool c, float[3] s) => (bool go, float[3] next, float[3] seen) {
            row = Gather(x, i) next = Mul(s, row) seen = Tanh(next) go = Identity(c) }>(n, yes, start) }"""
    assert_matches_runtime(parse(text, n=4, yes=True, start=(3,)))


def test_bounded_loop_may_end_early_on_the_data():
    text = f"(float[3] x) => (float[3] y) {{ y = {DOUBLING}(n, yes, x) }}"
    assert_matches_runtime(parse(text, n=12, yes=True, limit=20.0))


def test_while_loop_on_the_data_is_refused_with_the_cut_before_it():
    text = f"(float[3] x) => (float[3] y) {{ r = Relu(x) [search] y = {DOUBLING}(n, yes, r) }}"
    with pytest.raises(CompileError, match='Loop "search": when it ends depends on the data') as caught:
        imported(parse(text, n=np.iinfo(np.int64).max, yes=True, limit=20.0))
    assert caught.value.fix == {"output_names": ["r"]}


def test_scan_follows_axes_and_directions():
    text = """(float[2] s, float[2,5] x) => (float[2] y, float[2,5] z) {
        y, z = Scan<num_scan_inputs=1, scan_input_axes=[1], scan_input_directions=[1], scan_output_axes=[-1],
            body = b (float[2] a, float[2] row) => (float[2] next, float[2] seen) {
                next = Sub(row, a) seen = Neg(next) }>(s, x) }"""
    assert_matches_runtime(parse(text))


def test_local_functions_nest_and_pass_attributes():
    text = """(float[2,3] x) => (float[2,3] y) { a = acme.Twice<slope=0.3>(x) [head] y = acme.Leak(a) }
        <domain: "acme", opset_import: ["": 18]>
        Leak <slope: float = 0.1> (p) => (q) { n = Neg(p) q = LeakyRelu<alpha: float = @slope>(n) }
        <domain: "acme", opset_import: ["": 18, "acme": 1]>
        Twice <slope> (p) => (q) { m = acme.Leak<slope: float = @slope>(p) q = acme.Leak<slope: float = @slope>(m) }"""
    (y,) = assert_matches_runtime(parse(text)).outputs
    assert (y.name, y.inputs[0].name) == ("y", "head/n")


@pytest.mark.parametrize(
    ("body", "message"),
    [("q = acme.F(p)", "nested over 32 deep"), ("[deep] q = acme.Mystery(p)", 'acme.Mystery "deep"')],
)
def test_faults_inside_a_function_are_named(body, message):
    header = '<domain: "acme", opset_import: ["": 18, "acme": 1]>'
    with pytest.raises(CompileError, match=message):
        imported(parse(f"(float[2] x) => (float[2] y) {{ y = acme.F(x) }} {header} F (p) => (q) {{ {body} }}"))


def test_unsupported_node_in_a_branch_counts_only_if_it_may_run():
    branches = "then_branch = t () => (float[2] a) { [nms] a = acme.Nms(x) }, else_branch = e () => (float[2] x) {}"
    assert imported(parse(f"(float[2] x) => (float[2] y) {{ y = If<{branches}>(c) }}", c=False)).graph.outputs
    with pytest.raises(CompileError, match=r'(?s)acme.Any "c".*If "y": its inner acme.Nms "nms"'):
        imported(parse(f"(float[2] x) => (float[2] y) {{ c = acme.Any(x) y = If<{branches}>(c) }}"))


def test_nested_loops_stop_at_the_limit(monkeypatch):
    monkeypatch.setattr("compiler.importers.onnx.scope.MAX_UNROLLED_NODES", 500)
    inner = "Loop<body = j (int64 k, bool d, float[3] t) => (bool d, float[3] u) { u = Neg(t) }>(n, , s)"
    outer = f"Loop<body = b (int64 i, bool c, float[3] s) => (bool c, float[3] v) {{ v = {inner} }}>(n, , x)"
    with pytest.raises(CompileError, match="unroll to over 500 nodes"):
        imported(parse(f"(float[3] x) => (float[3] y) {{ y = {outer} }}", n=4000))


@pytest.mark.parametrize(
    "huge",
    [
        "c = ConstantOfShape(square)",
        "c = ConstantOfShape(vast)",
        "c = Tile(cell, square)",
        "c = Expand(cell, square)",
        "c = Range(zero, many, one)",
    ],
)
def test_huge_constant_is_refused_before_it_is_allocated(huge):
    text = f"(float[1] x) => (float[1] y) {{ {huge} s = ReduceSum<keepdims=0>(c) y = Add(x, s) }}"
    model = parse(text, square=[15_000] * 2, vast=[1 << 40] * 2, cell=(1, 1), zero=0.0, one=1.0, many=2e8)
    tracemalloc.start()
    with pytest.raises(CompileError, match=r'"c": .*(limit|too large)'):
        imported(model)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 << 20
