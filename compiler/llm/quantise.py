"""Runs the calibration text through a decoder and quantises it, a block at a time: only one block is ever in float."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from compiler.errors import CompileError
from compiler.ir.types import F32, U8
from compiler.llm.decoder import (
    Architecture,
    Block,
    Decoder,
    HeadGains,
    Linear,
    Norm,
    Passage,
    Rotary,
    normalise,
    run_block,
)
from compiler.llm.rounding import COLUMNS_AT_ONCE, QuantisedLinear, round_linear, round_rows

CROSS = "cross."
CACHE_HEADROOM = 3.0
"""The cache's 16 bits reach this many times as far as the calibration text did."""
LEAST_RANGE_SHARE = 0.25
"""No channel of the cache gets less than this share of the median range: a quiet one may wake up."""


class CacheScales(NamedTuple):
    score_scale: float
    key_mean: np.ndarray
    """Left out of the cache. It adds the same to all of a query's scores, which softmax ignores."""
    key_range: np.ndarray
    value_range: np.ndarray


@dataclass(frozen=True, eq=False)
class QuantisedBlock:
    linears: Mapping[str, QuantisedLinear]
    """By role, as in `Block.linears`."""
    caches: Mapping[str, CacheScales]
    """By what the roles of each attention start with."""
    head_gains: HeadGains | None
    hidden_peak: float
    stream_peak: float


@dataclass(frozen=True, eq=False)
class Embeddings:
    """A token's is `(table[token] - ZERO) * steps[token] * gains`."""

    table: np.ndarray
    steps: np.ndarray
    gains: np.ndarray
    tied: bool
    """The table is the head's weights, transposed."""


@dataclass(frozen=True, eq=False)
class QuantisedDecoder:
    architecture: Architecture
    embeddings: Embeddings
    positions: np.ndarray | None
    rotary: Rotary | None
    blocks: tuple[QuantisedBlock, ...]
    head: QuantisedLinear


def quantise(
    decoder: Decoder, passages: Sequence[Passage], bits: int, advance: Callable[[float], None]
) -> QuantisedDecoder:
    """`bits` are for the blocks: the embeddings and the head keep 8."""
    streams, blocks = decoder.embed(passages), []
    for index, block in enumerate(decoder.blocks):
        blocks.append(_quantise_block(decoder, block, streams, passages, bits))
        advance((index + 1) / (len(decoder.blocks) + 2))
    inputs = normalise(np.concatenate(streams), decoder.final_norm, decoder.architecture)
    head, embeddings = _quantise_ends(decoder, inputs)
    return QuantisedDecoder(decoder.architecture, embeddings, decoder.positions, decoder.rotary, tuple(blocks), head)


def _quantise_block(
    decoder: Decoder, block: Block, streams: list[np.ndarray], passages: Sequence[Passage], bits: int
) -> QuantisedBlock:
    """Moves `streams` on, past the block."""
    weights = {linear: linear.read() for linear, _ in block.linears.values()}
    seen: dict[Linear, list[np.ndarray]] = defaultdict(list)
    into_stream = {linear for role, (linear, _) in block.linears.items() if role.endswith(("out", "down"))}
    peaks = list(map(_peak, streams))

    def project(linear: Linear, x: np.ndarray) -> np.ndarray:
        y = x @ weights[linear] + linear.bias
        seen[linear].append(x)
        peaks.append(_peak(y) if linear in into_stream else 0)
        return y

    with np.errstate(all="ignore"):
        results = [run_block(decoder, block, x, p.heard, project) for x, p in zip(streams, passages, strict=True)]
    streams[:] = (result.stream for result in results)
    if not all(np.isfinite(x).all() for x in streams):
        raise CompileError(f'The float model gives NaN or infinity by "{block.down.name}". Export a sound checkpoint.')
    score_scales = {"": block.score_scale} | ({CROSS: block.cross.score_scale} if block.cross else {})
    caches = {
        prefix: _cache_scales(scale, [result.cached[index] for result in results])
        for index, (prefix, scale) in enumerate(score_scales.items())
    }
    hidden_peak = max(map(_peak, seen[block.down]))
    linears = {
        role: _round(linear, weights.pop(linear), np.concatenate(seen.pop(linear)), norm, bits)
        for role, (linear, norm) in block.linears.items()
    }
    return QuantisedBlock(linears, caches, block.head_gains, hidden_peak, max(*peaks, *map(_peak, streams)))


def _peak(x: np.ndarray) -> float:
    return float(max(x.max(), -x.min()))


def _cache_scales(score_scale: float, cached: Sequence[tuple[np.ndarray, np.ndarray]]) -> CacheScales:
    def reach(x: np.ndarray) -> np.ndarray:
        peaks = np.abs(x).max(1).ravel()
        return CACHE_HEADROOM * np.maximum(peaks, max(LEAST_RANGE_SHARE * np.median(peaks), 1e-4))

    keys, values = (np.concatenate(side, 1) for side in zip(*cached, strict=True))
    mean = keys.mean(1, keepdims=True)
    return CacheScales(score_scale, mean.ravel(), reach(keys - mean), reach(values))


def _round(
    linear: Linear, weights: np.ndarray, inputs: np.ndarray, norm: Norm | None, bits: int = 8, is_table: bool = False
) -> QuantisedLinear:
    """The norm before it leaves its gain in the layer's gains, and its offset in the bias."""
    if norm is None:
        return round_linear(linear.name, weights, linear.bias, inputs, bits)
    rounded = round_linear(
        linear.name, weights, linear.bias + norm.offset @ weights, inputs - norm.offset, bits, is_table
    )
    return replace(rounded, gains=rounded.gains * norm.gain)


def _quantise_ends(decoder: Decoder, inputs: np.ndarray) -> tuple[QuantisedLinear, Embeddings]:
    table, weights = decoder.read_embeddings(), decoder.head.read()
    parts = [slice(start, start + COLUMNS_AT_ONCE) for start in range(0, len(table), COLUMNS_AT_ONCE)]
    if all(np.array_equal(table[part], weights[:, part].T) for part in parts):
        del table
        ones = np.ones(len(weights), F32)
        head = _round(decoder.head, weights, inputs, decoder.final_norm._replace(gain=ones), is_table=True)
        embeddings = Embeddings(np.ascontiguousarray(head.weights.T), head.steps, head.gains, tied=True)
        return replace(head, weights=embeddings.table.T, gains=head.gains * decoder.final_norm.gain), embeddings
    some = table[:: -(-len(table) // COLUMNS_AT_ONCE)]
    sizes = np.linalg.norm(some, axis=1, keepdims=True) + F32.type(1e-20)  # each token counts alike, however large
    gains = np.sqrt(np.square(some / sizes).mean(0)) + F32.type(1e-20)
    integers, steps = np.empty(table.shape, U8), np.empty(len(table), F32)
    for part in parts:
        integers[part], _, steps[part], _ = round_rows(table[part] / gains)
    del table, some
    return _round(decoder.head, weights, inputs, decoder.final_norm), Embeddings(integers, steps, gains, tied=False)
