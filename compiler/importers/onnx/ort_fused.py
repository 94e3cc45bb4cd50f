"""Products and norms that ONNX Runtime's optimiser has fused with their neighbours, taken apart again."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from compiler.importers.building import filled
from compiler.importers.onnx.algebra import add, cast, clamp, gather, iota, move_axis, reduced, scaled, squeeze
from compiler.importers.onnx.call import Call, builds
from compiler.importers.onnx.convolution import conv
from compiler.importers.onnx.elementwise import UNARY
from compiler.importers.onnx.linear import gemm, matmul
from compiler.importers.onnx.normalisation import layer_norm, over_rms
from compiler.importers.source import Unsupported
from compiler.ir.graph import Node
from compiler.ir.ops import make
from compiler.ir.types import I32

EPSILON = 1e-12
"""The default of ONNX Runtime's own norms."""


def _activated(y: Node, call: Call, given: Mapping[str, float]) -> Node:
    if not (name := call.get("activation", "")):
        return y
    if name not in UNARY:
        raise Unsupported(f'its activation "{name}" is not supported')
    function, defaults = UNARY[name]
    return function(y, **{key: given.get(key, default) for key, default in defaults.items()})


@builds("com.microsoft.FusedConv")
def _fused_conv(call: Call) -> Node:
    y, numbers = add(conv(call), call[3]) if call.optional(3) else conv(call), call.get("activation_params", [])
    if call.get("activation") == "Clip":
        return clamp(y, *numbers)
    return _activated(y, call, dict(zip(("alpha", "beta"), numbers, strict=False)))


@builds("com.microsoft.FusedGemm")
def _fused_gemm(call: Call) -> Node:
    prefix = "activation_"
    given = {key.removeprefix(prefix): value for key, value in call.attrs.items() if key.startswith(prefix)}
    return _activated(gemm(call), call, given)


@builds("com.microsoft.FusedMatMul", "com.microsoft.TransposeMatMul")
def _fused_matmul(call: Call) -> Node:
    def operand(x: Node, side: str) -> Node:
        x = move_axis(x, 0, -2) if call.get(f"transBatch{side}") else x
        return move_axis(x, -1, -2) if call.get(f"trans{side}") and x.rank > 1 else x

    a, b, alpha = operand(call[0], "A"), operand(call[1], "B"), call.get("alpha", 1.0)
    return matmul(a, scaled(b, alpha)) if b.is_const else scaled(matmul(a, b), alpha)


def _skipped(call: Call, bias: int) -> Node:
    return add(add(call[0], call[bias]) if call.optional(bias) else call[0], call[1])


@builds("com.microsoft.SkipLayerNormalization")
def _skip_layer_norm(call: Call) -> tuple[Node | None, ...]:
    total = _skipped(call, 4)
    return layer_norm(total, call[2], call.optional(3), total.rank - 1, call.get("epsilon", EPSILON)), None, None, total


@builds("com.microsoft.SkipSimplifiedLayerNormalization")
def _skip_rms_norm(call: Call) -> tuple[Node | None, ...]:
    total = _skipped(call, 3)
    y = over_rms(replace(call, inputs=(total, call[2]), attrs={"epsilon": call.get("epsilon", EPSILON)}))
    return y, None, None, total


@builds("com.microsoft.EmbedLayerNormalization")
def embed_layer_norm(call: Call) -> tuple[Node, Node, Node]:
    """BERT's first layer. The second result is the number of tokens that the mask lets through."""
    tokens, mask = call[0], call.optional(7)
    total = add(gather(call[2], tokens, 0), gather(call[3], call.optional(8) or iota(tokens.shape[1]), 0))
    total = add(total, gather(call[4], call[1], 0)) if call.optional(1) else total
    y = make("layer_norm", total, call[5], call[6], axis=2, epsilon=call.get("epsilon", EPSILON))
    counts = squeeze(reduced(cast(make("equal", mask, 1), I32), "sum", [1]), 1) if mask else None
    return y, counts or filled(tokens.shape[:1], 0, I32), total
