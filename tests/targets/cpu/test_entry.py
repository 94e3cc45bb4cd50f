"""The entry function: range checks, the choice of a variant, outputs, locals and constants."""

import numpy as np

from compiler.ir.dims import Variable, symbol
from compiler.ir.graph import Variant
from compiler.ir.ops import const, dims, make
from compiler.ir.types import F32, U8, TensorType
from compiler.kmodel import read_kmodel, write_kmodel
from compiler.simulator import SimulationError, simulate, simulate_many
from compiler.targets.cpu import generate, listing
from tests.oracle import assert_match_evaluator, cpu_kmodel, graph_of, placeholder

FRAMES, BANDS = symbol(Variable("frames", 4, 16, 4)), symbol(Variable("bands", 1, 5))


def lines(*graphs):
    text = listing(generate([Variant({"frames": 4 * (n + 1)}, graph) for n, graph in enumerate(graphs)]))
    return [line.split(maxsplit=1)[1] for line in text.splitlines()[1:]]


def test_a_length_outside_the_range_fails_with_the_dimension_and_the_limit():
    a, b = placeholder("a", (1, FRAMES)), placeholder("b", (FRAMES,))
    kmodel = cpu_kmodel(graph_of([a, b], [make("add", a, b)]))
    messages = {
        (20, 20): '"frames" (axis 1 of input "a") is over its limit of 16',
        (3, 3): "is under its minimum of 4",
        (10, 10): "must be 4 plus a multiple of 4",
        (8, 12): 'Axis 0 of input "b" must equal "frames"',
    }
    outcomes = simulate_many([(kmodel, [[np.ones((1, m), F32), np.ones(n, F32)]]) for m, n in messages])
    for outcome, message in zip(outcomes, messages.values(), strict=True):
        assert isinstance(outcome, SimulationError) and message in str(outcome)


def test_the_first_variant_whose_sizes_all_hold_runs():
    x = placeholder("x", (FRAMES, BANDS))
    limits = [
        {"frames": 4, "bands": 2},
        {"frames": 12, "bands": 2},
        {"frames": 12, "bands": 5},
        {"frames": 16, "bands": 5},
    ]
    kmodel = write_kmodel([generate([Variant(sizes, graph_of([x], [const(n)])) for n, sizes in enumerate(limits)])])
    shapes = {(4, 1): 0, (4, 2): 0, (8, 2): 1, (12, 1): 1, (4, 3): 2, (12, 5): 2, (16, 1): 3}
    assert [y.item() for (y,) in simulate(kmodel, [[np.zeros(shape, F32)] for shape in shapes])] == [*shapes.values()]


def test_outputs_that_are_inputs_constants_views_or_repeated():
    x, unused = placeholder("x", (2, 3)), placeholder("unused", (), "int8")
    y = make("tanh", x)
    outputs = [x, const([1, 2]), const(True), make("reshape", x, shape=(6,)), y, y, unused]
    assert_match_evaluator([(graph_of([x, unused], outputs), [[np.eye(2, 3, dtype=F32), np.array(-3, np.int8)]])])


def test_an_output_never_shares_memory_with_an_input():
    x = placeholder("x", (2, 3))
    assert "concat 0" in lines(graph_of([x], [make("reshape", x, shape=(6,))]))


def test_an_expression_is_computed_once():
    x = placeholder("x", (BANDS,))
    code = lines(graph_of([x], [dims([BANDS * BANDS]), dims([1, BANDS * BANDS + 1])]))
    assert (code.count("shape_of"), code.count("binary mul")) == (1, 1)


def test_a_deep_graph_needs_only_two_locals():
    y = x = placeholder("x", (4,))
    for _ in range(3000):
        y = make("tanh", y)
    code = lines(graph_of([x], [y]))
    assert {line for line in code if line.startswith("stlocal")} == {"stlocal 0", "stlocal 1"}
    assert code.count("ldnull") == 2999


def test_equal_weights_are_stored_once_across_variants():
    x, weights = placeholder("x", (FRAMES, 64)), np.random.default_rng(0).normal(size=(64, 64)).astype(F32)
    variants = [Variant({"frames": n}, graph_of([x], [make("matmul", x, weights.copy())])) for n in (4, 8, 16)]
    assert weights.nbytes <= len(generate(variants).rdata) < 1.1 * weights.nbytes


def test_a_scratch_result_is_dropped_with_the_tuple_right_after_its_call():
    x = placeholder("x", (4,))
    results = (TensorType(U8, (4096,)), x.type, x.type)
    call = make("call", x, function=2, results=results)
    first, second = (make("result", call, index=index, type=x.type) for index in (1, 2))
    code = lines(graph_of([x], [make("add", make("tanh", first), second)]))
    assert code[:4] == ["ldarg 0", "ldc_i4 2", "ldc_i4_1", "extcall 1 true"]
    assert code.count("ldtuple_elem") == 2
    assert code.index("ldnull") < code.index("unary tanh")


def test_the_listing_shows_the_signature_and_small_constants():
    x = placeholder("x", (BANDS, 2))
    text = listing(read_kmodel(cpu_kmodel(graph_of([x], [make("add", x, np.float32([1.5, -2]))]))).modules[0])
    assert text.startswith("function 0(float32[?,2]) -> float32[?,2]\n")
    assert "= 1.5, -2.0\n" in text
