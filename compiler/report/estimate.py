"""The time and memory of the code that runs on the CPU."""

from __future__ import annotations

from compiler.ir.graph import Graph, Node
from compiler.report.schema import Estimate
from compiler.targets.cpu.cost import seconds


def cpu_seconds(node: Node) -> float:
    return 0.0 if node.op in ("input", "const", "call", "result") else seconds(node)


def cpu_estimate(graph: Graph) -> Estimate:
    """Peak memory counts tensors, and not yet the kmodel."""
    milliseconds = round(1e3 * sum(map(cpu_seconds, graph.nodes)), 4)
    held = peak = 0
    for node in graph.nodes:
        held += 0 if node.is_const else node.type.nbytes
        scratch = sum(result.nbytes for result in node["results"]) if node.op == "call" else 0
        peak = max(peak, held + scratch)
        done = (x for x in dict.fromkeys(node.inputs) if x.inputs and graph.users[x][-1] is node)
        held -= sum(x.type.nbytes for x in done if x not in graph.outputs)
    return Estimate(
        latency_ms=milliseconds,
        kpu_ms=0,
        cpu_ms=milliseconds,
        bound_ms=0,
        launches=0,
        ddr_bytes=0,
        peak_memory_bytes=peak,
    )
