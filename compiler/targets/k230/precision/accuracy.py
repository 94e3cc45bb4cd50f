"""Runs the integer model with the KPU's own arithmetic, and compares it with the float model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from compiler.compare import Agreement
from compiler.ir.dims import Sizes
from compiler.ir.graph import Graph, Node, post_order
from compiler.ir.ops import OPS, evaluate, run
from compiler.ir.ops.evaluator import apply, sizes_of
from compiler.ir.types import F16, F32, I8
from compiler.quant.clipping import ClippedValues
from compiler.quant.statistics import Sample
from compiler.targets.k230 import hardware as hw
from compiler.targets.k230.arithmetic import half
from compiler.targets.k230.precision.formats import Format, is_move
from compiler.targets.k230.precision.lowering import Lowered


def integer_step(node: Node, operands: list[np.ndarray], sizes: Sizes | None = None) -> np.ndarray:
    """The evaluator's step for a lowered graph. The KPU's values stay float32 arrays, whatever their stored type."""
    if node.op == "layer":
        with np.errstate(all="ignore"):
            return node["layer"].evaluate(*(x.astype(F32, copy=False) for x in operands))
    if node.op == "to_kpu" and operands[0].dtype == I8:
        return apply(node, [operands[0].view(np.uint8)]).astype(F32)
    if node.op == "from_kpu" and node.dtype == I8:
        return operands[0].astype(np.uint8).view(I8).reshape(node.type.fixed_shape)
    if node.op == "to_kpu" and node.dtype == F16:
        return half(np.clip(operands[0].reshape(node.type.fixed_shape).astype(F32), -hw.FP16_MAX, hw.FP16_MAX))
    if node.op == "to_kpu" or (OPS[node.op].view and any(x.dtype != node.dtype for x in operands)):
        return OPS[node.op].meaning(*operands, **node.attrs) if node.type.is_static else apply(node, operands, sizes)
    return apply(node, operands, sizes)


def integer_outputs(lowered: Lowered, sample: Sample) -> list[np.ndarray]:
    """What the kmodel should give."""
    return evaluate(lowered.graph, sample, integer_step)


def float_outputs(
    fake: Graph, sample: Sample, formats: Mapping[Node, Format], clipped: ClippedValues
) -> list[np.ndarray]:
    """What the float model gives. On the way, counts the operands' values that `formats` cannot hold."""

    def step(node: Node, operands: list[np.ndarray], sizes: Sizes) -> np.ndarray:
        if node.op == "kpu_operand" and node in formats:
            clipped.add(node["tensor"], operands[0], *formats[node].ends())
        return apply(node, operands, sizes)

    return evaluate(fake, sample, step)


@dataclass(frozen=True)
class Comparison:
    """Of one sample."""

    accumulated: dict[str, Agreement]
    own: dict[str, Agreement]
    """Each layer's, given the float model's values as its operands."""
    got: list[np.ndarray]
    want: list[np.ndarray]


def compare_layers(fake: Graph, lowered: Lowered, sample: Sample) -> Comparison:
    accumulated: dict[str, Agreement] = {}
    own: dict[str, Agreement] = {}
    exact: dict[Node, np.ndarray] = {}
    held = dict(zip(fake.inputs, sample, strict=True))  # by lowered node
    sizes, outputs = sizes_of(fake, sample), set(fake.outputs)
    got, want = {}, {}
    for node, value in run(fake, sample):
        exact[node], target, format = value, lowered.nodes[node], lowered.formats.get(node)
        stored = _value(target, held, sizes)
        real = format.decode(stored) if format else stored
        if not node.is_const and node.op != "input" and not is_move(node):
            accumulated.setdefault(node.name, Agreement()).add_unmasked(real, value)
        if format and node.op != "to_kpu" and not is_move(node) and node.op != "kpu_operand":
            operands = {lowered.nodes[x]: lowered.formats[x].encode(exact[x]) for x in node.inputs if not x.is_const}
            own.setdefault(node.name, Agreement()).add_unmasked(format.decode(_value(target, operands, sizes)), value)
        if node in outputs:
            got[node], want[node] = real, value
        held[target] = stored
        _release(node, fake, lowered, exact, held)
    return Comparison(accumulated, own, [got[y] for y in fake.outputs], [want[y] for y in fake.outputs])


def _value(target: Node, known: dict[Node, np.ndarray], sizes: Sizes) -> np.ndarray:
    values: dict[Node, np.ndarray] = {}
    for node in post_order([target], known):
        values[node] = integer_step(node, [known[x] if x in known else values[x] for x in node.inputs], sizes)
    return known[target] if target in known else values[target]


def _release(node: Node, fake: Graph, lowered: Lowered, exact: dict[Node, np.ndarray], held: dict) -> None:
    """Let go of what `node` was the last to read. Several float nodes can share one lowered node."""
    for x in dict.fromkeys(node.inputs):
        if fake.users[x][-1] is node:
            del exact[x]
            if all(lowered.nodes[alive] is not lowered.nodes[x] for alive in exact):
                held.pop(lowered.nodes[x], None)
