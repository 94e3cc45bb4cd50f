"""Dynamic shapes: a graph with open dimensions becomes a few whose bodies are static, so that the KPU can run them."""

from __future__ import annotations

from compiler.buckets.sizes import bucket_sizes, narrowed, with_empties
from compiler.buckets.static import with_static_body
from compiler.ir.graph import Graph, Variant
from compiler.options import CompileOptions

__all__ = ["split"]


def split(graph: Graph, options: CompileOptions) -> list[Variant]:
    """Smallest first. A variant's variables end at its sizes, so only the last has the model's own ranges."""
    if not graph.variables or options.target == "cpu":
        buckets = with_empties(graph.variables, [{v.name: v.high for v in graph.variables}])
        return [Variant(sizes, narrowed(graph, sizes)) for sizes in buckets]
    buckets = with_empties(graph.variables, bucket_sizes(graph.variables, options.shape_bucket_segments_count))
    return [Variant(sizes, with_static_body(narrowed(graph, sizes))) for sizes in buckets]
