"""Transpose. One in the model only relabels the slots; the MFU moves elements when some unit needs another order."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, pairwise

import numpy as np

from compiler.ir.graph import Node
from compiler.ir.ops import make
from compiler.targets.k230 import hardware as hw
from compiler.targets.k230 import timing
from compiler.targets.k230.emit.program import Program
from compiler.targets.k230.emit.task import Task
from compiler.targets.k230.emit.views import Box, Shape, View
from compiler.targets.k230.layout.builder import LayoutBuilder
from compiler.targets.k230.layout.slots import MAX_AXES, Placed, is_wide, long_axes
from compiler.targets.k230.ops.declaration import KpuOp
from compiler.targets.k230.ops.reshape import part_of, shaped
from compiler.targets.k230.precision.builder import LayerBuilder
from compiler.targets.k230.precision.formats import Format
from compiler.targets.k230.units.layer import MFU_GRAIN, Layer


def _narrow(node: Node) -> Node:
    """Axes that stay together move as one. While over four such runs remain, the first out of place is put in it."""
    if not is_wide(node):
        return node
    (x,), sizes = node.inputs, node.inputs[0].type.fixed_shape
    held, wanted = long_axes(sizes), [axis for axis in node["perm"] if sizes[axis] != 1]
    while list(held) != wanted:
        runs = _runs(held, wanted)
        perm = sorted(range(len(runs)), key=lambda at: wanted.index(runs[at][0]))
        if len(runs) > MAX_AXES:
            place, due = next((place, due) for place, due in enumerate(perm) if place != due)
            runs = [list(chain(*runs[a:b])) for a, b in pairwise((0, place, due, due + 1, len(runs)))]
            perm = [0, 2, 1, 3]
        held = [axis for at in perm for axis in runs[at]]
        label = "".join(map(str, held))
        x = part_of(node, f"runs{label}", shaped(x, [math.prod(sizes[axis] for axis in run) for run in runs]))
        x = part_of(node, f"order{label}", make("transpose", x, perm=perm))
    return shaped(x, node.type.fixed_shape).named(node.name, node.source)


def _runs(held: Sequence[int], wanted: list[int]) -> list[list[int]]:
    runs: list[list[int]] = []
    for axis in held:
        if runs and wanted.index(axis) == wanted.index(runs[-1][-1]) + 1:
            runs[-1].append(axis)
        else:
            runs.append([axis])
    return runs


def _layout(build: LayoutBuilder, node: Node) -> Placed:
    axes = build.layout(node.inputs[0])
    return Placed(build.device(node.inputs[0], axes), tuple(a if a is None else node["perm"].index(a) for a in axes))


def _lower(build: LayerBuilder, node: Node, out: Format) -> Node:
    return build.layer(Transpose(node["perm"]), [build.nodes[node.inputs[0]]], out.dtype)


@dataclass(frozen=True, eq=False, repr=False)
class Transpose(Layer):
    perm: Shape

    row_bytes = hw.LINE_BYTES
    grain = MFU_GRAIN

    def evaluate(self, *operands: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(operands[0].transpose(self.perm))

    def granule(self, result: Shape) -> Shape:
        return tuple(hw.LINE_BYTES if 3 in (axis, self.perm[axis]) else 1 for axis in range(4))

    def needs(self, box: Box, shapes: Sequence[Shape]) -> list[Box]:
        return [tuple(box[self.perm.index(axis)] for axis in range(4))]

    def cycles(self, shapes: Sequence[Shape], result: Shape) -> int:
        return timing.mfu_work(math.prod(result)) * (self.perm[3] != 3)  # whole rows move at the speed of memory

    def emit(self, program: Program, box: Box, shapes: Sequence[Shape], sources: Sequence[View], target: View) -> None:
        (x,), order = sources, "".join("NCHW"[axis] for axis in self.perm)
        instructions = (
            ("mfu_transpose_conf", target.layout(), x.layout(), "i8" if x.itemsize == 1 else "fp16", order),
            ("mfu_transpose", target.address, x.address, x.shape),
        )
        cycles = timing.mfu_step(self.cycles(shapes, target.shape), x.beats(), target.beats())
        program.add(Task("mfu", instructions, cycles, "mfu"), [("mfu", x)], target)


DECLARED = {"transpose": KpuOp(narrow=_narrow, layout=_layout, lower=_lower, bytes_too=True)}
