"""Dynamic shapes: a graph with open dimensions becomes a few whose bodies are static, so that the KPU can run them."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable

from compiler.buckets.sizes import bucket_sizes, every_size, fixed, narrowed, with_empties
from compiler.buckets.static import with_static_body
from compiler.ir.dims import Sizes
from compiler.ir.graph import Graph, Variant
from compiler.options import CompileOptions

__all__ = ["split"]
_OF_PADDING = re.compile(r"/(padded|masked_\d+|mask_\d+_\d_[-+.e\d]+)(~\d+)?$")
"""In the names of the tensors that only a padded body has."""


def split(graph: Graph, options: CompileOptions, scheme_names: Iterable[str] = ()) -> list[Variant]:
    """Smallest first. A variant's variables end at its sizes, so only the last has the model's own ranges.

    `scheme_names` are the tensors of a quant scheme. One that was made for padded bodies gets those again.
    """
    if not graph.variables or options.target == "cpu":
        buckets = with_empties(graph.variables, [{v.name: v.high for v in graph.variables}])
        return [Variant(sizes, narrowed(graph, sizes)) for sizes in buckets]
    count = options.shape_bucket_segments_count
    each = None if any(map(_OF_PADDING.search, scheme_names)) else every_size(graph.variables, count)
    cut: Callable[[Graph, Sizes], Graph] = fixed if each else narrowed
    buckets = with_empties(graph.variables, each or bucket_sizes(graph.variables, count))
    return [Variant(sizes, with_static_body(cut(graph, sizes))) for sizes in buckets]
