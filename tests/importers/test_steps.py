import pytest

from compiler.errors import CompileError
from tests.importers.onnx_models import assert_matches_runtime, imported, parse


def down_and_up(rows, columns):
    """Valid where the height is a multiple of `rows`, and the width of `columns`."""
    return parse(
        f"""(float[1,1,h,w] x) => (float[1,1,h,w] y) {{
        small = MaxPool<kernel_shape=[1,1], strides=[{rows},{columns}]>(x)
        large = Resize(small, , scales)
        y = Add(x, large) }}""",
        scales=[1.0, 1.0, rows, columns],
    )


def lengths(model, **ranges):
    return {v.name: list(v.lengths) for v in assert_matches_runtime(model, ranges).variables}


def test_each_range_gets_the_step_that_it_needs():
    assert lengths(down_and_up(2, 8), h=[8, 16], w=[10, 40]) == {"h": [8, 10, 12, 14, 16], "w": [16, 24, 32, 40]}
    assert lengths(down_and_up(1, 14), h=[3, 5], w=[14, 45]) == {"h": [3, 4, 5], "w": [14, 28, 42]}


def test_a_found_step_is_told():
    warnings = imported(down_and_up(1, 8), shape_bucket_range_info={"h": [2, 3], "w": [10, 44]}).warnings
    assert warnings == ['The model is not valid at every "w" from 10 to 44. The kmodel takes 16 to 40 in steps of 8.']


def test_frames_cut_by_a_reshape_give_their_length_as_the_step():
    model = parse("(float[n] x) => (float[m,160] y) { y = Reshape(x, frames) }", frames=[-1, 160])
    assert lengths(model, n=[100, 500]) == {"n": [160, 320, 480]}


@pytest.mark.parametrize("bounds", [[16, 64, 4], [9, 17]])
def test_a_given_step_or_a_range_with_one_valid_size_is_refused_without_a_cut(bounds):
    with pytest.raises(CompileError, match="check their min and step") as refusal:
        imported(down_and_up(1, 8), shape_bucket_range_info={"h": [2, 3], "w": bounds})
    assert refusal.value.fix == {}
