"""The CPU's time, against figures worked out from the table in docs/performance.md."""

import numpy as np
import pytest

from compiler.ir.dims import Variable, symbol
from compiler.ir.ops import make
from compiler.ir.types import F32
from compiler.targets.cpu import cost
from tests.oracle import placeholder

FRAMES = symbol(Variable("frames", 4, 16, 4))
BYTECODE_MICROSECONDS = 2
"""At most, around a kernel or two."""


def assert_takes(node, microseconds):
    assert 0 < 1e6 * cost.seconds(node) - microseconds < BYTECODE_MICROSECONDS


@pytest.mark.parametrize(
    ("build", "microseconds"),
    [
        (lambda x: make("reshape", x, shape=(FRAMES * 1000,)), 8 + 8),
        (lambda x: make("add", x, x), 8 + 16 * 8),
        (lambda x: make("concat", x, x, axis=0), 8 + 2 * 16 * 4 * 1.5 + 0.12),
        (lambda x: make("matmul", x, np.zeros((1000, 10), F32)), 8 + 16 * 10 * 5),
        (lambda x: make("reduce", x, kind="mean", axes=(1,)), 8 + 16 * 8),
    ],
)
def test_the_estimate_takes_open_dimensions_at_their_largest(build, microseconds):
    assert_takes(build(placeholder("x", (FRAMES, 1000))), microseconds)


@pytest.mark.parametrize(
    ("build", "instructions"),
    [
        (lambda x: make("gather", x, np.arange(1000)[::-1], axis=1), 57),
        (lambda x: make("gelu", x), 200),
        (lambda x: make("exp", x), 425),
        (lambda x: make("less", x, x), 480),
        (lambda x: make("reduce", x, kind="sum", axes=(1,)), 515),
        (lambda x: make("reduce", x, kind="mean", axes=(0,)), 515),
    ],
)
def test_a_slow_path_costs_its_instructions_at_1600_mhz(build, instructions):
    assert_takes(build(placeholder("x", (16, 1000))), 8 + 16 * instructions / 1.6)


def test_a_batched_mask_does_not_take_the_slow_path():
    masked = make("add", placeholder("x", (2, 8, 50, 50)), placeholder("mask", (2, 1, 1, 50)))
    assert cost.seconds(masked) < 0.1 * masked.type.size * 440 / 1.6e9


def test_top_k_of_a_long_row_does_not_take_the_slow_path():
    best = make("top_k", placeholder("x", (1, 24000)), k=300, axis=1)
    assert cost.seconds(best) < 0.3 * 24000 * 515 / 1.6e9
