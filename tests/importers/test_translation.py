import onnx
import pytest

from compiler.errors import CompileError
from compiler.importers import inspect_model
from tests.importers.onnx_models import imported, ops_of, parse

DETECTOR = """(float[batch,L,4] x) => (int64[n,3] picked, float[batch,L,4] extra, float[m] late) {
    boxes = Relu(x) s = Sigmoid(x) scores = Transpose<perm=[0,2,1]>(s) extra = Neg(x)
    [nms] picked = NonMaxSuppression(boxes, scores, most) f = Cast<to=1>(picked) [riddle] late = acme.Riddle(f)
    [unused] dead = acme.Mystery(x) }"""
CUT = ["extra", "boxes", "scores"]


def test_one_message_lists_every_needed_node_and_a_cut_that_works():
    model, options = parse(DETECTOR, most=5), {"shape_bucket_fix_var_map": {"L": 6}}
    with pytest.raises(CompileError) as caught:
        imported(model, **options)
    message = str(caught.value)
    assert 'NonMaxSuppression "nms"' in message and 'acme.Riddle "riddle"' in message and "Mystery" not in message
    assert caught.value.fix == {"output_names": CUT}
    graph = imported(model, **options, **caught.value.fix).graph
    assert [y.shape for y in graph.outputs] == [(1, 6, 4), (1, 6, 4), (1, 4, 6)]


def test_inspection_says_the_same_without_ranges():
    summary = inspect_model(parse(DETECTOR, most=5).SerializeToString())
    assert summary.inputs[0].shape == ["batch", "L", 4]
    assert [(node.name, node.op) for node in summary.unsupported] == [
        ("nms", "NonMaxSuppression"),
        ("riddle", "acme.Riddle"),
    ]
    assert (summary.cut_output_names, summary.op_counts["Relu"]) == (CUT, 1)


def test_inspection_does_not_blame_a_node_for_sizes_that_it_made_up():
    model = parse("(float[1,L] x) => (float[1,2] y) { y = MatMul(x, w) }", w=(7, 2))
    assert inspect_model(model.SerializeToString()).unsupported == []


def test_invalid_node_is_named_with_its_fault():
    model = parse("(float[1,8,4,4] x) => (float[1,2,4,4] y) { [head] y = Conv(x, w) }", w=(2, 4, 1, 1))
    with pytest.raises(CompileError, match='Conv "head": weights have 4 input channels, but its input has 8'):
        imported(model)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Gather(x, i)", "constant index lies outside"),
        ("y = GatherND(x, i)", "constant index lies outside"),
        ("n = Cast<to=7>(x) y = Softmax(n)", "cannot compute with int64"),
        ('y = Elu<alpha="one">(x)', "alpha is not of type float"),
    ],
)
def test_fault_that_the_runtime_would_not_notice_is_refused(body, message):
    with pytest.raises(CompileError, match=message):
        imported(parse(f"(float[3,4] x) => (float[2] y) {{ {body} }}", i=[[0, 4]]))


def test_unknown_output_name_gets_the_nearest_tensors():
    with pytest.raises(CompileError, match=r'no tensor "score".*"scores"'):
        imported(parse(DETECTOR, most=5), input_shapes={"x": [1, 6, 4]}, output_names=["score"])


def test_long_chain_in_reverse_order_is_sorted_without_recursion():
    model = parse("(float[2] t0) => (float[2] t3000) { t1 = Neg(t0) }")
    model.graph.node.extend(onnx.helper.make_node("Neg", [f"t{i - 1}"], [f"t{i}"]) for i in range(3000, 1, -1))
    assert ops_of(imported(model).graph) == ["neg"] * 3000
