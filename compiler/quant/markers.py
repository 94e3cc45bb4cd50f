"""Ranges that are known before the optimiser runs, and what becomes of them.

A scheme speaks in the source model's names, and a quantised model's grids sit on its tensors. The optimiser drops,
merges and transposes those tensors. So each range is put on its tensor's e-class as a marker, which holds for whatever
the rewrites find equal to it. If a scheme lists only the input of an Identity, say, the output gets that range too.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from compiler.ir.graph import Graph
from compiler.ir.ops import OPS
from compiler.ir.ops.intervals import UNBOUNDED, Range, interval
from compiler.quant.scheme import Scheme, TensorRange
from compiler.quant.scheme_file import SchemeFile


def known_ranges(graph: Graph, file: SchemeFile | None) -> dict[str, Range]:
    """A scheme that our own calibration made needs no markers: it already names the optimised tensors."""
    if file and file.scheme.measured:
        return {}
    rounded = (node for node in graph.nodes if OPS[node.op].on_grid and node.name)
    grids = {node.name: interval(node, [_limits(node.inputs[0].dtype)]) for node in rounded}
    return grids | {name: range.bounds for name, range in (file.scheme.tensors.items() if file else ())}


def with_carried(scheme: Scheme, known: Mapping[str, Range], carried: Mapping[str, Range]) -> Scheme:
    """`scheme`, with the ranges that markers brought to tensors which had none."""
    new = {name: TensorRange.between(*ends) for name, ends in carried.items() if name not in known}
    return replace(scheme, tensors={**new, **scheme.tensors})


def _limits(dtype: np.dtype) -> Range:
    return UNBOUNDED if dtype.kind == "f" else (float(np.iinfo(dtype).min), float(np.iinfo(dtype).max))
