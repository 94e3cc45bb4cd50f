"""A caller's ceiling on the size of the graphs that are imported, such as a server sets."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from compiler.ir.builders.unroll import MAX_STEPS, RECURRENT
from compiler.ir.graph import Node

_NODES_PER_STEP = 16
"""About what one time step of a recurrent layer is unrolled to."""
_most: ContextVar[float] = ContextVar("most_nodes", default=math.inf)


class TooManyNodes(Exception):
    def __init__(self, count: int) -> None:
        self.count = count


@contextmanager
def node_limit(most: int) -> Iterator[None]:
    """Within the block, importing a larger model raises TooManyNodes."""
    token = _most.set(most)
    try:
        yield
    finally:
        _most.reset(token)


class NodeCount:
    """Of one model as it is built, with its loops, functions and recurrent layers unrolled."""

    def __init__(self, stated: int) -> None:
        self._count = 0
        if stated > _most.get():
            raise TooManyNodes(stated)

    def add(self, node: Node) -> None:
        if node.op in RECURRENT and isinstance(steps := node.inputs[0].shape[0], int) and steps <= MAX_STEPS:
            self._count += steps * _NODES_PER_STEP
        elif node.inputs:
            self._count += 1
        if self._count > _most.get():
            raise TooManyNodes(self._count)
