import pytest

from compiler.errors import CompileError
from compiler.importers.shapes import resolve_shapes
from compiler.importers.source import SourceTensor
from compiler.ir.dims import Variable, symbol
from compiler.ir.types import F32
from compiler.options import CompileOptions

L = symbol(Variable("L", 2, 8))
UNNAMED = symbol(Variable("-1", 2, 8))


def resolved(shapes, ranges=None, fixed=None, given=None):
    options = CompileOptions(
        shape_bucket_range_info=ranges or {}, shape_bucket_fix_var_map=fixed or {}, input_shapes=given or {}
    )
    inputs = [SourceTensor(name, F32, shape) for name, shape in zip("xy", shapes, strict=False)]
    result, warnings = resolve_shapes(inputs, options)
    return list(result.values()), warnings


@pytest.mark.parametrize(
    ("shapes", "options", "expected", "warning"),
    [
        ([("N", 3)], {}, [(1, 3)], "batch of 1"),
        ([("N", 3)], {"fixed": {"N": 4}}, [(4, 3)], None),
        ([("L", 3)], {"ranges": {"L": [2, 8]}}, [(L, 3)], None),
        ([("N", "L"), (2, "N", 4)], {"ranges": {"L": [2, 8]}}, [(1, L), (2, 1, 4)], "batch of 1"),
        ([("L", "batch", 4)], {"ranges": {"L": [2, 8]}}, [(L, 1, 4)], "batch of 1"),
        ([(None, None, 80)], {"ranges": {"-1": [2, 8]}}, [(1, UNNAMED, 80)], "batch of 1"),
        ([(None, 80)], {"ranges": {"-1": [2, 8]}}, [(UNNAMED, 80)], None),
        ([(1, None, None)], {"fixed": {"-1": 5}}, [(1, 5, 5)], "must be equal"),
        ([(1, None, None)], {"given": {"x": [1, 7, "L"]}, "ranges": {"L": [2, 8]}}, [(1, 7, L)], None),
        ([(1, "T"), (1, "T")], {"given": {"x": [-1, 9]}}, [(1, 9), (1, 9)], None),
        ([None], {"given": {"x": [2, 3]}}, [(2, 3)], None),
        ([(1, "L")], {"ranges": {"L": [4, 4]}}, [(1, 4)], None),
        ([(1, "L")], {"ranges": {"L": [8, 30, 8]}}, [(1, symbol(Variable("L", 8, 24, 8)))], "ends at 24"),
    ],
)
def test_open_dimensions_are_settled(shapes, options, expected, warning):
    result, warnings = resolved(shapes, **options)
    assert result == expected
    assert warning in warnings[0] if warning else not warnings


@pytest.mark.parametrize(
    ("shapes", "options", "message"),
    [
        ([(1, 3, "height", "width")], {}, r'leaves "height", "width" open.*\[1, 3, height, width\]'),
        ([("samples",)], {}, '"samples" open'),
        ([("frames", "batch", 4)], {}, '"frames" open'),
        ([(1, 3)], {"fixed": {"n": 1}}, r'"n", which is no open dimension.*"x" \[1, 3\]'),
        ([(1, "L")], {"ranges": {"L": [9, 2]}}, r"must be \[min, max\]"),
        ([(1, "L")], {"ranges": {"L": [1, 2]}, "fixed": {"L": 2}}, "both a range and a fixed size"),
        ([(1, "L")], {"ranges": {"L": [1, 2]}, "given": {"x": [1, 5]}}, "input_shapes has made 5"),
        ([(1, "L")], {"given": {"image": [1, 5]}}, '"image", but the model\'s inputs are "x"'),
        ([(1, "L")], {"given": {"x": [2, 5]}}, "Only open dimensions"),
        ([(1, "L")], {"given": {"x": [1, 5, 5]}}, r'the model has "x" \[1, L\]'),
        ([(1, "L")], {"given": {"x": [1, 0]}}, "at least 1"),
        ([None], {}, "does not state the shape"),
    ],
)
def test_options_that_do_not_fit_the_inputs_are_explained(shapes, options, message):
    with pytest.raises(CompileError, match=message):
        resolved(shapes, **options)


def test_range_under_a_wrong_name_is_offered_under_the_right_one():
    with pytest.raises(CompileError, match=r"seq_len.*width") as caught:
        resolved([(1, "width")], ranges={"seq_len": [1, 12]})
    assert caught.value.fix == {"shape_bucket_range_info": {"width": [1, 12]}}
