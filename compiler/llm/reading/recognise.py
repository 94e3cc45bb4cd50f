"""From a traced graph to a `Decoder`, and the proof that the two compute the same.

What lies between the linear layers is probed, not matched against patterns. The proof gives every linear layer a
random result, in the graph and in the description alike, and compares what the next ones are then fed. It multiplies
by no weight, so it is quick, and it stops at the node where the two part.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import permutations, product

import numpy as np

from compiler.errors import CompileError
from compiler.ir.graph import Node, post_order
from compiler.ir.types import F32
from compiler.llm import decoder as model
from compiler.llm.decoder import Architecture, Block, Cross, Decoder, HeadGains, Linear
from compiler.llm.reading.outline import BlockOutline, CrossOutline, Projection, outline, refuse
from compiler.llm.reading.probes import LARGE, ProbedNorm, probe_norm, probe_rotary
from compiler.llm.reading.tracing import Given, Traced

TOLERANCE = 2e-3
"""Relative, in the worst row. A float16 export holds its constants no more exactly."""


def recognise(traced: Traced) -> Decoder:
    """Raises CompileError."""
    try:
        recogniser = _Recogniser(traced)
        decoder = recogniser.decoder()
        recogniser.prove(decoder)
    except (KeyError, IndexError, ValueError):  # a part read more than its operands, or had another shape
        refuse(traced.graph.outputs[0], "the layers that lead there are connected in an unknown way")
    return decoder


def _error(got: np.ndarray, wanted: np.ndarray) -> float:
    norms = np.linalg.norm(wanted, axis=-1)
    return float((np.linalg.norm(got - wanted, axis=-1) / np.maximum(norms, 0.1 * norms.mean() + 1e-30)).max())


class _Recogniser:
    def __init__(self, traced: Traced) -> None:
        self.traced, self.outline = traced, outline(traced)
        self.random = np.random.default_rng(0)
        self.parts: dict[Linear, tuple[Sequence[Projection], np.ndarray]] = {}
        """The projections that each linear layer joins, and which of their columns it takes, in order."""
        first, (*_, cache_heads, _, size) = self.outline.blocks[0], traced.ports.empty_shape
        vocabulary, width = self.outline.lookup.inputs[0].type.fixed_shape
        self.context = self.outline.lookup.type.size // width
        if traced.graph.outputs[0].type.size != self.context * vocabulary:
            refuse(self.outline.head.product, "there is not one logit for each token and each embedding")
        hidden, norm = first.down.operand.type.fixed_shape[-1], self.norm(first.streams[0], first.qkv[0])
        gated = sum(p.outputs for p in first.up) == 2 * hidden
        self.architecture = Architecture(
            width=width,
            heads=first.out.operand.type.fixed_shape[-1] // size,
            cache_heads=cache_heads,
            head_size=size,
            hidden=hidden,
            activation=self.feed_forward(first, gated)[0],
            gated=gated,
            centred=norm.centred,
            epsilon=norm.epsilon,
            vocabulary=vocabulary,
            context=self.context,
            frames=traced.ports.encoder.output_shape[0] if traced.ports.encoder else 0,
        )
        if sum(p.outputs for p in first.qkv) != self.architecture.query_width + 2 * self.architecture.key_width:
            refuse(first.qkv[0].product, "the queries, keys and values do not have the widths of the cache's heads")
        self.order, self.rotary = probe_rotary(partial(self.head_at, first, first.keys), size)

    def rows(self, node: Node, given: Given) -> np.ndarray:
        return self.traced.value(node, given).reshape(-1, node.type.fixed_shape[-1])

    def noise(self, columns: int, rows: int = 0) -> np.ndarray:
        return self.random.standard_normal((rows or self.context, columns), F32)

    @staticmethod
    def results(projections: Sequence[Projection], joined: np.ndarray) -> dict[Node, np.ndarray]:
        parts = np.split(joined, np.cumsum([p.outputs for p in projections])[:-1], -1)
        return {p.result: part for p, part in zip(projections, parts, strict=True)}

    def norm(self, x: Node, reader: Projection) -> ProbedNorm:
        return probe_norm(lambda row: self.rows(reader.operand, {x: row})[0], x.type.fixed_shape[-1])

    def head_at(self, block: BlockOutline, node: Node, head: np.ndarray) -> np.ndarray:
        """The first head of `node` at each position, when every head is projected to `head`."""
        joined = np.tile(head, sum(p.outputs for p in block.qkv) // len(head))
        return self.rows(node, self.results(block.qkv, joined))[: self.context]

    def feed_forward(self, block: BlockOutline, gated: bool) -> tuple[str, Sequence[Projection]]:
        """The activation, and the projections with the gate first."""
        given = self.results(block.up, 2 * self.noise(sum(p.outputs for p in block.up)))
        wanted = self.rows(block.down.operand, given)[:4]

        def error(choice: tuple[str, Sequence[Projection]]) -> float:
            up = np.concatenate([given[p.result][:4] for p in choice[1]], -1)
            return _error(model.activate(up, choice[0], gated), wanted)

        return min(product(model.ACTIVATIONS, permutations(block.up[:2])), key=error)

    def linear(self, projections: Sequence[Projection], columns: np.ndarray | None = None) -> Linear:
        biases = [self.rows(p.result, {p.product: 0})[0] for p in projections]
        scales = [self.rows(p.result, {p.product: LARGE**2})[0] / LARGE**2 for p in projections]
        bias, traced = np.concatenate(biases), self.traced
        scale = np.concatenate(scales) - bias / LARGE**2

        def read() -> np.ndarray:
            parts = [traced.value(p.product.inputs[1]).reshape(-1, p.outputs) for p in projections]
            weights = np.concatenate(parts, 1) if parts[1:] else parts[0]
            if not np.isfinite([weights.min(), weights.max(), bias.sum()]).all():
                raise CompileError(f'"{linear.name}" has NaN or infinity in its weights. Export a sound checkpoint.')
            weights = weights if np.allclose(scale, 1, 1e-6) else weights * scale
            return weights if columns is None else weights[:, columns]

        taken = np.arange(len(bias)) if columns is None else columns
        first = projections[0]
        linear = Linear(first.product.source or first.result.source, read, bias[taken])
        self.parts[linear] = projections, taken
        return linear

    def head_gains(self, block: BlockOutline) -> HeadGains | None:
        size = self.architecture.head_size
        once, twice = (self.head_at(block, block.keys, np.full(size, n, F32))[0] for n in (1, 2))
        if np.linalg.norm(twice) > 1.5 * np.linalg.norm(once):
            return None
        before = post_order([block.softmax], {p.result for p in block.qkv})
        queries = next(x.inputs[0] for x in reversed(before) if x.op == "matmul" and x in self.traced.live)
        gains = (self.head_at(block, node, np.full(size, LARGE, F32))[0] for node in (queries, block.keys))
        return HeadGains(*(gain[self.order] for gain in gains))

    def score_scale(self, block: BlockOutline, columns: np.ndarray, gains: HeadGains | None) -> float:
        joined = self.noise(len(columns))
        scores = self.rows(block.softmax.inputs[0], self.results(block.qkv, joined))[: self.context].diagonal()
        queries, keys, _ = model.split_heads(joined[:, columns], self.architecture, gains, self.rotary)
        own = (queries[0] * keys[0]).sum(-1)
        return float(scores @ own / (own @ own))

    def cross(self, cross: CrossOutline, stream: Node) -> Cross:
        size, width = self.architecture.head_size, cross.query.outputs
        if width != self.architecture.query_width or width != self.architecture.key_width:
            refuse(cross.query.product, "the heads for the encoder's frames differ from the decoder's own")
        queries, keys = self.noise(width), self.noise(width, self.architecture.frames)
        scores = self.rows(cross.softmax.inputs[0], {cross.query.result: queries, cross.key_value[0].result: keys})[0]
        own = keys[:, :size] @ queries[0, :size]
        query, key_value, out = map(self.linear, ([cross.query], cross.key_value, [cross.out]))
        return Cross(self.norm(stream, cross.query).norm, query, key_value, float(scores @ own / (own @ own)), out)

    def block(self, block: BlockOutline) -> Block:
        architecture, size = self.architecture, self.architecture.head_size
        turned = np.arange(architecture.heads + architecture.cache_heads)[:, None] * size + self.order
        columns = np.r_[turned.ravel(), turned.size + np.arange(architecture.key_width)]
        gains = self.head_gains(block)
        return Block(
            self.norm(block.streams[0], block.qkv[0]).norm,
            self.linear(block.qkv, columns),
            gains,
            self.score_scale(block, columns, gains),
            self.linear([block.out]),
            self.norm(block.streams[-2], block.up[0]).norm,
            self.linear(self.feed_forward(block, architecture.gated)[1]),
            self.linear([block.down]),
            block.cross and self.cross(block.cross, block.streams[1]),
        )

    def decoder(self) -> Decoder:
        lookup, start, traced = self.outline.lookup, self.outline.blocks[0].streams[0], self.traced
        positions = self.rows(start, {lookup: 0})
        scale = (self.rows(start, {lookup: 64})[0] - positions[0]) / 64
        offset = positions[0] if (positions == positions[0]).all() else np.zeros(1, F32)  # a zero point, say

        def read_embeddings() -> np.ndarray:
            table = traced.value(lookup.inputs[0]).astype(F32, copy=False)
            if not np.isfinite([table.min(), table.max()]).all():
                raise CompileError("The embeddings hold NaN or infinity. Export a sound checkpoint.")
            return table if np.allclose(scale, 1, 1e-5) and not offset.any() else table * scale + offset

        self.embed = lambda rows: rows * scale + positions
        return Decoder(
            self.architecture,
            read_embeddings,
            positions if (positions != offset).any() else None,
            self.rotary,
            tuple(map(self.block, self.outline.blocks)),
            self.norm(self.outline.blocks[-1].streams[-1], self.outline.head).norm,
            self.linear([self.outline.head]),
        )

    def prove(self, decoder: Decoder) -> None:
        lookup, blocks, width = self.outline.lookup, self.outline.blocks, self.architecture.width
        given: dict[Node, np.ndarray] = {lookup: np.abs(self.noise(width) * 8).round()}

        def same(node: Node, value: np.ndarray, what: str) -> None:
            if node.type.size != value.size or not _error(value, self.rows(node, given)) <= TOLERANCE:
                refuse(node, f"{what} is computed in an unknown way")

        def project(linear: Linear, x: np.ndarray) -> np.ndarray:
            projections, columns = self.parts[linear]
            for projection in projections:
                same(projection.operand, x, "a norm, an activation or attention (with a sliding window, say)")
            joined = self.noise(len(columns), len(x)) * unit
            given.update(self.results(projections, joined))
            return joined[:, columns]

        same(blocks[0].streams[0], self.embed(given[lookup]), "the embedding")
        for found, block in zip(blocks, decoder.blocks, strict=True):
            start, *_, end = found.streams
            # At the second size a norm's epsilon counts.
            for unit in 1.0, max(self.architecture.epsilon**0.5, 1e-4):
                x = (self.noise(width) + 0.5) * unit
                given, heard = {start: x}, None
                if found.cross:
                    frames = found.cross.key_value[0].operand
                    given[frames] = heard = self.noise(frames.type.fixed_shape[-1], self.architecture.frames)
                same(end, model.run_block(decoder, block, x, heard, project).stream, "the residual sum")
            if _widths(block) != _widths(decoder.blocks[0]):
                refuse(end, "a block has another size than the first")
            if (block.head_gains is None) != (decoder.blocks[0].head_gains is None):
                refuse(end, "only some blocks normalise their heads")
        head = self.outline.head
        given = {end: self.noise(width) + 0.5}
        same(head.operand, model.normalise(given[end], decoder.final_norm, self.architecture), "the last norm")
        if head.result is not self.traced.graph.outputs[0]:
            refuse(self.traced.graph.outputs[0], "the logits are changed after the head")


def _widths(block: Block) -> list[int]:
    return [len(linear.bias) for linear, _ in block.linears.values()]
