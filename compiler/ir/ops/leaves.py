"""Ops that compute nothing from other tensors, and the call of a KPU function."""

from __future__ import annotations

from typing import Any, NoReturn

import numpy as np

from compiler.ir.ops.registry import define
from compiler.ir.types import I64, U8, TensorType


def _supplied(*_: Any, **__: Any) -> NoReturn:
    raise AssertionError("the evaluator's caller supplies this value")


# One that stands for a random op has a `draw`.
define("input", lambda name, type, draw=None: type, _supplied)
define("const", lambda value: value.type, lambda value: value.array)
# Integers that depend on the open dimensions: `values` in row-major order.
define(
    "dims",
    lambda values, shape, dtype: TensorType(dtype, shape),
    lambda values, shape, dtype: np.array(values, dtype).reshape(shape),
)
define("iota", lambda size: TensorType(I64, (size,)), lambda size: np.arange(size))
# Function `function` of the KPU module. Only `result` nodes read a call; `results` lists its output parameters.
define("call", lambda *operands, function, results: TensorType(U8, ()), _supplied, dialect="outlined")
define("result", lambda call, index, type: type, _supplied, dialect="outlined")
