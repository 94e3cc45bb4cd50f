"""Sum, mean, max and min along whole axes, as pools in as many steps as PDP1's window needs."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from compiler.ir.graph import Node
from compiler.ir.ops import make
from compiler.targets.k230 import hardware as hw
from compiler.targets.k230.emit.views import even_size
from compiler.targets.k230.layout.builder import LayoutBuilder
from compiler.targets.k230.layout.slots import Placed
from compiler.targets.k230.ops.declaration import KpuOp


def _layout(build: LayoutBuilder, node: Node) -> Placed:
    axes = build.layout(node.inputs[0])
    x, gain = build.device(node.inputs[0], axes), 1.0
    slots = [slot for slot, axis in enumerate(axes) if axis in node["axes"]]
    kind = "mean" if node["kind"] == "sum" else node["kind"]
    if planar := [slot for slot in slots if slot >= 2]:
        x, gain = _pooled(build, x, kind, planar, "plane")
    for slot in (slot for slot in slots if slot < 2):
        shape = x.type.fixed_shape
        outer, inner = math.prod(shape[:slot]), math.prod(shape[slot + 1 :])
        along = (1, outer, shape[slot], inner) if inner > 1 else (1, outer, 1, shape[slot])
        x, more = _pooled(build, build.step(f"rows{slot}", "reshape", x, shape=along), kind, [2 + (inner == 1)], slot)
        x = build.step(f"back{slot}", "reshape", x, shape=(*shape[:slot], 1, *shape[slot + 1 :]))
        gain *= more
    if node["kind"] == "sum":
        gain *= node.inputs[0].type.size / node.type.size
    if kind == "mean" and gain != 1:
        return Placed(make("mul", x, np.full((1, 1, 1, 1), gain)), axes)
    return Placed(replace(x, name=build.name) if slots else x, axes)


def _pooled(build: LayoutBuilder, x: Node, kind: str, slots: list[int], label: object) -> tuple[Node, float]:
    """Pools until `slots` have length 1. The factor undoes what padding with zeros does to a mean."""
    gain, level = 1.0, 0
    while (lengths := [size if slot in slots else 1 for slot, size in enumerate(x.type.fixed_shape)][2:]) != [1, 1]:
        window = lengths if hw.pdp1_takes(*lengths) else [even_size(length, hw.PDP1_ROWS) for length in lengths]
        pads = [(0, -length % size) for length, size in zip(lengths, window, strict=True)]
        strides = [size if size < length else 1 for length, size in zip(lengths, window, strict=True)]
        gain *= math.prod((length + after) / length for length, (_, after) in zip(lengths, pads, strict=True))
        attrs = {"kind": kind, "window": window, "strides": strides, "pads": pads, "count_pads": True}
        x, level = build.step(f"{label}.{level}", "pool", x, **attrs), level + 1
    return x, gain


DECLARED = {
    "reduce": KpuOp(limits=lambda node: "PDP1 has no product" if node["kind"] == "prod" else None, layout=_layout)
}
