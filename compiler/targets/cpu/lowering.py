"""Rewrites nodes of the op set until only those that StackVM can run are left. Equal calls become one."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import replace

import numpy as np

from compiler.errors import CompileError
from compiler.ir.graph import Node
from compiler.ir.ops import OPS, InvalidNode, const, make
from compiler.ir.types import F16, F32
from compiler.targets.cpu.kernels import arithmetic, indexing, layout, reduction, sorting, windows
from compiler.targets.cpu.nodes import NATIVE, Rule

RULES: Mapping[str, Rule] = (
    arithmetic.RULES | layout.RULES | indexing.RULES | reduction.RULES | sorting.RULES | windows.RULES
)


class Lowering:
    def __init__(self, dimensions: Rule) -> None:
        """`dimensions` gives the value of a `dims` node."""
        self.done: dict[Node, Node] = {}
        self._dimensions = dimensions
        self._rewritten: dict[Node, Node] = {}
        self._unique: dict[Hashable, Node] = {}

    def __call__(self, root: Node) -> Node:
        pending = [(root, root)]
        while pending:
            node, origin = pending[-1]
            if node in self.done:
                pending.pop()
                continue
            origin = node if node.name or node.source else origin
            needs = node.inputs if node.op in NATIVE else (self._rewrite(node, origin),)
            if missing := [(x, origin) for x in reversed(needs) if x not in self.done]:
                pending += missing
            else:
                self.done[node] = self._intern(node) if node.op in NATIVE else self.done[needs[0]]
        return self.done[root]

    def _rewrite(self, node: Node, origin: Node) -> Node:
        if node not in self._rewritten:
            try:
                result = self._dimensions(node) if node.op == "dims" else _lower(node)
            except InvalidNode as error:
                raise CompileError(
                    f'Node "{origin.source or origin.name}" ({origin.op}) cannot run on the board: {error}. '
                    "Change it in the model, or cut before it with output_names."
                ) from None
            assert result.type == node.type, (node, result)
            self._rewritten[node] = result
        return self._rewritten[node]

    def _intern(self, node: Node) -> Node:
        inputs = tuple(self.done[x] for x in node.inputs)
        if _is_reshape(node):
            source = inputs[0].inputs[0] if _is_reshape(inputs[0]) else inputs[0]
            if source.type == node.type:
                return source
            inputs = (source, inputs[1])
        key = node.op, inputs, tuple(node.attrs.items()), node.type
        if key not in self._unique:
            self._unique[key] = replace(node, inputs=inputs)
        return self._unique[key]


def _is_reshape(node: Node) -> bool:
    return node.op == "kernel" and node["name"] == "reshape"


def _lower(node: Node) -> Node:
    if node.type.is_static and not node.type.size:
        return const(np.zeros(node.type.fixed_shape), node.dtype)
    computes = not OPS[node.op].moves and node.op not in (*indexing.RULES, "cast")
    if computes and any(x.dtype == F16 for x in node.inputs):
        # The float16 kernels round after every step, and several are missing.
        widened = [make("cast", x, dtype=F32) if x.dtype == F16 else x for x in node.inputs]
        return make("cast", make(node.op, *widened, **node.attrs), dtype=node.dtype)
    return (RULES.get(node.op) or OPS[node.op].parts or _unknown)(node)


def _unknown(node: Node) -> Node:
    raise AssertionError(f"{node} has neither a kernel nor parts")
