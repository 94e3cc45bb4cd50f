"""The fused dialect: what each layer of an integer accelerator computes, still in float, so that it can be calibrated.

`to_kpu` and `from_kpu` mark the border with the CPU. All that lies between them has rank 4. A layer is a product or a
sum with a pointwise function behind it, so `relu(conv(x) * 2)` is one `kpu_conv` whose hinge doubles and clamps.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from compiler.ir.graph import Graph, Node
from compiler.ir.ops import OPS
from compiler.ir.ops.convolution import NO_CLAMP
from compiler.ir.ops.registry import define, same_type
from compiler.ir.types import F32, TensorType
from compiler.quant.pointwise import Hinge


def on_kpu(graph: Graph) -> set[Node]:
    """The nodes whose values the accelerator holds."""
    inside: set[Node] = set()
    for node in graph.nodes:
        if node.op == "to_kpu" or (node.op != "from_kpu" and any(x in inside for x in node.inputs)):
            inside.add(node)
    return inside


def is_product(node: Node) -> bool:
    """A convolution or matrix product on the accelerator."""
    return OPS[node.op].product and OPS[node.op].dialect == "fused"


def is_filter(node: Node) -> bool:
    """A product on the accelerator that has constant weights."""
    return is_product(node) and OPS[node.op].filter


def multiply_adds(node: Node) -> int:
    """Of a product on the accelerator."""
    if not is_filter(node):
        return node.type.size * node.inputs[0].type.fixed_shape[-1]
    image = node.inputs[0] if node.op == "kpu_conv_transpose" else node
    return node.inputs[1].type.size * image.type.size // image.type.fixed_shape[1]


_define = partial(define, dialect="fused")


def _define_filter(name: str, plain: str) -> None:
    def infer(*operands: TensorType, hinge: Hinge, **geometry: Any) -> TensorType:
        return OPS[plain].infer(*operands, clamp=NO_CLAMP, **geometry)

    def meaning(*operands: np.ndarray, hinge: Hinge, **geometry: Any) -> np.ndarray:
        return hinge(OPS[plain].meaning(*operands, clamp=NO_CLAMP, **geometry), scratch=True)

    _define(name, infer, meaning, product=True, filter=True)


def _map_type(x: TensorType, other: TensorType | None = None, *, combine: str, hinge: Hinge) -> TensorType:
    return OPS[combine].infer(x, other) if other else x


def _map(x: np.ndarray, other: np.ndarray | None = None, *, combine: str, hinge: Hinge) -> np.ndarray:
    return hinge(x) if other is None else hinge(OPS[combine].meaning(x, other), scratch=True)


_border = partial(define, dialect="border")
_border("to_kpu", lambda x, type: type, lambda x, type: x.reshape(type.fixed_shape).astype(F32, copy=False))
_border("from_kpu", lambda x, type: type, lambda x, type: x.reshape(type.fixed_shape))
_define_filter("kpu_conv", "conv")
_define_filter("kpu_conv_transpose", "conv_transpose")
_define("kpu_map", _map_type, _map, {"combine": "add"})
_define(
    "kpu_matmul",
    lambda a, b, hinge: OPS["matmul"].infer(a, b),
    lambda a, b, hinge: hinge(a @ b, scratch=True),
    product=True,
)
_define("kpu_table", same_type, lambda x, curve: curve(x))
# The source model's `tensor`, about to be read by a unit that takes only integers; with `uint8_only`, only those.
_define("kpu_operand", same_type, lambda x, tensor, uint8_only, needs_16_bits: x)
