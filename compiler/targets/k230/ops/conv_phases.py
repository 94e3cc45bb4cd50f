"""A convolution with few output channels, made several rows or columns at a time.

A pass takes as long for 8 outputs as for 32. So four rows of the result become four *phases* of each channel: a 3x3
layer with 8 outputs turns into a 6x3 one with 32 outputs and a stride of 4 rows, whose kernel holds the old one four
times, each a row further down. That is 18 taps for four pixels rather than 36. A transpose then interleaves the phases.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from compiler.targets.k230 import hardware as hw
from compiler.targets.k230 import timing
from compiler.targets.k230.emit.program import Program
from compiler.targets.k230.emit.views import (
    Box,
    Shape,
    View,
    boxes,
    even_size,
    new_view,
    relative,
    round_up,
    whole,
    with_side,
)
from compiler.targets.k230.ops.conv_stages import ConvTable
from compiler.targets.k230.ops.transpose import Transpose
from compiler.targets.k230.units.act1 import copy
from compiler.targets.k230.units.convolution import Conv
from compiler.targets.k230.units.layer import MFU_GRAIN, Layer

ROWS, COLUMNS = 2, 3
"""The axes."""
COUNTS = 2, 4, 8, 16


def in_phases(layer: Conv | ConvTable, result: Shape) -> list[Phased]:
    """The ways in which it can be, of those whose transpose moves whole lines of the GLB."""
    conv, dtype = (layer.conv, layer.table.dtype) if isinstance(layer, ConvTable) else (layer, layer.dtype)
    ways = []
    for axis, count in ((axis, count) for axis in (ROWS, COLUMNS) for count in COUNTS):
        run = result[3] if axis == ROWS else count
        kernel, stride = conv.filter.weights.shape[axis], conv.strides[axis - 2]
        if (
            conv.filter.groups == conv.dilations[axis - 2] == 1
            and stride < kernel
            and count * result[1] <= hw.PU_OUTPUTS
            and count * stride <= hw.MAX_STRIDE
            and result[axis] % count == run * dtype.itemsize % hw.LINE_BYTES == 0
        ):
            wider = _with_phases(conv, axis, count)
            staged = replace(layer, conv=wider) if isinstance(layer, ConvTable) else wider
            ways.append(Phased(layer, staged, axis, count))
    return ways


def _with_phases(conv: Conv, axis: int, count: int) -> Conv:
    """Output `c * count + p` is phase p of channel c."""
    filter, stride = conv.filter, conv.strides[axis - 2]
    outputs, *rest = shape = filter.weights.shape
    kernel = with_side(tuple(rest), axis - 1, shape[axis] + (count - 1) * stride)
    weights = np.empty((outputs, count, *kernel), filter.weights.dtype)
    weights[...] = filter.zeros.reshape(-1, 1, 1, 1, 1)
    for phase in range(count):
        own = weights[:, phase].swapaxes(0, axis)[phase * stride : phase * stride + shape[axis]]
        own[...] = filter.weights.swapaxes(0, axis)
    zeros, table = filter.zeros.repeat(count), filter.table.repeat(count, 0)
    strides = (stride * count, conv.strides[1]) if axis == ROWS else (conv.strides[0], stride * count)
    wider = replace(filter, weights=weights.reshape(-1, *kernel), zeros=zeros, table=table)
    return replace(conv, filter=wider, strides=strides)


@dataclass(frozen=True, eq=False, repr=False)
class Phased(Layer):
    plain: Layer
    wider: Layer
    axis: int
    count: int

    def evaluate(self, *operands: np.ndarray) -> np.ndarray:
        return self.plain.evaluate(*operands)

    def needs(self, box: Box, shapes: Sequence[Shape]) -> list[Box]:
        return self.plain.needs(box, shapes)

    def granule(self, result: Shape) -> Shape:
        return with_side(self.plain.granule(result), self.axis, self.count)

    @property
    def constant_bytes(self) -> int:
        return self.wider.constant_bytes

    @property
    def loaded_bytes(self) -> int:
        return self.wider.loaded_bytes

    def cycles(self, shapes: Sequence[Shape], result: Shape) -> int:
        shape = with_side(result, self.axis, result[self.axis] // self.count)
        computing = self.wider.cycles(shapes, with_side(shape, 1, result[1] * self.count))
        return round(computing + timing.EXPOSED * timing.mfu_work(math.prod(result)))

    def emit(self, program: Program, box: Box, shapes: Sequence[Shape], sources: Sequence[View], target: View) -> None:
        (needed,), count, span = self.needs(box, shapes), self.count, box[self.axis]
        wide = [box[0], range(len(box[1]) * count), *box[2:]]
        wide[self.axis] = range(span.start // count, span.stop // count)
        pixels = MFU_GRAIN // (len(wide[1]) * target.itemsize)
        pixels = min(pixels, max(len(wide[2]) * len(wide[3]) // 2, hw.PSUM_HALF_PIXELS // count))  # to overlap
        width = round_up(even_size(len(wide[3]), pixels), hw.LINE_BYTES)
        height = even_size(len(wide[2]), max(pixels // min(width, len(wide[3])), 1))
        for part in boxes(tuple(wide), (1, len(wide[1]), height, width)):
            phases = new_view("transient", target.dtype, tuple(map(len, part)), hw.LINE_BYTES)
            (read,) = self.wider.needs(part, shapes)
            self.wider.emit(program, part, shapes, [sources[0](relative(read, needed))], phases)
            own = [part[0], box[1], *part[2:]]
            own[self.axis] = range(part[self.axis].start * count, part[self.axis].stop * count)
            self._interleave(program, phases, target(relative(tuple(own), box)))

    def _interleave(self, program: Program, phases: View, target: View) -> None:
        (_, _, rows, columns), (_, plane, pitch, _) = phases.shape, phases.strides
        channels, count, (_, far_plane, far_pitch, _) = target.shape[1], self.count, target.strides
        source = phases._replace(shape=(channels, count, rows, columns), strides=(count * plane, plane, pitch, 1))
        if self.axis == ROWS:
            perm, strides = (0, 2, 1, 3), (far_plane, count * far_pitch, far_pitch, 1)
        else:
            perm, strides = (0, 2, 3, 1), (far_plane, far_pitch, count, 1)
        final = target._replace(shape=tuple(source.shape[axis] for axis in perm), strides=strides)
        moved = final if final.is_aligned else new_view("transient", final.dtype, final.shape, hw.LINE_BYTES)
        Transpose(perm).emit(program, whole(moved.shape), [source.shape], [source], moved)
        if moved is not final:
            copy(program, moved, final)
