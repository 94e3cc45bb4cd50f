"""A decoder's weights and scales as they lie in the KPU module. Each block takes the same room, for the loop."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from compiler.ir.types import U8
from compiler.llm.quantise import QuantisedBlock, QuantisedDecoder
from compiler.llm.rounding import ZERO, QuantisedLinear
from compiler.targets.k230 import hardware as hw
from compiler.targets.k230.arithmetic import to_half
from compiler.targets.k230.emit.views import round_up
from compiler.targets.k230.llm.code import Tensor
from compiler.targets.k230.llm.loops import Number, Sum
from compiler.targets.k230.llm.products import LEVELLED_GAIN, TRUNCATION_LOSS, Layer

LARGEST_SEEN = 8192.0
"""Tensors are scaled down until the calibration text takes them no further. Float16 holds eight times this."""
STEP_BYTES = 3
"""At the end of each token's record: its step, as a whole number."""


class Stored(NamedTuple):
    """Where a matrix lies."""

    offset: int
    dtype: np.dtype
    rows: int
    columns: int
    pitch: int

    def at(self, base: Sum) -> Tensor:
        return Tensor.at(base + self.offset, self.dtype, self.rows, self.columns, pitch=self.pitch)


class Constants:
    def __init__(self, decoder: QuantisedDecoder) -> None:
        self._parts: list[np.ndarray | bytes] = []
        self._bits: dict[str, int] = {}
        self.nbytes = 0
        peak = max(block.stream_peak for block in decoder.blocks)
        self.stream_scale = 2.0 ** min(math.floor(math.log2(LARGEST_SEEN / max(peak, 1))), 0)
        """What the residual stream is multiplied by. Norms do not notice."""
        self._biased = {role for block in decoder.blocks for role, x in block.linears.items() if x.bias.any()}
        self._places, *_ = [self._add_block(decoder, block) for block in decoder.blocks]
        self.block_bytes = self.nbytes // len(decoder.blocks)

        embeddings, head = decoder.embeddings, decoder.head
        self.embedding_step = float(embeddings.steps.max()) / (256**STEP_BYTES - 1)
        levels = np.rint(embeddings.steps.astype(float) / self.embedding_step).astype("<u4")[:, None].view(U8)
        self.records = np.zeros((len(levels), round_up(embeddings.table.shape[1] + STEP_BYTES, hw.LINE_BYTES)), U8)
        """Each token's embedding, then its step. If the head is tied to them, it reads these very bytes."""
        self.records[:, : len(embeddings.gains)], self.records[:, -STEP_BYTES:] = (
            embeddings.table,
            levels[:, :STEP_BYTES],
        )
        self._biased |= {"head"} if head.bias.any() else set()
        weights = self.records if embeddings.tied else head.weights.T
        self._places |= self._add_linear("head", head, weights) | {"head.gains": self.add(to_half(head.gains))}
        self.records_offset = self._places["head"].offset if embeddings.tied else None

    def add(self, array: np.ndarray) -> Stored:
        matrix = np.ascontiguousarray(array).reshape(len(array), -1)
        stored = Stored(self.nbytes, matrix.dtype, *matrix.shape, matrix.shape[1])
        self._parts += [matrix, bytes(-matrix.nbytes % hw.LINE_BYTES)]
        self.nbytes += round_up(matrix.nbytes, hw.LINE_BYTES)
        return stored

    def to_bytes(self) -> bytes:
        return b"".join(self._parts)  # type: ignore[arg-type]

    def tensor(self, name: str, rdata: Sum, block: Number = 0) -> Tensor:
        return self._places[name].at(rdata + block * self.block_bytes)

    def layer(self, name: str, rdata: Sum, block: Number = 0) -> Layer:
        bias = self.tensor(f"{name}.bias", rdata, block) if name in self._biased else None
        return Layer(
            self.tensor(name, rdata, block), self.tensor(f"{name}.steps", rdata, block), bias, self._bits[name]
        )

    def vectors_in(self, loaded: Tensor) -> dict[str, Tensor]:
        """The parts of a block's "vectors"."""
        return {name: loaded.some_rows(*span) for name, span in self._spans.items()}

    def _add_linear(
        self, name: str, layer: QuantisedLinear, weights: np.ndarray, scale: np.ndarray | float = 1
    ) -> dict[str, Stored]:
        self._bits[name] = layer.bits
        stored = self.add(_packed(weights, layer.bits))._replace(columns=len(layer.gains))
        places = {name: stored, f"{name}.steps": self.add(to_half(layer.steps * scale * LEVELLED_GAIN))}
        return places | ({f"{name}.bias": self.add(to_half(layer.bias * scale))} if name in self._biased else {})

    def _add_block(self, decoder: QuantisedDecoder, block: QuantisedBlock) -> dict[str, Stored]:
        architecture = decoder.architecture
        hidden_scale = min(LARGEST_SEEN / max(block.hidden_peak, 1), 1) if architecture.gated else 1
        up_scale = np.where(np.arange(len(block.linears["up"].steps)) < architecture.hidden, 1, hidden_scale)
        places: dict[str, Stored] = {}
        for role, layer in block.linears.items():
            scale = up_scale if role == "up" else self.stream_scale if role.endswith(("out", "down")) else 1
            places |= self._add_linear(role, layer, layer.weights.T, scale)

        def for_queries(by_cache_head: np.ndarray) -> np.ndarray:
            heads = by_cache_head.reshape(architecture.cache_heads, -1)
            return heads.repeat(architecture.heads // architecture.cache_heads, 0).ravel() * (1 + TRUNCATION_LOSS)

        vectors = {role: layer.gains for role, layer in block.linears.items()}
        vectors["down"] = vectors["down"] / hidden_scale
        for prefix, cache in block.caches.items():
            key_steps, value_steps = cache.key_range / (ZERO - 1), cache.value_range / (ZERO - 1)
            vectors[f"{prefix}out"] = vectors[f"{prefix}out"] * for_queries(value_steps)
            vectors[f"{prefix}query_scale"] = for_queries(key_steps) * cache.score_scale
            vectors[f"{prefix}key_shift"] = -cache.key_mean
            vectors[f"{prefix}key_scale"], vectors[f"{prefix}value_scale"] = 1 / key_steps, 1 / value_steps
        if block.head_gains:
            vectors["query_gain"], vectors["key_gain"] = block.head_gains
        starts = np.cumsum([0, *map(len, vectors.values())]).tolist()
        self._spans = {name: (start, len(vectors[name])) for name, start in zip(vectors, starts, strict=False)}
        return places | {"vectors": self.add(to_half(np.concatenate(list(vectors.values()))))}


def _packed(weights: np.ndarray, bits: int) -> np.ndarray:
    """The top bits of each weight, the first weight's lowest."""
    if bits == 8:
        return weights
    padded = np.pad(weights, ((0, 0), (0, -weights.shape[1] % hw.PU_INPUTS)))
    kept = np.unpackbits(padded[..., None], 2, bitorder="little")[..., 8 - bits :]
    return np.packbits(kept.reshape(len(weights), -1), 1, bitorder="little")
