"""What the builders of both formats need."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from compiler.ir.dims import Dim
from compiler.ir.graph import Node
from compiler.ir.ops import const, make
from compiler.ir.ops.registry import require
from compiler.ir.types import F32


def axis_of(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"a tensor of rank {rank} has no axis {axis}")
    return axis % rank


def filled(shape: Sequence[Dim], value: float = 0, dtype: np.dtype = F32) -> Node:
    return make("expand", const(value, dtype), shape=shape)
