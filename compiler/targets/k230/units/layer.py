"""What every layer offers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from compiler.ir.ops.registry import define
from compiler.ir.types import TensorType
from compiler.targets.k230.emit.program import Program
from compiler.targets.k230.emit.views import Box, Shape, View, whole

QUANT_TYPES = {"float16": "disable", "uint8": "u8", "int8": "i8", "int16": "i16"}
MFU_GRAIN = 96 << 10
"""The bytes of one pool or transpose step: thousands of cycles, beside which its start counts for nothing."""


class Layer(ABC):
    """Works on tensors of rank 4, as they are stored. Arrays hold stored values, as float32."""

    row_bytes: ClassVar[int] = 1
    """Its operands' rows must start at a multiple of this."""
    any_strides: ClassVar[bool] = False
    """It takes views that no stride register can describe."""
    grain: ClassVar[int] = 1 << 62
    """It is cut into steps of about this many bytes, so that its neighbours can overlap with it."""

    @abstractmethod
    def evaluate(self, *operands: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def needs(self, box: Box, shapes: Sequence[Shape]) -> list[Box]:
        """The part of each operand that this part of the result is made from."""

    @abstractmethod
    def emit(self, program: Program, box: Box, shapes: Sequence[Shape], sources: Sequence[View], target: View) -> None:
        """Compute `box` into `target`. The sources hold just what `needs` asked for, and all are in the GLB."""

    @abstractmethod
    def cycles(self, shapes: Sequence[Shape], result: Shape) -> int:
        """A quick estimate for a result of this shape, DDR aside."""

    def granule(self, result: Shape) -> Shape:
        """The result can be cut only at multiples of this."""
        return 1, 1, 1, 1

    @property
    def constant_bytes(self) -> int:
        """In the GLB."""
        return 0

    @property
    def loaded_bytes(self) -> int:
        """What its constants take in DDR, where narrow weights have no gaps."""
        return self.constant_bytes

    def __repr__(self) -> str:
        return type(self).__name__


def window_span(outputs: range, stride: int, before: int, extent: int) -> range:
    """The positions that windows of `extent` cover for `outputs`. Padding lies outside the input's own."""
    return range(outputs.start * stride - before, (outputs.stop - 1) * stride - before + extent)


def clip(span: range, bounds: range) -> range:
    return range(max(span.start, bounds.start), min(span.stop, bounds.stop))


def overhang(spans: Sequence[range], real: Sequence[range]) -> Shape:
    """Top, bottom, left and right padding."""
    (y, x), (rows, columns) = spans, real
    return rows.start - y.start, y.stop - rows.stop, columns.start - x.start, x.stop - columns.stop


def window_needs(box: Box, shape: Shape, strides: Shape, pads: Sequence[Shape], extent: Shape) -> Box:
    spans = (window_span(box[2 + a], strides[a], pads[a][0], extent[a]) for a in (0, 1))
    return box[0], box[1], *map(clip, spans, whole(shape[2:]))


def _layer_type(*operands: TensorType, layer: Layer, type: TensorType) -> TensorType:
    return type


define("layer", _layer_type, lambda *operands, layer, type: layer.evaluate(*operands), dialect="integer")
