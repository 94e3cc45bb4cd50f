"""Finds a decoder's linear layers in its graph, and sorts them into blocks by how many others lie before them.

Exporters spell norms, rotations and masks in many ways, but all of them multiply by the weights in the same order:
queries, keys and values; the attention's output; up; down; and after the last block, the head. A decoder that attends
to an encoder has two more before `up`: those queries, and that attention's output.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, NoReturn

from compiler.errors import CompileError
from compiler.ir.graph import Node, post_order
from compiler.llm.reading.ports import HEARD
from compiler.llm.reading.tracing import Traced

_AFFINE = ("add", "sub", "mul", "div", "reshape", "cast")


def refuse(node: Node, clause: str) -> NoReturn:
    label = next((x.source or x.name for x in reversed(post_order([node])) if x.source or x.name), node.op)
    raise CompileError(
        f'The model is not a decoder of the Llama, Qwen, GPT-2 or Whisper kind: at "{label}", {clause}. '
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


class CrossOutline(NamedTuple):
    query: Projection
    key_value: Sequence[Projection]
    out: Projection
    softmax: Node


class BlockOutline(NamedTuple):
    qkv: Sequence[Projection]
    out: Projection
    up: Sequence[Projection]
    down: Projection
    keys: Node
    """As the cache takes them, with the values after them if the two are stacked."""
    softmax: Node
    cross: CrossOutline | None
    streams: Sequence[Node]
    """The residual stream before each attention and the feed-forward network, and after that."""


class Outline(NamedTuple):
    lookup: Node
    """The gather of the embeddings."""
    blocks: Sequence[BlockOutline]
    head: Projection


def outline(traced: Traced) -> Outline:
    graph, (logits, *cache), layers = traced.graph, traced.graph.outputs, traced.ports.layers
    (stages, of_heard), depth = _stages(traced), 6 if traced.ports.encoder else 4
    if len(stages) != depth * layers + 1:
        expected = f"{layers} blocks and a head make {depth * layers + 1}"
        refuse(logits, f"{len(stages)} linear layers have run one after another, where {expected}")
    lookups = [x for x in graph.nodes if x.op == "gather" and x in traced.live and x.inputs[0] not in traced.live]
    if len(lookups) != 1 or lookups[0]["axis"] or lookups[0].inputs[0].rank != 2:
        refuse(stages[0][0].product, "the tokens have not been looked up in one table of embeddings")
    first = _one(stages[1])
    streams, blocks = [x for x in _residual_sum(traced, first).inputs if x is not first.result], []
    for index in range(layers):
        qkv, out, *across, up, down = stages[depth * index :][:depth]
        present = cache[len(cache) // layers * index :][: len(cache) // layers]
        cross = _cross(_one(across[0]), of_heard, _one(across[1])) if across else None
        streams = [streams[-1], *(_residual_sum(traced, _one(stage)) for stage in (out, *across[1:], down))]
        softmax = _softmax(qkv, out[0])
        blocks.append(BlockOutline(_in_order(qkv, present), out[0], up, down[0], present[0], softmax, cross, streams))
    return Outline(lookups[0], blocks, _one(stages[-1]))


def _stages(traced: Traced) -> tuple[list[list[Projection]], list[Projection]]:
    """And apart from them, the projections of an encoder's frames."""
    depths: dict[Node, int] = {}
    stages, of_heard = defaultdict(list), []
    for node in traced.graph.nodes:
        depths[node] = max((depths[x] for x in node.inputs), default=0)
        if node.op == "matmul" and node in traced.live and node.inputs[1] not in traced.live:
            projection = Projection(node, _after_bias(traced, node))
            if projection.operand.op == "input" and projection.operand["name"] == HEARD:
                of_heard.append(projection)
                continue
            stages[depths[node]].append(projection)
            depths[node] += 1
    return [stages[depth] for depth in sorted(stages)], of_heard


def _softmax(operands: Sequence[Projection], out: Projection) -> Node:
    found = [x for x in post_order([out.operand], {p.result for p in operands}) if x.op == "softmax"]
    if len(found) != 1:
        refuse(out.product, "the attention does not have one softmax")
    return found[0]


def _cross(query: Projection, of_heard: Sequence[Projection], out: Projection) -> CrossOutline:
    softmax = _softmax([query], out)
    scored, mixed = (set(post_order([y], {query.result})) for y in (softmax, out.operand))
    key_value = sorted((p for p in of_heard if p.result in mixed), key=lambda p: p.result not in scored)
    if [p.outputs for p in key_value] != [query.outputs] * 2:
        refuse(out.product, "the encoder's frames are not projected to one key and one value for each query")
    return CrossOutline(query, key_value, out, softmax)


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
