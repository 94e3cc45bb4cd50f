"""From a float convolution and the formats around it to the PU's filter."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from compiler.ir.graph import Node
from compiler.ir.ops.convolution import NO_PADS
from compiler.ir.types import F32, I16, U8
from compiler.quant.scheme import Rounding, Scheme
from compiler.quant.statistics import Patches
from compiler.quant.weights import compensate, compensate_by_tap, round_to_nearest
from compiler.targets.k230 import hardware as hw
from compiler.targets.k230.precision.formats import INT16_LIMIT, Format
from compiler.targets.k230.precision.tables import act0_table
from compiler.targets.k230.units.filters import Filter
from compiler.targets.k230.units.pu import WIDE_SHIFT

FOLDED_PIXELS = 256
"""On a map this small, L1 holds at least four runs of 24 channels, so a 1x1 kernel can take them in one pass."""
MadeFilters = dict[tuple[object, ...], tuple[Filter, Rounding | None]]
"""A cache that outlives one integer model, because rounding weights is slow."""


def weight_type(node: Node, scheme: Scheme, default: np.dtype, input_dtype: np.dtype) -> np.dtype:
    """The PU takes 16 bits on one side only; the activations have the first claim."""
    dtype = np.dtype(scheme.types.get(node.inputs[1].name, default))
    return U8 if dtype == input_dtype == I16 else dtype


class Filters:
    """Buckets and time steps that ask for the same filter get the same one, so that it is stored once."""

    def __init__(self, default: np.dtype, patches: Mapping[str, Patches], made: MadeFilters) -> None:
        self._default, self._patches, self._made = default, patches, made
        self.roundings: dict[str, Rounding] = {}
        """By layer name, with a number for each further format that the layer reads."""
        self._uses: dict[str, dict[object, int]] = {}

    def of(self, node: Node, scheme: Scheme, source: Format, out: Format) -> Filter:
        dtype = weight_type(node, scheme, self._default, source.dtype)
        formats = [(f.dtype, f.zero, f.scale.tobytes(), f.lift.tobytes()) for f in (source, out)]
        uses = self._uses.setdefault(node.name, {})
        use = uses.setdefault((node.inputs[1]["value"], formats[0]), len(uses))
        label = f"{node.name}#{use}" if use else node.name
        # A factor that depends on a length makes one layer's bias or hinge differ from bucket to bucket.
        numbers = node.inputs[1]["value"], node.inputs[2].array.tobytes(), node["hinge"].key
        key = node.name, numbers, node["strides"], node["dilations"], _can_fold(node), dtype, *formats
        if key not in self._made:
            self._made[key] = self._make(node, label, scheme, source, out, dtype)
        filter, rounding = self._made[key]
        if rounding:
            self.roundings[label] = rounding
        return filter

    def _make(
        self, node: Node, label: str, scheme: Scheme, source: Format, out: Format, dtype: np.dtype
    ) -> tuple[Filter, Rounding | None]:
        weights, bias, groups = node.inputs[1].array, node.inputs[2].array.astype(np.float64), node["groups"]
        # The weights take in their inputs' scales, relative to the largest.
        unit = source.scale.max()
        input_steps = np.broadcast_to(source.scale, groups * weights.shape[1]).reshape(groups, -1)
        input_steps = input_steps.repeat(math.prod(weights.shape[2:]), 1)
        w: np.ndarray = weights.reshape(groups, len(weights) // groups, -1)
        w = (w * (input_steps / unit).astype(F32)[:, None] if len(source.scale) > 1 else w).reshape(len(weights), -1)
        divisor = 2**WIDE_SHIFT if I16 in (dtype, source.dtype) else 1
        largest_input = (INT16_LIMIT if source.dtype == I16 else 255) / divisor
        given = scheme.weights.get(node.inputs[1].name) if len(source.scale) == 1 else None
        nearest = round_to_nearest(w, dtype, largest_input, given)
        rounding = scheme.roundings.get(label)
        if node.name in self._patches and dtype != I16 and not nearest.on_grid:
            known = w, nearest, self._patches[node.name], input_steps
            if node.op == "kpu_conv":
                rounding = compensate(*known)
            else:
                rounding = compensate_by_tap(*known, math.prod(weights.shape[2:]), math.prod(node["strides"]))
        elif rounding and (rounding.checksum, rounding.steps.size) != (nearest.checksum, w.size):
            rounding = None
        integers, steps = nearest.integers, nearest.steps
        if rounding:
            steps = steps * rounding.stretch
            integers = (integers + rounding.steps.reshape(w.shape)).astype(dtype)
            bias = bias + rounding.bias * unit
        centred = integers - nearest.zeros[:, None]
        if source.lift.any():
            lifts = np.broadcast_to(source.lift, groups * weights.shape[1]).repeat(math.prod(weights.shape[2:]))
            sums = centred.reshape(groups, -1, w.shape[1]) @ lifts.reshape(groups, -1, 1)
            bias = bias - sums.ravel() * steps * unit
        largest_sum = float(np.abs(centred).sum(1).max()) * largest_input
        table, shift = act0_table(node["hinge"], steps * unit * divisor, bias, out, largest_sum)
        scatters, (down, across) = node.op == "kpu_conv_transpose", node["dilations"]
        folds = _can_fold(node) and math.prod(node.type.fixed_shape[2:]) <= FOLDED_PIXELS
        single_taps = scatters or down > 1, scatters or across > 1
        packed = integers.reshape(weights.shape), nearest.zeros.astype(U8)
        return Filter(*packed, table, shift, groups, single_taps, folds), rounding


def _can_fold(node: Node) -> bool:
    _, inputs, *kernel = node.inputs[1].type.fixed_shape
    plain = node.op == "kpu_conv" and node["groups"] == 1 and node["strides"] == (1, 1) and node["pads"] == NO_PADS
    return plain and kernel == [1, 1] and inputs >= 2 * hw.PU_INPUTS
