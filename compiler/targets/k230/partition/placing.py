"""Decides what goes to the KPU, and makes each bucket's fake-quant graph."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from compiler.ir.builders.unroll import unroll_recurrent
from compiler.ir.graph import Graph, Node, Variant
from compiler.quant.bounds import as_ranges, bounds_of, missing_range
from compiler.quant.scheme import Scheme, TensorRange
from compiler.quant.scheme_file import with_nearest
from compiler.targets.cpu.cost import seconds
from compiler.targets.k230 import hardware as hw
from compiler.targets.k230.fuse import fuse
from compiler.targets.k230.layout.arrange import arrange
from compiler.targets.k230.layout.narrow import narrow
from compiler.targets.k230.partition.attention import long_probabilities
from compiler.targets.k230.partition.keep_float import near_zero
from compiler.targets.k230.partition.placement import Prices, place
from compiler.targets.k230.partition.regions import on_kpu
from compiler.targets.k230.support import refusal, weight_side

PRODUCTS = ("conv", "conv_transpose", "matmul")
PASSES = {"softmax": 8, "layer_norm": 7, "reshape": 0, "slice": 0, "concat": 0}
"""Over the tensor, on the MFU, where that is not one."""
SOFTMAX_SURCHARGE_SECONDS = 20e-6
"""The CPU's softmax is exact, which is worth this much: a classifier's last stays there."""


@dataclass(frozen=True)
class Placement:
    variants: list[Variant]
    """Fake-quant graphs."""
    scheme: Scheme
    """Without calibration data, it has a range for every tensor of theirs."""
    reasons: dict[str, str]
    """By name, why a node cannot run on the KPU."""
    warnings: list[str]


def place_variants(
    variants: Sequence[Variant], scheme: Scheme, calibrated: bool, strict: bool, dump: Callable[[str, str], None] | None
) -> Placement:
    trusted = calibrated or scheme.measured
    fakes, reasons, ranges = list[Variant](), dict[str, str](), dict[str, TensorRange]()
    lacking: dict[str, None] = {}
    graphs = [narrow(unroll_recurrent(variant.graph)) for variant in variants]
    probabilities = long_probabilities(graphs[-1])
    for variant, graph in zip(variants, graphs, strict=True):
        refused = _refusals(graph, scheme, trusted, strict, lacking)
        reasons |= {node.name: reason for node, reason in refused.items()}
        placed = place(graph, _prices(refused), dump if variant is variants[-1] else None)
        arranged = arrange(graph, placed, probabilities)
        fakes.append(Variant(variant.sizes, fuse(arranged)))
        if not trusted:
            ranges |= as_ranges(bounds_of(arranged, scheme.tensors))
    needed = [node for fake in fakes for node in on_kpu(fake.graph) if node.op != "kpu_operand"]
    if not calibrated and scheme.measured and any(node.name not in scheme.tensors for node in needed):
        return place_variants(variants, replace(scheme, measured=False), calibrated, strict, dump)
    warnings = []
    if lacking and scheme.types:
        names = with_nearest(list(lacking), set(scheme.types) - set(lacking))
        warnings.append(f"The quant scheme has no range for {names}. What needs them stays on the CPU, which is slow.")
    elif lacking:
        names = with_nearest(list(lacking), ())
        warnings.append(f"The model does not quantise {names}. With calibration data, more would run on the KPU.")
    return Placement(fakes, replace(scheme, tensors={**ranges, **scheme.tensors}), reasons, warnings)


def _refusals(graph: Graph, scheme: Scheme, trusted: bool, strict: bool, lacking: dict[str, None]) -> dict[Node, str]:
    bounds = {} if trusted else bounds_of(graph, scheme.tensors)
    refused, delicate = {}, near_zero(graph)
    for node in graph.nodes:
        if node.op in ("input", "const"):
            continue
        reason = refusal(node) or delicate.get(node) or _kept_in_float(node, scheme.types)
        if not reason and not trusted:
            absent = (x for x in (*node.inputs[:2], node) if strict and x.name not in scheme.types)
            if x := (next(absent, None) if node.op in PRODUCTS else None) or missing_range(node, bounds):
                reason, lacking[x.name] = f'there is no range for "{x.name}"', None
        if reason:
            refused[node] = reason
    return refused


def _kept_in_float(node: Node, types: Mapping[str, str]) -> str | None:
    for x in (*node.inputs, node):
        dtype = types.get(x.name)
        if dtype == "float32" or (dtype == "float16" and x is not node and node.op in (*PRODUCTS, "resize")):
            return f'the quant scheme keeps "{x.name}" in {dtype}'
    return None


def _prices(refused: Mapping[Node, str]) -> Prices:
    return Prices(
        cpu=seconds,
        kpu=lambda node: None if node in refused else _kpu_seconds(node),
        transfer=lambda node: (node.type.nbytes / hw.DDR_BYTES_PER_CYCLE + hw.DDR_LATENCY_CYCLES) / hw.CLOCK_HZ,
        launch=hw.LAUNCH_SECONDS,
    )


def multiply_adds(node: Node) -> int:
    """Of a convolution or matrix product, plain or fused."""
    if node.op.endswith("matmul"):
        return node.type.size * node.inputs[0].type.size // math.prod(node.inputs[0].type.fixed_shape[:-1])
    weights = node.inputs[1].type
    pixels = node.inputs[0] if node.op.endswith("transpose") else node
    return weights.size * pixels.type.size // pixels.type.fixed_shape[1]


def _kpu_seconds(node: Node) -> float:
    cycles = PASSES.get(node.op, 1) * (node.type.size / hw.MFU_ELEMENTS_PER_CYCLE + hw.DDR_LATENCY_CYCLES)
    if node.op in PRODUCTS:
        side = weight_side(node) if node.op == "matmul" else 1
        loaded = 0 if side is None else node.inputs[side].type.size / hw.DDR_BYTES_PER_CYCLE
        cycles += max(multiply_adds(node) / (hw.PU_INPUTS * hw.PU_OUTPUTS), loaded)
    return cycles / hw.CLOCK_HZ + SOFTMAX_SURCHARGE_SECONDS * (node.op == "softmax")
