"""From the extracted e-nodes back to a graph, with the source model's names and range markers."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from compiler.egraph import ENode
from compiler.ir.graph import Graph, Node
from compiler.ir.naming import name_all
from compiler.ir.ops.intervals import Range
from compiler.optimise.axes import VIEWS, spell_out
from compiler.optimise.channels import is_permutation
from compiler.optimise.facts import Fact
from compiler.optimise.tensors import TensorEGraph


def export(egraph: TensorEGraph, chosen: Mapping[int, ENode], source: Graph) -> tuple[Graph, dict[str, Range]]:
    """The graph, and the markers on its tensors by name."""
    versions = _facts_of_any_version(egraph)
    inputs = {x["name"]: x for x in source.inputs}
    taken = {x.name for x in source.inputs}
    built: dict[int, Node] = {}
    markers = {x: marker for x in source.inputs if (marker := egraph.fact_of(x).marker)}
    for e_class, choice in chosen.items():
        fact, related = egraph.facts[e_class], versions[e_class]
        form: Node = choice.data
        operands = tuple(built[child] for child in choice.children)
        if fact.constant or form.op == "input":
            node = fact.constant or inputs[form["name"]]
        else:
            node = spell_out(operands[0], form["axes"]) if form.op == "arrange" else form
            own = fact.label and (form.op in VIEWS or not fact.label.of_view)
            label = fact.label if own else related.label
            name, maker = (label.name, label.source) if label else ("", "")
            if name in taken:
                name = f"{name}/{node.op}"
            elif name:
                taken.add(name)
            node = replace(node, inputs=operands if node is form else node.inputs, name=name, source=maker)
        built[e_class] = node
        if (marker := fact.marker or related.marker) and not node.is_const:
            markers[node] = marker
    graph = Graph(source.inputs, tuple(built[egraph.find(root)] for root in egraph.roots), source.output_names)
    named = name_all(graph)
    return named, {new.name: markers[old] for old, new in zip(graph.nodes, named.nodes, strict=True) if old in markers}


def _facts_of_any_version(egraph: TensorEGraph) -> dict[int, Fact]:
    """For each class, the joined facts of all that hold its values in some order."""
    assert egraph.analysis
    neighbours: dict[int, list[int]] = {e_class: [] for e_class in egraph.classes}
    for node in egraph:
        reorders = node.op in VIEWS
        if node.op == "gather" and (order := egraph.facts[node.children[1]].constant):
            reorders = is_permutation(order, egraph.facts[node.children[0]].type.shape[node.data["axis"]])
        if reorders:
            neighbours[node.e_class].append(node.children[0])
            neighbours[node.children[0]].append(node.e_class)
    joined: dict[int, Fact] = {}
    for first in egraph.classes:
        if first not in joined:
            fact = joined[first] = egraph.facts[first]
            members = [first]
            for member in members:
                for other in neighbours[member]:
                    if other not in joined:
                        fact = joined[other] = egraph.analysis.join(fact, egraph.facts[other])
                        members.append(other)
            joined.update(dict.fromkeys(members, fact))
    return joined
