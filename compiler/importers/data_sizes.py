"""Finds the nodes that a translation must refuse after all, because a size that depends on the data lives on.

A builder may return a stand-in for such a result, in the hope that a later node does away with it (`onnx/masked.py`).
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from compiler.importers.source import DATA_SIZED
from compiler.ir.dims import Variable, variables_in
from compiler.ir.graph import Node, post_order


def stand_ins_behind(names: Iterable[str], values: Mapping[str, Node]) -> set[str]:
    """The names of the stand-ins that these tensors read, or take a size from."""
    counts = {name: y.shape[-1] for name, y in values.items() if y.op == DATA_SIZED}
    if not counts:
        return set()
    read: set[Variable] = set()
    for node in post_order(values[name] for name in names if name in values):
        read |= variables_in((node.shape, *node.attrs.values()))
    return {name for name, count in counts.items() if variables_in(count) <= read}
