"""One linear layer's weights in 8 bits, or in the top 6 or 4 of them.

A few input channels of a language model are far larger than the rest, and the rounding errors of their weights count
that much more. Smoothing divides each input by a factor and multiplies its weights by the same, so that these are
rounded more finely (SmoothQuant, AWQ). Each weight's error is then made up for by those rounded after it (GPTQ).
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from compiler.ir.types import F32, U8
from compiler.quant.statistics import Patches
from compiler.quant.weights import Rounded, compensate

ZERO = 128
STRENGTHS = (0.0, 0.2, 0.35, 0.5, 0.65)
"""Powers of an input's size that are tried as its factor."""
MIN_FACTOR, MAX_FACTOR = 1 / 32, 2048.0
"""A channel that the text left quiet may wake up, so its weights must not be rounded away."""
LARGEST_INPUT = 2048.0
"""Of the smoothed inputs seen, which leaves float16 room for larger ones."""
MAX_COLUMN_SUM = 2.0**20
"""Of one output's integers, by size, so that 32 bits hold its sum of products with any 16-bit inputs."""
CLIPPINGS = np.array([1, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4], F32)
CORRELATED_INPUTS = 1024
COLUMNS_AT_ONCE = 8192
SAMPLED = 512


@dataclass(frozen=True, eq=False)
class QuantisedLinear:
    """`((x * gains) @ (weights - ZERO)) * steps + bias`. After a norm, x is the input before the norm's gain."""

    name: str
    weights: np.ndarray
    gains: np.ndarray
    steps: np.ndarray
    bias: np.ndarray
    bits: int
    error: float
    """Relative, of its results on exact inputs."""


def round_linear(
    name: str, weights: np.ndarray, bias: np.ndarray, inputs: np.ndarray, bits: int, is_table: bool = False
) -> QuantisedLinear:
    """`inputs` are [tokens, channels]. If `is_table`, the columns also serve as embeddings."""
    sizes = np.linalg.norm(inputs, axis=1, keepdims=True)
    usual = max(float(np.median(sizes)), 1e-20)
    levelled = inputs / np.maximum(sizes, usual)  # or the first token, thousands of times the others, would decide all
    factors = _factors(weights[:, :: -(-weights.shape[1] // (4 * SAMPLED))], levelled, is_table)
    peaks = np.abs(inputs / factors).max(1)
    factors *= max(np.median(peaks), peaks.max() / LARGEST_INPUT) or 1
    patches = _patches(levelled / factors)
    integers, steps = np.empty(weights.shape, U8), np.empty(weights.shape[1], F32)
    for start in range(0, weights.shape[1], COLUMNS_AT_ONCE):
        part = slice(start, start + COLUMNS_AT_ONCE)
        rows = weights[:, part].T * factors
        nearest, half, spacing = round_rows(rows, bits), 1 << bits - 1, 1 << 8 - bits
        moves = compensate(
            rows, nearest, patches, np.ones((1, len(factors))), False, (ZERO - half, ZERO + half - 1)
        ).steps
        integers[:, part] = ((nearest.integers + moves - ZERO) * spacing + ZERO).T
        steps[part] = nearest.steps / spacing
    sample, columns = levelled[:: -(-len(inputs) // SAMPLED)], slice(None, None, -(-len(steps) // SAMPLED))
    exact = sample @ weights[:, columns]
    rounded = sample / factors @ (integers[:, columns].astype(F32) - ZERO) * steps[columns]
    error = float(np.linalg.norm(rounded - exact) / (np.linalg.norm(exact) or 1))
    return QuantisedLinear(name, integers, 1 / factors, steps, bias, bits, error)


def round_rows(rows: np.ndarray, bits: int = 8) -> Rounded:
    """To integers around ZERO. With few bits it pays to clip a row's largest weights, for finer steps."""
    sizes, half = np.abs(rows), 1 << bits - 1

    def levels(steps: np.ndarray) -> np.ndarray:
        return np.rint(rows / steps[:, None]).clip(-half, half - 1)

    steps = np.maximum(sizes.max(1) / (half - 1), 1e-30)
    if bits < 8:
        losses = [np.square(levels(steps * share) * (steps * share)[:, None] - rows).sum(1) for share in CLIPPINGS]
        steps *= CLIPPINGS[np.argmin(losses, 0)]
    steps = np.maximum(steps, sizes.sum(1) * 1.02 * ZERO / half / MAX_COLUMN_SUM)
    integers = (levels(steps) + ZERO).astype(U8, "C")
    return Rounded(integers, np.full(len(rows), ZERO, F32), steps.astype(F32), False)


def _factors(weights: np.ndarray, inputs: np.ndarray, is_table: bool) -> np.ndarray:
    """Of the strength that leaves the least rounding noise in the results."""
    power, sizes = (inputs * inputs).mean(0) + 1e-20, np.abs(weights)
    ratios = np.sqrt(power / ((weights * weights).mean(1) + 1e-20))
    signal = float(((inputs[:: -(-len(inputs) // SAMPLED)] @ weights) ** 2).var(1).mean() ** 0.5) + 1e-30

    def noise(factors: np.ndarray) -> float:
        steps = ((sizes * factors[:, None]).max(0) ** 2).mean()
        as_embeddings = (factors**-2).mean() / ((weights * weights).mean() + 1e-30) if is_table else 0
        return steps * ((power / factors**2).sum() / signal + as_embeddings)

    candidates = ((ratios / np.median(ratios)) ** strength for strength in STRENGTHS)
    return min((np.clip(factors, MIN_FACTOR, MAX_FACTOR).astype(F32) for factors in candidates), key=noise)


def _patches(inputs: np.ndarray) -> Patches:
    """With no mean, since not every layer has a bias to take it up, and in units as fine as the inputs are held in."""
    blocks = -(-inputs.shape[1] // CORRELATED_INPUTS)
    padded = np.pad(inputs * (1000 / (inputs.std() or 1)), ((0, 0), (0, -inputs.shape[1] % blocks)))
    products = np.stack([block.T @ block for block in np.split(padded, blocks, 1)])[None]
    return Patches(np.zeros(products.shape[:3], F32), products, len(inputs))
