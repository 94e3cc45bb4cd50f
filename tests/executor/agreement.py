"""How far the executor's outputs are from the simulator's."""

from __future__ import annotations

import numpy as np

from compiler.executor import Executor
from compiler.simulator import Outputs, Samples

TOLERANCE = 1e-5
"""For floats that the CPU computes, as a share of an output's largest value. The KPU's results must be equal."""


def difference(kmodel: bytes, samples: Samples, simulated: Outputs) -> float:
    """The executor's largest error in any output, as a share of that output's largest value.

    It is infinite if a type, a shape, an integer, an infinity or a NaN is not the simulator's.
    """
    executor = Executor(kmodel)
    return max(
        _difference(got, want)
        for sample, outputs in zip(samples, simulated, strict=True)
        for got, want in zip(executor.run(sample), outputs, strict=True)
    )


def _difference(got: np.ndarray, want: np.ndarray) -> float:
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return np.inf
    rounded = np.isfinite(got) & np.isfinite(want) & (want.dtype.kind == "f")
    if not np.array_equal(got[~rounded], want[~rounded], equal_nan=True):
        return np.inf
    got, want = got[rounded].astype(np.float64), want[rounded].astype(np.float64)
    return float(np.abs(got - want).max(initial=0) / (np.abs(want).max(initial=0) or np.finfo(np.float32).tiny))
