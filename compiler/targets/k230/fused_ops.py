"""What one KPU layer computes, in float."""

from __future__ import annotations

from typing import Any

import numpy as np

from compiler.ir.ops import OPS
from compiler.ir.ops.convolution import NO_CLAMP
from compiler.ir.ops.registry import define, same_type
from compiler.ir.types import TensorType
from compiler.quant.pointwise import Hinge

FILTERS = {"kpu_conv": "conv", "kpu_conv_transpose": "conv_transpose"}
VIEWS = ("reshape", "slice", "concat")


def _define_filter(name: str, plain: str) -> None:
    def infer(*operands: TensorType, hinge: Hinge, **geometry: Any) -> TensorType:
        return OPS[plain].infer(*operands, clamp=NO_CLAMP, **geometry)

    def meaning(*operands: np.ndarray, hinge: Hinge, **geometry: Any) -> np.ndarray:
        return hinge(OPS[plain].meaning(*operands, clamp=NO_CLAMP, **geometry), scratch=True)

    define(name, infer, meaning)


def _map_type(x: TensorType, other: TensorType | None = None, *, combine: str, hinge: Hinge) -> TensorType:
    return OPS[combine].infer(x, other) if other else x


def _map(x: np.ndarray, other: np.ndarray | None = None, *, combine: str, hinge: Hinge) -> np.ndarray:
    return hinge(x) if other is None else hinge(OPS[combine].meaning(x, other), scratch=True)


for _name, _plain in FILTERS.items():
    _define_filter(_name, _plain)
define("kpu_map", _map_type, _map, {"combine": "add"})
define("kpu_matmul", lambda a, b, hinge: OPS["matmul"].infer(a, b), lambda a, b, hinge: hinge(a @ b, scratch=True))
define("kpu_table", same_type, lambda x, curve: curve(x))
# The source model's `tensor`, about to be read by a unit that takes only integers; with `uint8_only`, only those.
define("kpu_operand", same_type, lambda x, tensor, uint8_only, needs_16_bits: x)
