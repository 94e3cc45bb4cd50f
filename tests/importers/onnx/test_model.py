"""Reading the file itself."""

import contextlib
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from compiler.errors import CompileError
from compiler.importers import import_model, inspect_model
from compiler.options import CompileOptions
from tests.importers.onnx_models import imported, parse

NETWORK = parse(
    """(float[1,2,6,6] x) => (float[1,8] y) {
        c = Conv<pads=[1,1,1,1], strides=[2,2]>(x, w) p = MaxPool<kernel_shape=[2,2]>(c) u = Resize(p, , k)
        s = Slice(u, a, b) t = Transpose<perm=[0,1,3,2]>(s) r = Reshape(t, n)
        v, y = Split<axis=1, num_outputs=2>(r) }""",
    w=(1, 2, 1, 1), k=[1.0, 1.0, 2.0, 2.0], a=[0, 0, 1, 1], b=[1, 1, 5, 5], n=[1, -1],
).SerializeToString()  # fmt: skip


@settings(max_examples=1000, derandomize=True, deadline=None, database=None)
@given(st.dictionaries(st.integers(0, len(NETWORK) - 1), st.integers(0, 255), min_size=1, max_size=3))
def test_damaged_file_is_read_or_refused_with_a_message(damage):
    data = bytes(damage.get(place, byte) for place, byte in enumerate(NETWORK))
    with contextlib.suppress(CompileError):
        summary = inspect_model(data)
        graph = import_model(data, CompileOptions()).graph
        assert not summary.unsupported
        assert list(graph.output_names) == [y.name for y in summary.outputs]


def test_file_cut_anywhere_in_its_graph_is_called_truncated():
    for length in range(1, NETWORK.index(b"acme") - 10):
        with pytest.raises(CompileError, match="truncated"):
            inspect_model(NETWORK[:length])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(float[2] x) => (float[2] y) { a = Add(x, y) y = Neg(a) }", "depends on itself"),
        ("(float[2] x) => (float[2] y) { y = Add(x, ghost) }", '"ghost", which nothing makes'),
        ("(float[2] x) => (float[2] y) { y = Neg(x) y = Abs(x) }", 'makes the tensor "y" twice'),
        ("(string[2] x) => (string[2] y) { y = Identity(x) }", 'Input "x" has type string'),
        ("(float[2] x) => (seq(float[2]) y) { y = SequenceConstruct(x, x) }", 'Output "y": it is a sequence'),
    ],
)
def test_graph_that_no_kmodel_can_stand_for_is_refused(text, message):
    with pytest.raises(CompileError, match=message):
        imported(parse(text))


def test_double_ports_become_float_with_a_warning():
    result = imported(parse("(double[2] x) => (double[2] y) { y = Neg(x) }"))
    assert [node.dtype for node in result.graph.nodes] == ["float32", "float32"]
    assert '"x" is double in the model, but float32 in the kmodel' in result.warnings[0]


def test_usual_model_is_read_without_the_slow_onnx_package():
    script = (
        "import sys, compiler.importers as i; i.inspect_model(sys.stdin.buffer.read()); print('onnx' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], input=NETWORK).strip() == b"False"
