import numpy as np
import pytest

from compiler.ir.builders.selection import window
from compiler.ir.ops import const, evaluate, make
from compiler.optimise import optimise
from tests.oracle import graph_of, placeholder


def filled_row_by_row(x, order, rows=1):
    steps = x.shape[0]
    buffer = const(np.zeros(x.shape, "f"))
    for at in order:
        row = make("tanh", window(x, 0, at, rows))
        parts = window(buffer, 0, 0, at), row, window(buffer, 0, at + rows, steps - at - rows)
        buffer = make("concat", *(part for part in parts if part.type.size), axis=0)
    return buffer


@pytest.mark.parametrize("backwards", [False, True])
def test_a_buffer_that_a_later_loop_reads_is_never_built(backwards):
    x, steps = placeholder("x", (200, 4)), range(200)
    buffer, total = filled_row_by_row(x, steps[::-1] if backwards else steps), const(np.zeros((1, 4), "f"))
    for at in steps:
        total = make("sigmoid", make("add", total, window(buffer, 0, at, 1)))
    graph, sample = graph_of([x], [total]), [np.random.default_rng(0).standard_normal((200, 4), "f")]
    result = optimise(graph)
    assert result.stop_reason == "saturated" and not any(node.op == "concat" for node in result.graph.nodes)
    np.testing.assert_allclose(evaluate(result.graph, sample), evaluate(graph, sample), rtol=1e-6)


@pytest.mark.parametrize("seed", range(10))
def test_rows_that_are_written_twice_or_never_keep_their_values(seed):
    random, x = np.random.default_rng(seed), placeholder("x", (30, 4))
    buffer = filled_row_by_row(x, random.integers(28, size=20).tolist(), rows=3)
    graph, sample = graph_of([x], [buffer, window(buffer, 0, seed, 2)]), [random.standard_normal((30, 4), "f")]
    for got, want in zip(evaluate(optimise(graph).graph, sample), evaluate(graph, sample), strict=True):
        np.testing.assert_array_equal(got, want)
