"""Every output follows its input from frame to frame, on one interpreter."""

import numpy as np
import pytest

from compiler.ir.dims import Variable, resolve, symbol
from compiler.ir.ops import const, make
from compiler.ir.types import F16, F32
from compiler.targets.cpu import fit_ports
from tests.oracle import cpu_kmodel, graph_of, placeholder
from tests.targets.cpu.board import last_frames

COUNT = symbol(Variable("count", 1, 4))
DELIVERED = {
    (): (1, 1),
    (1,): (1, 1),
    (2,): (2,),
    (1, 1): (1, 1),
    (2, 3, 1, 2, 2): (2, 3, 1, 2, 2),
    (2, 3, 1, 2, 2, 1): (2, 3, 1, 2, 2, 1),
    (2, 3, 1, 2, 2, 2): (6, 1, 2, 2, 2),
    (1, 2, 3, 2, 2, 1, 1): (6, 2, 2, 1, 1),
    (2, COUNT, 1, 2, 2, 2): (6, 1, 2, 2, 2),
}


def frames(shape, dtype="float32"):
    first = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    return [[np.asarray(first + offset, dtype)] for offset in (1, 5)]


def doubled(shape, dtype="float32"):
    x = placeholder("x", shape, dtype)
    return graph_of([x], [make("add", x, x)])


def test_the_second_frame_gets_its_own_result_in_the_nearest_shape_that_allows_it():
    cases = [(shape, dtype) for shape in DELIVERED for dtype in ("float32", "int64", "uint8")]
    jobs = [(cpu_kmodel(fit_ports(doubled(s, t))[0]), frames(resolve(s, {"count": 3}), t)) for s, t in cases]
    for (shape, _), (_, (_, (second,))), (got,) in zip(cases, jobs, last_frames(jobs), strict=True):
        np.testing.assert_array_equal(got, (2 * second).reshape(DELIVERED[shape]), strict=True)


def test_one_value_that_is_an_input_a_constant_or_given_twice():
    x = placeholder("x", (1,))
    y = make("neg", x)
    graph, warnings = fit_ports(graph_of([x], [x, const(7.0, F32), y, y]))
    inputs = frames((1,))
    (got,) = last_frames([(cpu_kmodel(graph), inputs)])
    assert [array.tolist() for array in got] == [[[5]], [[7]], [[-5]], [[-5]]]
    assert len(warnings) == 4


def test_an_open_length_keeps_its_shape_and_the_warning_gives_the_cure_for_length_1():
    graph, (warning,) = fit_ports(doubled((COUNT,)))
    got = last_frames([(cpu_kmodel(graph), frames((length,))) for length in (2, 3)])
    assert [y.tolist() for (y,) in got] == [[10, 12], [10, 12, 14]]
    assert '"y0" can have the shape [1]' in warning and "shape_bucket_fix_var_map" in warning


def test_a_float16_output_becomes_float32_with_the_same_values():
    x = placeholder("x", (2,))
    graph, (warning,) = fit_ports(graph_of([x], [make("cast", make("div", x, 3), dtype=F16)]))
    ((got,),) = last_frames([(cpu_kmodel(graph), frames((2,)))])
    np.testing.assert_array_equal(got, np.float16([5 / 3, 2]).astype(F32), strict=True)
    assert warning.startswith('Output "y0" is float32 instead of float16')


@pytest.mark.parametrize(("shape", "words"), [((), "crash"), ((1,), "[1, 1] instead of [1], or the board's")])
def test_the_warning_names_the_output_and_the_fault(shape, words):
    (warning,) = fit_ports(doubled(shape))[1]
    assert '"y0"' in warning and words in warning


def test_outputs_that_the_board_can_deliver_are_left_alone():
    for shape in (1, 10), (1, COUNT), (COUNT + 1,):
        graph = doubled(shape)
        fitted, warnings = fit_ports(graph)
        assert fitted.outputs == graph.outputs and not warnings
