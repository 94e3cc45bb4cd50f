"""A caller's ceiling on the size of the graphs that are imported, such as a server sets."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from compiler.ir.builders.unroll import MAX_STEPS, RECURRENT
from compiler.ir.graph import Node

_NODES_PER_STEP = 16
"""About what one time step of a recurrent layer is unrolled to."""
_MOST_FOR_ONE_OP = 8
"""An op that is spelt with so few, as a convolution and its bias are, still counts as one."""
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
        self._grow(stated)

    def add(self, built: Iterable[Node]) -> None:
        """All that one of the stated nodes has become."""
        if (size := sum(map(_unrolled_size, built))) > _MOST_FOR_ONE_OP:
            self._grow(size - 1)

    def _grow(self, more: int) -> None:
        self._count += more
        if self._count > _most.get():
            raise TooManyNodes(self._count)


def _unrolled_size(node: Node) -> int:
    if node.op in RECURRENT and isinstance(steps := node.inputs[0].shape[0], int) and steps <= MAX_STEPS:
        return steps * _NODES_PER_STEP
    return int(bool(node.inputs))
