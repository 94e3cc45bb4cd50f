"""Predicts the squared relative error that rounding one operand, and the weights that it meets, leaves in the outputs.

The two pull against each other. Weights take in their input channels' steps, so a channel with a coarse step has large
weights, which coarsen the whole row that they are in; and a channel with a fine step has small weights, which that
row's grid rounds badly. Giving such a channel more room than it needs moves error from the weights to the activation,
as in SmoothQuant (Xiao et al., 2023) and AWQ (Lin et al., 2024). In 16 bits that costs the activation almost nothing.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from compiler.ir.graph import Node
from compiler.ir.types import F32, U8
from compiler.quant.fused_ops import is_filter
from compiler.quant.ranges import Ranges, Strain
from compiler.quant.sensitivity import Sensitivities
from compiler.quant.statistics import Observed, Patches, Statistics
from compiler.quant.weights import round_to_nearest, uncompensated_share

ROWS = 48
"""This many of a layer's output channels, those that matter most, stand for all."""
ON_GRID = 0.1
"""Values that round with under this share of the usual error do not do so by chance."""
WEIGHTS_SHARE = 0.5
"""The weights' noise counts this much. It shrinks with an input quieter than the samples; the operand's stays."""
IDLE_SHARE = 0.1
"""A channel that calibration left idle may yet fire, so each gets this share of the mean variance besides its own."""
ROW_STEPS = 140
"""Between 0 and a row's largest weight. It is over 128 because the other side is shorter, and the zero point free."""
ROOM_QUANTILES = 0.1, 0.3, 0.5, 0.7, 0.9
"""The shares of the channels that are tried for more room."""


@dataclass(frozen=True)
class WeightNoise:
    """Of one layer in 8 bits. The last axis of each array is the input channels of one group."""

    peaks: np.ndarray
    """[groups, rows, inputs]: the largest weight over the kernel's taps."""
    sensitivity: np.ndarray
    """[groups, rows]."""
    variances: np.ndarray
    """[groups, inputs]: of what a weight's error multiplies, summed over the taps."""
    on_grid: bool

    @staticmethod
    def of(layer: Node, sensitivity: np.ndarray, source: Observed, patches: Patches | None) -> WeightNoise:
        groups, (outputs, inputs, *kernel) = layer["groups"], layer.inputs[1].type.fixed_shape
        w = layer.inputs[1].array.reshape(groups, outputs // groups, -1)
        sensitivity = sensitivity.reshape(groups, -1)
        shares = sensitivity * np.einsum("goi,goi->go", w, w)
        rows = np.arange(groups)[:, None], np.argsort(-shares)[:, :ROWS]
        scaled = sensitivity[rows] * shares.sum() / (shares[rows].sum() or 1)
        spread = source.variance * uncompensated_share(patches) if patches else source.squares
        spread = spread + spread.mean() * IDLE_SHARE
        taps = np.prod(kernel) / (np.prod(layer["strides"]) if layer.op == "kpu_conv_transpose" else 1)
        variances = np.broadcast_to(spread * taps, groups * inputs).reshape(groups, -1)
        on_grid = round_to_nearest(w[rows].reshape(-1, w.shape[2])[:4], U8, 255, None).on_grid
        return WeightNoise(np.abs(w[rows]).reshape(*scaled.shape, inputs, -1).max(3), scaled, variances, on_grid)

    def __call__(self, steps: np.ndarray) -> float:
        """`steps` has a value for each input channel."""
        steps = (steps / steps.max()).reshape(self.variances.shape)
        if self.on_grid and not np.ptp(steps, axis=1).any():
            return 0
        row_steps = (self.peaks * steps[:, None].astype(F32)).max(2).astype(float) / ROW_STEPS
        return float((self.sensitivity * row_steps**2 / 12).sum(1) @ (self.variances / steps**2).sum(1))


@dataclass(frozen=True)
class OperandNoise:
    sensitivity: np.ndarray
    layers: Sequence[WeightNoise]
    """Those that read it."""
    off_grid: float
    """1, or less if its values lie on the steps already, as a photo's and a quantised model's do."""
    strain: Strain
    clipping: float

    @staticmethod
    def of(
        x: Node, users: Sequence[Node], steps: np.ndarray, ranges: Ranges, seen: Statistics, known: Sensitivities
    ) -> OperandNoise:
        name, values = x.inputs[0].name, known.values.get(x.name, np.zeros((0, 0)))
        source = seen.tensors[name]
        layers = [
            WeightNoise.of(user, known.of(user) * known.loudness.get(x.name, 1), source, seen.patches.get(user.name))
            for user in users
            if is_filter(user)
        ]
        off_grid = 1.0
        if len(values) == x.shape[1] and len(stored := (values / steps[:, None])[np.abs(values) > steps[:, None] / 2]):
            off_grid = float(np.mean((stored - np.rint(stored)) ** 2)) * 12
        off_grid = off_grid if off_grid < ON_GRID else 1
        return OperandNoise(known.of(x), layers, off_grid, ranges.strains[name], known.clipping.get(x.name, 0))

    def of_values(self, steps: np.ndarray) -> float:
        return float(self.sensitivity @ steps**2) / 12 * self.off_grid

    def of_clipping(self, low: np.ndarray, high: np.ndarray) -> float:
        """`low` and `high` are what each channel can hold."""
        return self.clipping * float((self.sensitivity * self.strain.squared_excess(low, high)).sum())

    def of_weights(self, steps: np.ndarray) -> float:
        return sum(layer(steps) for layer in self.layers) * WEIGHTS_SHARE

    def best_room(self, steps: np.ndarray, most: float) -> np.ndarray:
        """The factors, from 1 to `most`, by which the channels' steps should grow."""
        mixing = [layer for layer in self.layers if layer.peaks.shape[2] > 1]
        tried = [np.ones(len(steps))]
        if mixing:
            pull = np.sum(
                [np.einsum("go,goi->gi", x.sensitivity, x.peaks.astype(float) ** 2).ravel() for x in mixing], 0
            )
            wanted = ((mixing[0].variances.ravel() + 1e-30) / (pull + 1e-6 * pull.mean() + 1e-300)) ** 0.25 / steps
            tried += [np.clip(wanted / level, 1, most) for level in np.quantile(wanted, ROOM_QUANTILES)]
        return min(tried, key=lambda room: self.of_values(steps * room) + self.of_weights(steps * room))
