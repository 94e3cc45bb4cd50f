"""What a decoder is made of, and what it computes in float. Activations are [tokens, channels]."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from compiler.ir.ops import OPS


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(0.5 * x)


ACTIVATIONS: Mapping[str, Callable[[np.ndarray], np.ndarray]] = {
    "silu": lambda x: x * _sigmoid(x),
    "gelu": lambda x: x * (0.5 + 0.5 * OPS["erf"].meaning(x * math.sqrt(0.5))),
    "gelu_tanh": lambda x: x * _sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x)),
    "relu": lambda x: np.maximum(x, 0),
}


@dataclass(frozen=True)
class Architecture:
    """What all layers have in common."""

    width: int
    heads: int
    cache_heads: int
    """Heads of keys and of values. Each serves a group of query heads."""
    head_size: int
    hidden: int
    """The width inside the feed-forward network."""
    activation: str
    gated: bool
    centred: bool
    """LayerNorm rather than RMSNorm."""
    epsilon: float
    vocabulary: int
    context: int
    frames: int
    """Of an encoder's output, if the decoder attends to one."""

    @property
    def query_width(self) -> int:
        return self.heads * self.head_size

    @property
    def key_width(self) -> int:
        return self.cache_heads * self.head_size


@dataclass(frozen=True, eq=False)
class Linear:
    name: str
    """The source model's node; the first, if several are joined."""
    read: Callable[[], np.ndarray]
    """The weights, [inputs, outputs]. They are read from the file anew on each call."""
    bias: np.ndarray


class Norm(NamedTuple):
    gain: np.ndarray
    offset: np.ndarray


class HeadGains(NamedTuple):
    """Of an RMSNorm over each head of the queries and keys, as Qwen3 has."""

    query: np.ndarray
    key: np.ndarray


class Rotary(NamedTuple):
    """[context, head size] each. A head becomes `x * cos + (x with its halves exchanged) * sin`."""

    cos: np.ndarray
    sin: np.ndarray


class Cross(NamedTuple):
    """Attention to an encoder's frames. It comes between a block's own attention and its feed-forward network."""

    norm: Norm
    query: Linear
    key_value: Linear
    score_scale: float
    out: Linear


class Passage(NamedTuple):
    """A text that starts at position 0."""

    tokens: np.ndarray
    heard: np.ndarray | None = None
    """[frames, channels] from the encoder."""


@dataclass(frozen=True, eq=False)
class Block:
    attention_norm: Norm
    qkv: Linear
    """Queries, keys and values, side by side."""
    head_gains: HeadGains | None
    score_scale: float
    out: Linear
    feed_norm: Norm
    up: Linear
    """If the network is gated: the gate, then what it multiplies."""
    down: Linear
    cross: Cross | None

    @property
    def linears(self) -> dict[str, tuple[Linear, Norm | None]]:
        """By role, each with the norm that feeds it."""
        roles = {"qkv": (self.qkv, self.attention_norm), "out": (self.out, None)}
        if cross := self.cross:
            roles["cross.query"], roles["cross.key_value"] = (cross.query, cross.norm), (cross.key_value, None)
            roles["cross.out"] = cross.out, None
        return roles | {"up": (self.up, self.feed_norm), "down": (self.down, None)}


@dataclass(frozen=True, eq=False)
class Decoder:
    architecture: Architecture
    read_embeddings: Callable[[], np.ndarray]
    """[vocabulary, width]."""
    positions: np.ndarray | None
    """[context, width], added to the embeddings."""
    rotary: Rotary | None
    blocks: tuple[Block, ...]
    final_norm: Norm
    head: Linear

    def embed(self, passages: Sequence[Passage]) -> list[np.ndarray]:
        table, positions = self.read_embeddings(), self.positions
        return [table[x] + (0 if positions is None else positions[: len(x)]) for x, _ in passages]


Project = Callable[[Linear, np.ndarray], np.ndarray]
"""Applies a linear layer, with its bias. The caller decides where the weights come from, and may watch."""


class BlockResult(NamedTuple):
    stream: np.ndarray
    """The residual stream after the block."""
    cached: list[tuple[np.ndarray, np.ndarray]]
    """The keys and values of each attention."""


def standardise(x: np.ndarray, centred: bool, epsilon: float) -> np.ndarray:
    x = x - x.mean(-1, keepdims=True) if centred else x
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + epsilon)


def normalise(x: np.ndarray, norm: Norm, architecture: Architecture) -> np.ndarray:
    return standardise(x, architecture.centred, architecture.epsilon) * norm.gain + norm.offset


def by_head(x: np.ndarray, architecture: Architecture) -> np.ndarray:
    return x.reshape(len(x), -1, architecture.head_size).swapaxes(0, 1)


def split_heads(
    qkv: np.ndarray, architecture: Architecture, gains: HeadGains | None, rotary: Rotary | None
) -> tuple[np.ndarray, ...]:
    """Queries and keys as they meet, and values: each [heads, tokens, head size]."""
    heads = by_head(qkv, architecture)
    *pair, values = np.split(heads, [architecture.heads, architecture.heads + architecture.cache_heads])
    if gains:
        pair = [standardise(x, False, architecture.epsilon) * gain for x, gain in zip(pair, gains, strict=True)]
    if rotary:
        cos, sin = (table[: len(qkv)] for table in rotary)
        pair = [x * cos + np.roll(x, architecture.head_size // 2, -1) * sin for x in pair]
    return *pair, values


def attend(queries: np.ndarray, keys: np.ndarray, values: np.ndarray, causal: bool) -> np.ndarray:
    """If `causal`, each token looks only at itself and at those before it."""
    heads, tokens, size = queries.shape
    scores = queries.reshape(len(keys), -1, tokens, size) @ keys[:, None].swapaxes(2, 3)
    if causal:
        scores += np.triu(np.full((tokens, tokens), -np.inf, np.float32), 1)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    mixed = weights @ values[:, None] / weights.sum(-1, keepdims=True)
    return mixed.reshape(heads, tokens, size).swapaxes(0, 1).reshape(tokens, -1)


def activate(up: np.ndarray, activation: str, gated: bool) -> np.ndarray:
    if not gated:
        return ACTIVATIONS[activation](up)
    gate, value = np.split(up, 2, -1)
    return ACTIVATIONS[activation](gate) * value


def run_block(decoder: Decoder, block: Block, x: np.ndarray, heard: np.ndarray | None, project: Project) -> BlockResult:
    """For a text that starts at position 0."""
    architecture = decoder.architecture
    qkv = project(block.qkv, normalise(x, block.attention_norm, architecture))
    queries, keys, values = split_heads(qkv, architecture, block.head_gains, decoder.rotary)
    x = x + project(block.out, attend(queries * block.score_scale, keys, values, causal=True))
    cached = [(keys, values)]
    if cross := block.cross:
        assert heard is not None
        queries = by_head(project(cross.query, normalise(x, cross.norm, architecture)), architecture)
        keys, values = np.split(by_head(project(cross.key_value, heard), architecture), 2)
        x = x + project(cross.out, attend(queries * cross.score_scale, keys, values, causal=False))
        cached.append((keys, values))
    up = project(block.up, normalise(x, block.feed_norm, architecture))
    return BlockResult(x + project(block.down, activate(up, architecture.activation, architecture.gated)), cached)
