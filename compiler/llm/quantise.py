"""Runs the calibration text through a decoder and quantises it, a block at a time: only one block is ever in float."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from compiler.errors import CompileError
from compiler.ir.types import F32, U8
from compiler.llm.decoder import Architecture, Block, Decoder, HeadGains, Linear, Norm, Rotary, normalise, run_block
from compiler.llm.rounding import COLUMNS_AT_ONCE, QuantisedLinear, round_linear, round_rows

CACHE_HEADROOM = 3.0
"""The cache's 16 bits reach this many times as far as the calibration text did."""
LEAST_RANGE_SHARE = 0.25
"""No channel of the cache gets less than this share of the median range: a quiet one may wake up."""


@dataclass(frozen=True, eq=False)
class QuantisedBlock:
    qkv: QuantisedLinear
    out: QuantisedLinear
    up: QuantisedLinear
    down: QuantisedLinear
    head_gains: HeadGains | None
    score_scale: float
    key_mean: np.ndarray
    """Left out of the cache. It adds the same to all of a query's scores, which softmax ignores."""
    key_range: np.ndarray
    value_range: np.ndarray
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


def quantise(decoder: Decoder, windows: np.ndarray, bits: int, advance: Callable[[float], None]) -> QuantisedDecoder:
    """`windows` are [count, context] tokens. `bits` are for the blocks: the embeddings and the head keep 8."""
    streams = decoder.embed(windows)
    blocks = []
    for index, block in enumerate(decoder.blocks):
        blocks.append(_quantise_block(decoder, block, streams, bits))
        advance((index + 1) / (len(decoder.blocks) + 2))
    inputs = normalise(np.concatenate(streams), decoder.final_norm, decoder.architecture)
    head, embeddings = _quantise_ends(decoder, inputs)
    return QuantisedDecoder(decoder.architecture, embeddings, decoder.positions, decoder.rotary, tuple(blocks), head)


def _quantise_block(decoder: Decoder, block: Block, streams: np.ndarray, bits: int) -> QuantisedBlock:
    """Moves `streams` on, past the block."""
    norms = {block.qkv: block.attention_norm, block.out: None, block.up: block.feed_norm, block.down: None}
    weights = {linear: linear.read() for linear in norms}
    seen: dict[Linear, list[np.ndarray]] = defaultdict(list)
    peaks = dict.fromkeys(norms, 0.0)

    def project(linear: Linear, x: np.ndarray) -> np.ndarray:
        y = x @ weights[linear] + linear.bias
        seen[linear].append(x)
        peaks[linear] = max(peaks[linear], _peak(y))
        return y

    before = _peak(streams)
    with np.errstate(all="ignore"):
        after, keys, values = map(np.stack, zip(*(run_block(decoder, block, x, project) for x in streams), strict=True))
    if not np.isfinite(after).all():
        raise CompileError(f'The float model gives NaN or infinity by "{block.down.name}". Export a sound checkpoint.')
    streams[:] = after
    key_mean, hidden_peak = keys.mean((0, 2), keepdims=True), max(map(_peak, seen[block.down]))
    qkv, out, up, down = (
        _round(x, weights.pop(x), np.concatenate(seen.pop(x)), norm, bits) for x, norm in norms.items()
    )
    return QuantisedBlock(
        *(qkv, out, up, down),
        block.head_gains,
        block.score_scale,
        key_mean.ravel(),
        _cache_range(keys - key_mean),
        _cache_range(values),
        hidden_peak,
        max(before, _peak(after), peaks[block.out], peaks[block.down]),
    )


def _peak(x: np.ndarray) -> float:
    return float(max(x.max(), -x.min()))


def _cache_range(x: np.ndarray) -> np.ndarray:
    peaks = np.abs(x).max((0, 2)).ravel()
    return CACHE_HEADROOM * np.maximum(peaks, max(LEAST_RANGE_SHARE * np.median(peaks), 1e-4))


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
