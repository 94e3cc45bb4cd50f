"""The measure by which tests and benchmarks hold the executor to the simulator."""

import numpy as np
import pytest

from compiler.ir.ops import make
from tests.executor.agreement import difference
from tests.oracle import cpu_kmodel, graph_of, placeholder


@pytest.mark.parametrize(
    ("dtype", "executed", "simulated", "expected"),
    [
        ("float32", [np.nan, np.inf, 0], [np.nan, np.inf, 0], 0),
        ("float32", [np.inf, 8, 1], [np.inf, 8, 3], 0.25),
        ("float32", [np.nan, 1], [2, 1], np.inf),
        ("float32", [np.inf, 1], [-np.inf, 1], np.inf),
        ("float32", [1, 2], [[1, 2]], np.inf),
        ("int32", [10**9, 1], [10**9, 1], 0),
        ("int32", [10**9, 1], [10**9, 2], np.inf),
    ],
)
def test_only_finite_floats_may_differ(dtype, executed, simulated, expected):
    x = placeholder("x", (len(executed),), dtype)
    kmodel = cpu_kmodel(graph_of([x], [make("add", x, x)]))
    assert difference(kmodel, [[np.array(executed, dtype)]], [[2 * np.array(simulated, dtype)]]) == expected
