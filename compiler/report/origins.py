"""Leads from each node of the source model to the layer that does its work, or says why none does.

A fused layer is named after the last tensor that it makes. So the work of a node whose tensor is gone is in the layer
of the first tensor after it that is left: in Conv -> Add -> Relu, all three lead to the layer named after the Relu.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from compiler.report.schema import Layer, Origin

_PRODUCT = re.compile("conv|matmul|gemm|fully_connected", re.IGNORECASE)


@dataclass(frozen=True)
class ImportedNode:
    name: str
    op: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    fate: Literal["constant", "no-op", "unused"] | None
    """If the import alone settles it."""


def origins_of(nodes: Sequence[ImportedNode], layers: Sequence[Layer]) -> list[Origin]:
    """`nodes` come with operands first."""
    by_name = {layer.name: layer for layer in layers}
    by_source: dict[str, list[Layer]] = defaultdict(list)
    for layer in layers:
        by_source[layer.source].append(layer)

    def own(node: ImportedNode) -> list[Layer]:
        found = [*(by_name[name] for name in node.outputs if name in by_name), *reversed(by_source[node.name])]
        # What is left of a fused product may be only the layers that prepare its operands.
        is_fused = _PRODUCT.search(node.op) and not any(x.name in node.outputs or _PRODUCT.search(x.op) for x in found)
        return [] if is_fused else found

    read_in: dict[str, list[Layer]] = {}
    """For each tensor, the layers of its first reader."""
    for node in reversed(nodes):
        if found := own(node) or _first(read_in, node.outputs):
            read_in.update(dict.fromkeys(node.inputs, found))
    made_in: dict[str, list[Layer]] = {}
    origins = []
    for node in nodes:
        before, after = _first(made_in, node.inputs), _first(read_in, node.outputs)
        found = own(node) or (before or after if node.fate == "no-op" else after or before)
        if node.fate != "constant":
            made_in.update(dict.fromkeys(node.outputs, found))
        fate = "kept" if own(node) else node.fate or "merged"
        home = _likeliest(node, found) if found and fate != "unused" else None
        origins.append(Origin(name=node.name, op=node.op, layer=home, fate=fate))
    return origins


def _first(layers: dict[str, list[Layer]], tensors: Sequence[str]) -> list[Layer]:
    return next((layers[name] for name in tensors if name and layers.get(name)), [])


def _likeliest(node: ImportedNode, layers: list[Layer]) -> str:
    """One node can become several layers, such as a convolution and a transpose after it."""
    products = [layer for layer in layers if _PRODUCT.search(layer.op)] if _PRODUCT.search(node.op) else []
    return (products or layers)[0].name
