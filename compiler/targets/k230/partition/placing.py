"""Decides what goes to the KPU, and makes each bucket's fake-quant graph.

That graph has the KPU's layers but is still in float, so calibration sees exactly the tensors that will be stored. The
steps are: find what must stay on the CPU, and why; price the rest (`pricing.py`); choose a side for each (`sides.py`);
give the KPU's nodes their layouts (`layout/`); and fold pointwise ops into the layers before them (`fuse.py`).
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from compiler.ir.builders.unroll import unroll_recurrent
from compiler.ir.graph import Graph, Node, Variant
from compiler.ir.ops import OPS
from compiler.quant.bounds import as_ranges, bounds_of, missing_range
from compiler.quant.fused_ops import on_kpu
from compiler.quant.scheme import Scheme, TensorRange
from compiler.quant.scheme_file import with_nearest
from compiler.targets.k230.fuse import fuse
from compiler.targets.k230.layout.arrange import arrange
from compiler.targets.k230.layout.gelu import with_whole_gelus
from compiler.targets.k230.layout.narrow import narrow
from compiler.targets.k230.ops.quantise import is_fine_grid
from compiler.targets.k230.ops.table import refusal
from compiler.targets.k230.partition.attention import long_probabilities
from compiler.targets.k230.partition.keep_float import near_zero
from compiler.targets.k230.partition.pricing import prices
from compiler.targets.k230.partition.sides import place

Dump = Callable[[str, str], None] | None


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
    variants: Sequence[Variant],
    scheme: Scheme,
    calibrated: bool,
    strict: bool,
    dump: Dump,
    too_large: Collection[str] = (),
) -> Placement:
    """A scheme that calibration made covers all that it placed. If it was edited since, each range must be checked.

    `too_large` names the layers for which an earlier try found no room.
    """
    graphs = [Variant(variant.sizes, narrow(with_whole_gelus(unroll_recurrent(variant.graph)))) for variant in variants]
    if calibrated or scheme.measured:
        placement = _placement(graphs, scheme, True, strict, dump, too_large)
        needed = (node for fake in placement.variants for node in on_kpu(fake.graph) if node.op != "kpu_operand")
        if calibrated or all(node.name in scheme.tensors for node in needed):
            return placement
    return _placement(graphs, replace(scheme, measured=False), False, strict, dump, too_large)


def _placement(
    variants: Sequence[Variant], scheme: Scheme, trusted: bool, strict: bool, dump: Dump, too_large: Collection[str]
) -> Placement:
    """`trusted`: every tensor has a range, or will get one from calibration."""
    fakes, reasons, ranges = list[Variant](), dict[str, str](), dict[str, TensorRange]()
    lacking: dict[str, None] = {}
    probabilities = long_probabilities(variants[-1].graph)
    for variant in variants:
        graph = variant.graph
        refused = _refusals(graph, scheme, trusted, strict, lacking) | _without_room(graph, too_large)
        reasons |= {node.name: reason for node, reason in refused.items()}
        candidates = {node for node in graph.nodes if node.op not in ("input", "const") and node not in refused}
        placed = place(graph, prices(graph, candidates, probabilities), dump if variant is variants[-1] else None)
        arranged = arrange(graph, placed, probabilities)
        fakes.append(Variant(variant.sizes, fuse(arranged)))
        if not trusted:
            ranges |= as_ranges(bounds_of(arranged, scheme.tensors))
    warnings = []
    if lacking and scheme.types:
        names = with_nearest(list(lacking), set(scheme.types) - set(lacking))
        warnings.append(f"The quant scheme has no range for {names}. What needs them stays on the CPU, which is slow.")
    elif lacking:
        names = with_nearest(list(lacking), ())
        warnings.append(f"The model does not quantise {names}. With calibration data, more would run on the KPU.")
    types = {**dict.fromkeys(_on_fine_grids(variants[-1].graph, fakes[-1].graph), "int16"), **scheme.types}
    return Placement(fakes, replace(scheme, tensors={**ranges, **scheme.tensors}, types=types), reasons, warnings)


def _on_fine_grids(graph: Graph, fake: Graph) -> list[str]:
    """The operands of products that the model itself gives 16 bits."""
    fine: set[str] = set()
    for node in graph.nodes:
        is_moved = (OPS[node.op].moves or node.op in ("pool", "resize")) and node.inputs[0].name in fine
        if is_moved or is_fine_grid(node) or (node.op == "dequantize" and node.inputs[0].dtype.itemsize == 2):
            fine.add(node.name)
    operands = (x for x in fake.nodes if x.op == "kpu_operand" and not x["uint8_only"])
    return [x["tensor"] for x in operands if x["tensor"] in fine]


def _without_room(graph: Graph, layers: Collection[str]) -> dict[Node, str]:
    """A layer has the name of its node, with more after a slash if it is only a part of that."""
    nodes = {node.name: node for node in graph.nodes if node.inputs}
    found: dict[Node, str] = {}
    for name in layers:
        while name and name not in nodes:
            name = name.rpartition("/")[0]
        found |= {nodes[name]: "it does not fit the KPU's memory"} if name else {}
    return found


def _refusals(graph: Graph, scheme: Scheme, trusted: bool, strict: bool, lacking: dict[str, None]) -> dict[Node, str]:
    bounds = {} if trusted else bounds_of(graph, scheme.tensors)
    refused, delicate, listed = {}, near_zero(graph), {*scheme.types, *scheme.tensors}
    for node in graph.nodes:
        if node.op in ("input", "const"):
            continue
        reason = refusal(node) or delicate.get(node) or _kept_in_float(node, scheme.types)
        if not reason and not trusted:
            absent = (x for x in (*node.inputs[:2], node) if strict and x.name not in listed)
            if x := (next(absent, None) if OPS[node.op].product else None) or missing_range(node, bounds):
                reason, lacking[x.name] = f'there is no range for "{x.name}"', None
        if reason:
            refused[node] = reason
    return refused


def _kept_in_float(node: Node, types: Mapping[str, str]) -> str | None:
    for x in (*node.inputs, node):
        dtype = types.get(x.name)
        if dtype == "float32" or (
            dtype == "float16" and x is not node and (OPS[node.op].product or node.op == "resize")
        ):
            return f'the quant scheme keeps "{x.name}" in {dtype}'
    return None
