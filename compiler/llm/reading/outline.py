"""Finds a decoder's linear layers in its graph, and sorts them into blocks by how many others lie before them.

Exporters spell norms, rotations and masks in many ways, but all of them multiply by the weights in the same order:
queries, keys and values; the attention's output; up; down; and after the last block, the head.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, NoReturn

from compiler.errors import CompileError
from compiler.ir.graph import Node, post_order
from compiler.llm.reading.tracing import Traced

_AFFINE = ("add", "sub", "mul", "div", "reshape", "cast")


def refuse(node: Node, clause: str) -> NoReturn:
    label = next((x.source or x.name for x in reversed(post_order([node])) if x.source or x.name), node.op)
    raise CompileError(
        f'The model is not a decoder of the Llama, Qwen or GPT-2 kind: at "{label}", {clause}. '
        "Only those can be compiled with context_length."
    )


@dataclass(frozen=True)
class Projection:
    product: Node
    result: Node
    """After the scales and the bias that follow the product."""

    @property
    def operand(self) -> Node:
        return self.product.inputs[0]

    @property
    def outputs(self) -> int:
        return self.product.type.fixed_shape[-1]


class BlockOutline(NamedTuple):
    qkv: Sequence[Projection]
    out: Projection
    up: Sequence[Projection]
    down: Projection
    keys: Node
    """As the cache takes them, with the values after them if the two are stacked."""
    softmax: Node


class Outline(NamedTuple):
    lookup: Node
    """The gather of the embeddings."""
    streams: Sequence[Node]
    """The residual stream at the start, and after each attention and each feed-forward network."""
    blocks: Sequence[BlockOutline]
    head: Projection


def outline(traced: Traced) -> Outline:
    graph, (logits, *cache) = traced.graph, traced.graph.outputs
    stages = _stages(traced)
    if len(stages) != 4 * traced.ports.layers + 1:
        expected = f"{traced.ports.layers} blocks and a head make {4 * traced.ports.layers + 1}"
        refuse(logits, f"{len(stages)} linear layers have run one after another, where {expected}")
    lookups = [x for x in graph.nodes if x.op == "gather" and x in traced.live and x.inputs[0] not in traced.live]
    if len(lookups) != 1 or lookups[0]["axis"] or lookups[0].inputs[0].rank != 2:
        refuse(stages[0][0].product, "the tokens have not been looked up in one table of embeddings")
    blocks, streams = [], []
    for index in range(traced.ports.layers):
        qkv, out, up, down = stages[4 * index : 4 * index + 4]
        per_layer = len(cache) // traced.ports.layers
        present = cache[per_layer * index :][:per_layer]
        softmax = [x for x in post_order([out[0].operand], {p.result for p in qkv}) if x.op == "softmax"]
        if len(softmax) != 1:
            refuse(out[0].product, "the attention does not have one softmax")
        blocks.append(BlockOutline(_in_order(qkv, present), _one(out), up, _one(down), present[0], softmax[0]))
        streams += [_residual_sum(traced, blocks[-1].out), _residual_sum(traced, blocks[-1].down)]
    (start,) = (x for x in streams[0].inputs if x is not blocks[0].out.result)
    return Outline(lookups[0], [start, *streams], blocks, _one(stages[-1]))


def _stages(traced: Traced) -> list[list[Projection]]:
    depths: dict[Node, int] = {}
    stages = defaultdict(list)
    for node in traced.graph.nodes:
        depths[node] = max((depths[x] for x in node.inputs), default=0)
        if node.op == "matmul" and node in traced.live and node.inputs[1] not in traced.live:
            stages[depths[node]].append(Projection(node, _after_bias(traced, node)))
            depths[node] += 1
    return [stages[depth] for depth in sorted(stages)]


def _after_bias(traced: Traced, node: Node) -> Node:
    while len(users := traced.graph.users[node]) == 1:
        user, others = users[0], [x for x in users[0].inputs if x is not node]
        by_column = all(x not in traced.live and x.type.size in (1, node.shape[-1]) for x in others)
        if user.op not in _AFFINE or user.shape[-1] != node.shape[-1] or not by_column:
            break
        node = user
    return node


def _one(stage: Sequence[Projection]) -> Projection:
    if len(stage) > 1:
        refuse(stage[1].product, f"{len(stage)} linear layers run side by side, where one is expected")
    return stage[0]


def _in_order(qkv: Sequence[Projection], present: Sequence[Node]) -> list[Projection]:
    """Queries, keys, values: the cache shows which is which."""
    results = {p.result for p in qkv}
    read = [{x for node in post_order([y], results) for x in node.inputs} | {y} for y in present]
    return sorted(qkv, key=lambda p: [p.result in nodes for nodes in reversed(read)])


def _residual_sum(traced: Traced, projection: Projection) -> Node:
    users = traced.graph.users[projection.result]
    if len(users) != 1 or users[0].op != "add" or len(set(users[0].inputs)) != 2:
        refuse(projection.product, "the result is not added to the residual stream")
    return users[0]
