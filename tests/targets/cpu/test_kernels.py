"""Each op's CPU code, on the vendor's simulator, against the NumPy evaluator."""

import numpy as np
import pytest

from compiler.errors import CompileError
from compiler.ir.builders.selection import window
from compiler.ir.dims import Variable, symbol
from compiler.ir.ops import OPS, make
from compiler.ir.ops.elementwise import UNARY
from compiler.kmodel import read_kmodel
from compiler.targets.cpu.isa import decode
from tests.oracle import assert_match_evaluator, cpu_kmodel, graph_of, placeholder
from tests.random_graphs import DRAWN_OPS, single_op
from tests.targets.cpu.board import last_frames

EDGES = np.array(
    [
        0,
        -0.0,
        0.5,
        -0.5,
        1.5,
        -1.5,
        2.5,
        -2.5,
        1e-6,
        -1e-6,
        20,
        -20,
        88.6,
        100,
        -100,
        5e6 + 0.5,
        3e9,
        -3e9,
        1e30,
        -1e30,
    ],
    np.float32,
)
NOT_FINITE = np.array([np.inf, -np.inf, np.nan], np.float32)


def case(build, *arrays):
    inputs = [placeholder(f"x{index}", array.shape, array.dtype) for index, array in enumerate(arrays)]
    return graph_of(inputs, [build(*inputs)]), [list(arrays)]


def op_case(op, *arrays, **attributes):
    return case(lambda *inputs: make(op, *inputs, **attributes), *arrays)


@pytest.mark.parametrize("is_open", [False, True])
@pytest.mark.parametrize("elementwise", [False, True])
def test_every_op_matches_the_evaluator(elementwise, is_open):
    ops = [op for op in DRAWN_OPS if OPS[op].elementwise == elementwise]
    cases = [single_op(op, seed, is_open) for op in ops for seed in range(4 if elementwise else 20)]
    assert_match_evaluator([(graph, samples[:: max(1, len(samples) // 3)]) for graph, samples in cases])


def test_unary_functions_at_their_edges_in_both_the_vector_loop_and_its_tail():
    ops = [op for op in UNARY if op not in ("not", "elu", "leaky_relu", "clamp", "fake_quant", "sin", "cos", "sign")]
    values = np.concatenate([EDGES, NOT_FINITE])
    assert_match_evaluator([op_case(op, x) for op in ops for x in (np.tile(values, 8), *np.array_split(values, 4))])


def test_large_integers_stay_exact():
    x, y = np.array([2**60 + 1, -(2**60) - 3, 2**24 + 1]), np.array([7, 10, -2])
    unary = [op_case(op, x) for op in ("abs", "neg", "sign")]
    assert_match_evaluator(unary + [op_case(op, x, y) for op in ("mod", "floor_mod", "div", "floor_div", "max")])


def test_float_remainder_of_a_huge_quotient_or_an_infinite_divisor():
    assert_match_evaluator([op_case("mod", np.float32([1e20, -7.5, 3, np.inf]), np.float32([3, 2, np.inf, 2]))])


def test_quantize_saturates_and_rounds_ties_to_even_before_it_adds_the_zero_point():
    x = np.concatenate([EDGES, NOT_FINITE[:2]])
    assert_match_evaluator([op_case("quantize", x, scale=1.0, zero=3, dtype=np.dtype(t)) for t in ("uint8", "int8")])


def test_searches_among_ties_near_ties_and_infinities():
    rows = np.float32([[1, 1, 1, 1, 1], [0, 2e-7, 1e-7, 0, 0], [-np.inf] * 5, [np.inf, 3, np.inf, 3, -np.inf]])
    cases = [op_case("arg_reduce", rows, kind=kind, axis=1, last=last) for kind in ("max", "min") for last in (0, 1)]
    assert_match_evaluator(cases + [op_case("top_k", rows, k=3, axis=1, largest=largest) for largest in (False, True)])


@pytest.mark.parametrize("dtype", ["float32", "int64", "uint8"])
def test_top_k_of_long_rows_takes_the_earliest_of_equal_values(dtype):
    random = np.random.default_rng(0)
    rows = np.stack([random.integers(0, levels, 900) for levels in (1, 3, 40, 250)]).astype(dtype)
    rows[1] = np.sort(rows[1])
    if dtype == "float32":
        rows[0], rows[0, 500:503], rows[2, ::50] = -np.inf, 0, np.inf
    assert_match_evaluator(
        [
            op_case("top_k", x, k=k, axis=1, largest=largest)
            for x, k in ((rows, 30), (rows[2:3], 50), (rows, 1), (rows[:, :40], 40))
            for largest in (False, True)
        ]
    )


def test_bit_cast_keeps_every_bit_of_zeros_subnormals_and_infinities():
    x = np.concatenate([EDGES, np.float32([np.inf, -np.inf, 1e-45, -3e-39, 2.0**-126, np.finfo("f").max])])
    pairs = (x, "int32"), (x, "uint32"), (x.view("int32"), "float32"), (x.view("uint32"), "float32")
    jobs = [(cpu_kmodel(op_case("bit_cast", a, dtype=np.dtype(to))[0]), [[a]]) for a, to in pairs]
    assert [y.tobytes() for (y,) in last_frames(jobs)] == [x.tobytes()] * 4


def test_floor_mod_by_a_constant_takes_the_divisors_sign():
    x, divisors = placeholder("x", (9, 1), "int64"), np.array([3, -3, 80])
    assert_match_evaluator([(graph_of([x], [make("floor_mod", x, divisors)]), [[np.arange(-4, 5)[:, None]]])])


def test_log_softmax_does_not_underflow():
    assert_match_evaluator([op_case("log_softmax", np.float32([[0, -500, 300], [1, -np.inf, 2]]), axis=1)])


def test_a_mean_over_windows_that_lie_wholly_in_the_padding():
    x, geometry = np.float32([[[[1, 2], [3, 4]]]]), {"window": (2, 2), "pads": ((3, 3), (0, 3))}
    assert_match_evaluator(
        [op_case("pool", x, kind="mean", count_pads=counted, **geometry) for counted in (False, True)]
    )


def test_half_floats_are_computed_in_single_precision():
    x = np.linspace(-3, 3, 40).astype(np.float16)
    assert_match_evaluator([op_case("softmax", x, axis=0), op_case("add", x, x), op_case("less", x, -x)], rtol=2e-3)


def test_empty_tensors():
    def empty(x):
        return window(x, 1, 0, 0)

    builds = [
        empty,
        lambda x: make("concat", empty(x), x, axis=1),
        lambda x: make("reduce", empty(x), kind="sum", axes=(1,)),
        lambda x: make("pad", empty(x), pads=((0, 0), (1, 1)), value=2.0),
        lambda x: make("matmul", empty(x), make("transpose", empty(x), perm=(1, 0))),
    ]
    assert_match_evaluator([case(build, np.ones((2, 3), np.float32)) for build in builds])


@pytest.mark.parametrize("rows", [1, 2])
def test_a_tensor_that_is_empty_only_at_the_shortest_length(rows):
    length = symbol(Variable("L", 1, 3))
    x = placeholder("x", (rows, length, 2))
    rest, start = window(x, 1, 1, length - 1), window(x, 1, 0, length - 1)
    outputs = [make("concat", make("sub", rest, start), x, axis=1), make("reduce", rest, kind="sum", axes=(1,))]
    samples = [[np.arange(rows * n * 2, dtype=np.float32).reshape(rows, n, 2) ** 2] for n in (1, 2, 3)]
    assert_match_evaluator([(graph_of([x], outputs), samples)])


def test_a_long_lstm_is_a_loop_whose_code_does_not_grow():
    def build(x):
        rng = np.random.default_rng(0)
        return make("lstm", x, *(rng.normal(size=s).astype(np.float32) for s in [(8, 3), (8, 2), 8, (1, 2), (1, 2)]))

    short, long = (case(build, np.sin(np.arange(n * 3, dtype=np.float32)).reshape(n, 1, 3)) for n in (5, 2000))
    assert_match_evaluator([long], atol=1e-4)
    assert len(read_kmodel(cpu_kmodel(long[0])).entry.text) == len(read_kmodel(cpu_kmodel(short[0])).entry.text)


def kernels_of(graph):
    return [words[:2] for _, name, words in decode(read_kmodel(cpu_kmodel(graph)).entry.text) if name == "tensor"]


def test_kernels_that_are_wrong_on_the_board_alone_are_avoided():
    numbers, condition = np.ones((2, 3), np.float32), np.array([True, False, True])
    assert ["binary", "mod"] not in kernels_of(op_case("mod", *[numbers.astype(np.int32)] * 2)[0])
    assert kernels_of(op_case("where", condition, numbers, numbers[:1])[0]).count(["tile"]) == 2
    assert kernels_of(op_case("gather_elements", numbers, np.zeros((2, 3), np.int32), axis=0)[0])[-1] == ["reshape"]


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda x: make("softmax", x, axis=0), "only for floats"),
        (lambda x: make("mod", x, 0), "divides integers by 0"),
        (lambda x: make("gather", x, np.array([0, 3]), axis=0), "outside the 3"),
        (lambda x: make("gather_elements", x, np.array([-4]), axis=0), "outside the 3"),
        (lambda x: make("scatter_nd", x, np.array([[3]]), np.array([1])), "outside the 3"),
    ],
)
def test_what_would_crash_or_be_wrong_is_refused_by_name(build, cause):
    graph, _ = case(lambda x: build(x).named("y", "head/last"), np.arange(3))
    with pytest.raises(CompileError, match=f'"head/last".*{cause}'):
        cpu_kmodel(graph)
