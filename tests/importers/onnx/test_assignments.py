"""PyTorch's indexing, as its exporter writes it."""

import pytest

from compiler.errors import CompileError
from tests.importers.onnx_models import assert_matches_runtime, imported, ops_of, parse

CONSTANTS = {"zero": 0, "one": 1, "first": [0], "second": [1], "limit": 0.3, "table": (4,), "far": [3], "last": [-1]}
MASKED = """(float[L] x, float[L,3] w) => (float[L] y) {
    mask = Less(x, limit) [chooser] found = NonZero(mask) at = Transpose(found)
    a = GatherND(x, at) b = GatherND(w, at) shape = Shape(b) count = Gather(shape, zero)
    BODY
    y = ScatterND(x, at, new) }"""
ROW_BY_ROW = [
    "new = Exp(a)",
    "p = Softmax(b) c = CumSum(p, one) s = ReduceSum<keepdims=0>(c, second) new = Mul(s, a)",
    "size = Unsqueeze(count, first) new = Expand(limit, size)",
    # The index is in range only for the rows that are chosen.
    "r = Relu(a) d = Div(r, limit) f = Floor(d) e = Mul(f, f) g = Mul(e, f) i = Cast<to=7>(g) new = Gather(table, i)",
    """r = Range(zero, count, one) rows = Unsqueeze(r, second) s = Shape(rows) column = Expand(one, s)
    places = Concat<axis=1>(rows, column) c = ScatterND(b, places, a) new = ReduceMax<keepdims=0>(c, second)""",
]
MIXING = [
    "new = Softmax(a)",
    "new = CumSum(a, zero)",
    "m = ReduceMean(a) new = Sub(a, m)",
    "n = Cast<to=1>(count) new = Div(a, n)",
    "r = Range(zero, count, one) new = Cast<to=1>(r)",
    "end = Constant<value_ints=[-99]>() new = Slice(a, last, end, first, last)",
    "t = Transpose(b) u = Reshape(t, shape) new = ReduceMax<keepdims=0>(u, second)",
    "f = Cast<to=1>(at) new = Squeeze(f, second)",
]


@pytest.mark.parametrize("body", ROW_BY_ROW)
def test_assignment_through_a_mask_is_a_choice_among_all_rows(body):
    graph = assert_matches_runtime(parse(MASKED.replace("BODY", body), **CONSTANTS), {"L": [1, 9]})
    assert "scatter_nd" not in ops_of(graph)


@pytest.mark.parametrize("body", MIXING)
def test_a_function_that_mixes_or_counts_the_chosen_rows_is_refused_at_the_mask(body):
    with pytest.raises(CompileError, match=r'^NonZero "chooser": the size of its result depends on the data'):
        imported(parse(MASKED.replace("BODY", body), **CONSTANTS), input_shapes={"x": [9]})


@pytest.mark.parametrize("body", ["y = GatherND(x, at)", "s = Shape(at) y = Cast<to=1>(s)"])
def test_neither_the_chosen_rows_nor_their_count_can_be_an_output(body):
    text = f"(float[9] x) => (float[n] y) {{ m = Less(x, limit) f = NonZero(m) at = Transpose(f) {body} }}"
    with pytest.raises(CompileError, match="NonZero"):
        imported(parse(text, **CONSTANTS))


@pytest.mark.parametrize(
    ("places", "is_slab"),
    [
        ([[[0, 1], [0, 2]], [[1, 1], [1, 2]]], True),
        ([[[0, -2], [0, -1]], [[1, -2], [1, -1]]], True),
        ([[[0, -1], [0, 0]], [[1, -1], [1, 0]]], False),
        ([[[0, 1], [1, 1]], [[0, 2], [1, 2]]], False),
        ([[[0, 0], [0, 2]], [[1, 0], [1, 2]]], False),
    ],
)
def test_assignment_to_a_slice_is_a_concat(places, is_slab):
    text = "(float[2,4,3] x, float[2,2,3] new) => (float[2,4,3] y) { y = ScatterND(x, places, new) }"
    assert ("scatter_nd" not in ops_of(assert_matches_runtime(parse(text, places=places)))) == is_slab


@pytest.mark.parametrize(("batch", "width", "op"), [(1, 4, "gather"), (2, 4, "gather_nd"), (1, 3, "gather_elements")])
def test_an_index_repeated_along_its_row_takes_the_row(batch, width, op):
    text = f"""(float[{batch},3,4] x, int64[{batch},5,1] i) => (float[{batch},5,{width}] y) {{
        tiled = Tile(i, times) y = GatherElements<axis=1>(x, tiled) }}"""
    assert ops_of(assert_matches_runtime(parse(text, times=[1, 1, width])))[-1] == op
