"""Nodes and graphs. A node makes one tensor, never changes, and is compared by identity."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from compiler.ir.dims import Dim, Expr, Sizes, Variable
from compiler.ir.types import TensorType


@dataclass(frozen=True, eq=False, slots=True, repr=False)
class Node:
    op: str
    inputs: tuple[Node, ...]
    attrs: Mapping[str, Any]
    """Hashable values: numbers, strings, dimensions, tuples of them, or a Constant."""
    type: TensorType
    name: str = ""
    """The source model's name for this tensor."""
    source: str = ""
    """The source model's name for the node that made it."""

    def __getitem__(self, attribute: str) -> Any:
        return self.attrs[attribute]

    def __repr__(self) -> str:
        return f"<{self.op} {self.name!r} {self.type}>"

    @property
    def shape(self) -> tuple[Dim, ...]:
        return self.type.shape

    @property
    def dtype(self) -> np.dtype:
        return self.type.dtype

    @property
    def rank(self) -> int:
        return len(self.type.shape)

    @property
    def is_const(self) -> bool:
        return self.op == "const"

    @property
    def array(self) -> np.ndarray:
        """The value of a `const` node."""
        return self.attrs["value"].array

    def named(self, name: str, source: str = "") -> Node:
        """A labelled copy. A node that has a name keeps it, so that a no-op never doubles its operand."""
        return self if self.name else replace(self, name=name, source=source or self.source)


def post_order(roots: Iterable[Node], known: Container[Node] = ()) -> list[Node]:
    """`roots` and all that they read, operands first, without entering `known` nodes."""
    order: list[Node] = []
    seen: set[Node] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            order.append(node)
        elif node not in seen and node not in known:
            seen.add(node)
            stack.append((node, True))
            stack += [(operand, False) for operand in reversed(node.inputs)]
    return order


@dataclass(frozen=True, eq=False)
class Graph:
    inputs: tuple[Node, ...]
    outputs: tuple[Node, ...]
    output_names: tuple[str, ...]

    @cached_property
    def nodes(self) -> list[Node]:
        """Every node once: the inputs, then the rest with operands first."""
        return post_order((*self.inputs, *self.outputs))

    @cached_property
    def users(self) -> dict[Node, list[Node]]:
        users: dict[Node, list[Node]] = {node: [] for node in self.nodes}
        for node in self.nodes:
            for operand in dict.fromkeys(node.inputs):
                users[operand].append(node)
        return users

    @cached_property
    def variables(self) -> tuple[Variable, ...]:
        return tuple(sorted({v for x in self.inputs for d in x.shape if isinstance(d, Expr) for v in d.variables}))

    @property
    def is_quantised(self) -> bool:
        return any(node.op in ("quantize", "fake_quant") for node in self.nodes)

    def map(self, rewrite: Callable[[Node, tuple[Node, ...]], Node]) -> Graph:
        """The graph with each node replaced by `rewrite(node, its new operands)`. An input must stay an input."""
        new: dict[Node, Node] = {}
        for node in self.nodes:
            new[node] = rewrite(node, tuple(new[operand] for operand in node.inputs))
        return Graph(tuple(new[x] for x in self.inputs), tuple(new[y] for y in self.outputs), self.output_names)


@dataclass(frozen=True)
class Variant:
    """The graph to run while no variable exceeds `sizes`. A static model has one, with no sizes."""

    sizes: Sizes
    graph: Graph
