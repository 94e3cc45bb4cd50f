"""The ways in which an operand of a product can be stored, each with its predicted noise and its price in cycles.

The PU takes 16 bits on one side only, as two passes: so the operand or the weights can have them. An operand that
comes from a table has one scale, unless a further pass gives each channel its own. Operands that share storage through
views can only change together.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import NamedTuple

import numpy as np

from compiler.ir.graph import Graph, Node
from compiler.ir.types import F32, I16, U8
from compiler.options import CompileOptions
from compiler.quant.fused_ops import is_filter, is_product, on_kpu
from compiler.quant.noise import OperandNoise
from compiler.quant.ranges import Ranges
from compiler.quant.scheme import Scheme
from compiler.quant.sensitivity import Sensitivities
from compiler.quant.statistics import Statistics
from compiler.targets.k230 import timing
from compiler.targets.k230.ops.table import KPU_OPS
from compiler.targets.k230.precision.formats import Format, choose_formats, components, is_move, range_of

UNHIDDEN = 0.5
"""The MFU and the bus work beside the PU, so about this share of their time adds to the latency."""
SPILLING_ELEMENTS = 1 << 20
"""In 16 bits this is half of the GLB. A larger tensor is priced as if it went to DDR and back."""
MOST_ROOM = {1: 4.0, 2: 16.0}
"""By an operand's bytes: how many times wider than it needs a channel's range may be made, for the weights' sake."""


class Choice(NamedTuple):
    """It names a way in any calibration of one graph."""

    group: str
    wide_values: bool
    wide_weights: bool
    rescaled: bool


@dataclass
class Way:
    choice: Choice
    noise: float = 0
    """The squared relative error that it leaves in the outputs."""
    work: dict[Node, float] = field(default_factory=dict)
    """The cycles that it adds to each layer; and, in `loads`, the bytes."""
    loads: dict[Node, int] = field(default_factory=dict)
    raised: list[str] = field(default_factory=list)
    """The tensors or weights that it makes int16."""
    rescaled: list[str] = field(default_factory=list)
    room: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def cycles(self) -> float:
        return sum(self.work.values()) + timing.on_bus(sum(self.loads.values())) * UNHIDDEN


def cycles_of(node: Node, wide: bool = False) -> float:
    return KPU_OPS[node.op].cycles(node, wide) * (1 if is_product(node) else UNHIDDEN)


def ways_to_store(
    graph: Graph, scheme: Scheme, ranges: Ranges, seen: Statistics, known: Sensitivities, options: CompileOptions
) -> list[list[Way]]:
    """For each group of operands. Prices are relative to `scheme` as it stands."""
    operands = [node for node in graph.nodes if node.op == "kpu_operand" and node.inputs[0].name in seen.tensors]
    names, default = tuple(x.name for x in operands), np.dtype(options.quant_type)
    all_wide = {**scheme.types, **{x["tensor"]: "int16" for x in operands}}
    formats = {
        (wide, rescaled): choose_formats(
            [graph], replace(scheme, types=all_wide if wide else scheme.types, rescaled=names * rescaled), default
        )
        for wide, rescaled in product((False, True), repeat=2)
    }
    present = choose_formats([graph], scheme, default)

    def narrow_weights(x: Node) -> list[Node]:
        filters = (user for user in graph.users[x] if is_filter(user))
        return [user for user in filters if scheme.types.get(user.inputs[1].name, options.w_quant_type) != "int16"]

    def add(way: Way, x: Node, noise: OperandNoise, stored: Mapping[Node, Format]) -> None:
        format, is_wide = stored[x], stored[x].dtype == I16
        steps = np.broadcast_to(format.scale, x.type.fixed_shape[1])
        widened = narrow_weights(x) if way.choice.wide_weights and not is_wide else []
        weights_count = is_wide or bool(narrow_weights(x) and not widened)
        if weights_count and len(format.scale) > 1 and range_of(x, scheme) is ranges.tensors.get(x.inputs[0].name):
            way.room[x.name] = noise.best_room(steps, MOST_ROOM[format.dtype.itemsize]).astype(F32)
            steps = steps * way.room[x.name]
        ends = replace(format, scale=steps).ends()
        way.noise += noise.of_values(steps) + noise.of_clipping(*ends) + weights_count * noise.of_weights(steps)
        way.rescaled += [x.name] * way.choice.rescaled
        way.work[x] = (_is_copy(x, stored) - _is_copy(x, present)) * timing.mfu_work(x.type.size) * UNHIDDEN
        if is_wide and present[x].dtype != I16:
            way.raised.append(x["tensor"])
            way.work |= {user: cycles_of(user, True) - cycles_of(user) for user in graph.users[x] if is_product(user)}
            way.work[x] += timing.beats(1, x.type.size) + timing.on_bus(4 * x.type.size) * (
                x.type.size > SPILLING_ELEMENTS
            )
        for user in widened:
            way.raised.append(user.inputs[1].name)
            way.work[user] = cycles_of(user) if user["groups"] == 1 else cycles_of(user, True) - cycles_of(user)
            way.loads[user] = user.inputs[1].type.size

    def ways_of(group: Sequence[Node]) -> Iterator[Way]:
        noises = [OperandNoise.of(x, graph.users[x], present[x].scale, ranges, seen, known) for x in group]
        for (wide, rescaled), stored in formats.items():
            if rescaled and all(stored[x].same_as(formats[wide, False][x]) for x in group):
                continue
            for wide_weights in (False,) if wide else (False, True):
                way = Way(Choice(group[0].name, wide, wide_weights, rescaled))
                for x, noise in zip(group, noises, strict=True):
                    add(way, x, noise, stored)
                if way.raised or not (wide or wide_weights):
                    yield way

    return [list(ways_of(group)) for group in _groups(graph, operands, present, formats[True, True])]


def _is_copy(operand: Node, formats: Mapping[Node, Format]) -> bool:
    return not formats[operand].same_as(formats[operand.inputs[0]])


def _groups(
    graph: Graph, operands: Sequence[Node], present: Mapping[Node, Format], wide: Mapping[Node, Format]
) -> list[list[Node]]:
    """Operands of one name, or that are views of one 8-bit tensor which could be wider."""
    inside, numbers = on_kpu(graph), {node: number for number, node in enumerate(graph.nodes)}
    firsts = {x["tensor"]: x for x in operands}
    pairs = [(x, firsts[x["tensor"]]) for x in operands]
    for node in graph.nodes:
        if node in inside and (is_move(node) or node.op == "kpu_operand") and present[node].dtype == U8:
            pairs += [(node, x) for x in node.inputs if x in inside and present[x].dtype == U8 != wide[x].dtype]
    edges = np.array([(numbers[a], numbers[b]) for a, b in pairs], int).reshape(-1, 2)
    labels, groups = components(len(numbers), [list(edges.T)]), dict[int, list[Node]]()
    for x in operands:
        groups.setdefault(labels[numbers[x]], []).append(x)
    return list(groups.values())
