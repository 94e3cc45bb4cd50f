"""The target-independent stage: saturate with every rule, and extract the cheapest graph."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from compiler.egraph import ENode, Limits, extract, saturate, to_dot
from compiler.ir.graph import Graph
from compiler.ir.ops.intervals import Range
from compiler.optimise import arithmetic, channels, fusion, idioms, layout, quantisation, slice_concat, windows
from compiler.optimise.buffers import without_buffers
from compiler.optimise.costs import cost
from compiler.optimise.export import export
from compiler.optimise.guards import without_nan_guards
from compiler.optimise.linear_attention import with_denominators_apart
from compiler.optimise.rule import Rule
from compiler.optimise.tensors import TensorEGraph

_FAMILIES = (arithmetic, quantisation, idioms, layout, slice_concat, channels, windows, fusion)
RULES: tuple[Rule, ...] = tuple(
    # Rules that retire a node go first in a round, which spares the others its matches.
    sorted((rule for family in _FAMILIES for rule in family.RULES), key=lambda rule: not rule.retires)
)
GROWTH = 40
"""The e-graph may hold this many nodes for each of the source graph."""


@dataclass(frozen=True)
class Optimised:
    graph: Graph
    """Every tensor has a name of its own."""
    fired: dict[str, int]
    stop_reason: str
    ranges: dict[str, Range]
    """The given ranges, under the names of the tensors that they now hold for."""


@contextmanager
def _without_collection() -> Iterator[None]:
    """An e-graph only grows, so Python's collector would walk a large one again and again for nothing."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@_without_collection()
def optimise(
    graph: Graph,
    dump: Callable[[str, str], None] | None = None,
    *,
    ranges: Mapping[str, Range] | None = None,
) -> Optimised:
    """An equal graph that is cheaper to run. `dump` gets `matches.txt`, `egraph.dot` and `cost.txt`."""
    graph = with_denominators_apart(without_nan_guards(without_buffers(graph)))
    egraph = TensorEGraph(graph, ranges or {})
    price = partial(cost, egraph)
    cost_before = sum(map(price, egraph)) if dump else 0

    quantised = graph.is_quantised
    rewrites = [egraph.rewrite(rule) for rule in RULES if not (quantised and rule.float_only)]
    size = len(egraph) + 100
    run = saturate(egraph, rewrites, Limits(nodes=GROWTH * size, rounds=2 * size, matches=4 * size))

    chosen = extract(egraph, egraph.roots, price, egraph.work)
    if dump:
        dump("matches.txt", run.describe())
        dump("egraph.dot", to_dot(egraph, chosen, partial(_caption, egraph)))
        lines = [f"{price(node):>12} {_caption(egraph, node)}" for node in chosen.nodes.values() if node.children]
        dump("cost.txt", "\n".join([*lines, f"{chosen.cost:>12} in all, from {cost_before}", ""]))
    result, markers = export(egraph, chosen.nodes, graph)
    return Optimised(result, run.fired, run.stop_reason, markers)


def _caption(egraph: TensorEGraph, node: ENode) -> str:
    fact = egraph.facts[node.e_class]
    return f"{node.op} {fact.type}" + (f" {fact.label.name!r}" if fact.label else "")
