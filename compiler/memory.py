"""Names the likely cause when a compile runs out of memory. The allocation that fails is often an innocent one."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from compiler.ir.graph import Graph


@contextmanager
def naming_the_largest(graph: Graph) -> Iterator[None]:
    """Adds a sentence on the largest tensor of `graph` to the notes of a MemoryError."""
    try:
        yield
    except MemoryError as error:
        if x := max((x for x in graph.nodes if x.name), key=lambda x: x.type.nbytes, default=None):
            error.add_note(f'The largest tensor is "{x.name}", {x.type}, of {x.type.nbytes / 2**20:,.1f} MB.')
        raise
