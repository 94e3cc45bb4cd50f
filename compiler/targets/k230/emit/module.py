"""Turns each region of a graph into a KPU function, and leaves a call in its place."""

from __future__ import annotations

from typing import NamedTuple

from compiler.ir.graph import Graph, Node, post_order
from compiler.ir.ops import make, rebuild
from compiler.targets.k230.emit.function import Compiled, Merge, compile_region
from compiler.targets.k230.emit.program import Rdata
from compiler.targets.k230.partition.regions import Region, partition


class Outlined(NamedTuple):
    graph: Graph
    """What is left for the CPU."""
    calls: list[tuple[Region, Compiled]]


class KpuModule:
    """The functions of every bucket. They share one copy of the weights."""

    def __init__(self, serial: bool, merge: Merge) -> None:
        self.rdata = Rdata()
        self.functions: list[Compiled] = []
        self._serial, self._merge = serial, merge

    def outline(self, graph: Graph) -> Outlined:
        new: dict[Node, Node] = {}

        def on_cpu(nodes: list[Node]) -> list[Node]:
            for node in post_order(nodes, new):
                new[node] = rebuild(node, [new[x] for x in node.inputs])
            return [new[node] for node in nodes]

        calls = []
        for region in partition(graph):
            compiled = compile_region(region, self.rdata, self._serial, self._merge)
            arguments = on_cpu([x.inputs[0] if x.op == "to_kpu" else x for x in region.inputs])
            call = make("call", *arguments, function=len(self.functions), results=compiled.function.outputs)
            for index, y in enumerate(region.outputs):
                new[y] = make("result", call, index=index, type=y.type).named(y.name, y.source)
            self.functions.append(compiled)
            calls.append((region, compiled))
        return Outlined(Graph(graph.inputs, tuple(on_cpu(list(graph.outputs))), graph.output_names), calls)
