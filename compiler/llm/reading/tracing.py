"""A decoder as a graph of plain ops, for one full text with an empty cache, and the means to run any part of it.

Large weights are inputs of this graph, so nothing folds or keeps them. `Traced.value` reads one only if it is needed.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from compiler.errors import CompileError
from compiler.importers.onnx import read_onnx
from compiler.importers.onnx.tensors import working_type
from compiler.importers.translation import translate
from compiler.ir.graph import Graph, Node, post_order
from compiler.ir.ops import const, make
from compiler.ir.ops.evaluator import apply
from compiler.ir.types import F32, TensorType
from compiler.llm.decoder import Passage
from compiler.llm.reading.fused import with_fused_ops
from compiler.llm.reading.ports import HEARD, TOKENS, Ports, find_ports
from compiler.llm.reading.skeleton import Skeleton, read_skeleton

Given = Mapping[Node, np.ndarray | float]


@dataclass(frozen=True, eq=False)
class Traced:
    graph: Graph
    """Its outputs are the logits, then the cache."""
    ports: Ports
    skeleton: Skeleton

    @cached_property
    def live(self) -> set[Node]:
        """The nodes that depend on the tokens, or on what an encoder heard."""
        live = {x for x in self.graph.inputs if x["name"] in (TOKENS, HEARD)}
        for node in self.graph.nodes:
            if not live.isdisjoint(node.inputs):
                live.add(node)
        return live

    def value(self, wanted: Node, given: Given | None = None) -> np.ndarray:
        """With the `given` nodes set to other values, which are broadcast. Raises KeyError if it needs the tokens."""
        given = given or {}
        order = post_order([wanted], given)
        last_user = {x: node for node in order for x in node.inputs}
        values = {x: _filling(x, np.asarray(given[x], x.dtype)) for x in (*last_user, wanted) if x in given}
        for node in order:
            if node.op == "input":
                values[node] = self.skeleton.read(self._large[node["name"]])
            else:
                values[node] = apply(node, [values[x] for x in node.inputs])
            for x in node.inputs:
                if last_user[x] is node:
                    values.pop(x, None)
        return values[wanted]

    @cached_property
    def _large(self) -> dict:
        return self.skeleton.large


def _filling(node: Node, value: np.ndarray) -> np.ndarray:
    shape = node.type.fixed_shape
    return value.reshape(shape) if value.size == node.type.size else np.broadcast_to(value, shape)


def trace_model(path: Path, context: int, fixed: Mapping[str, int]) -> Traced:
    skeleton = read_skeleton(path)
    source, large = with_fused_ops(read_onnx(skeleton.model.SerializeToString(), skeleton.open)), skeleton.large
    ports = find_ports(source, path, fixed)
    feed = ports.feed(Passage(np.zeros(context), np.zeros(ports.encoder.output_shape) if ports.encoder else None))

    def constant(name: str) -> Node | None:
        if name not in large:
            return source.constant(name)
        return make("input", name=name, type=TensorType(working_type(large[name].data_type), tuple(large[name].dims)))

    def enter(name: str, node: Node) -> Node:
        return node if name in (TOKENS, HEARD) else const(feed[name], F32 if node.dtype.kind == "f" else node.dtype)

    lazy = replace(source, constant=constant, enter=enter, leave=lambda _, node: node)
    translation = translate(lazy, {name: x.shape for name, x in feed.items()}, [ports.logits, *ports.present])
    if translation.failures:
        node, reason = translation.failures[0].node, translation.failures[0].reason
        raise CompileError(f'{node.op} "{node.name}" cannot be compiled for a context_length of {context}: {reason}.')
    return Traced(_without_repeats(translation.graph()), ports, skeleton)


def _without_repeats(graph: Graph) -> Graph:
    """Equal nodes become one, so that a tensor has one node whichever way it is reached."""
    unique: dict[Hashable, Node] = {}
    return graph.map(
        lambda node, xs: unique.setdefault((node.op, xs, tuple(node.attrs.items())), replace(node, inputs=xs))
    )
