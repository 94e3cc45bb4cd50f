"""The fake-quant stage: which nodes run on the KPU, decided by extraction.

Every tensor has two classes, for its value on the CPU and on the KPU. Each holds the op run on that side and the
conversion from the other, so the float form and the converted KPU form are alternatives in one class.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass

from compiler.egraph import EGraph, ENode, Extraction, extract, extract_exact, to_dot
from compiler.ir.graph import Graph, Node
from compiler.ir.text import quote
from compiler.targets.k230.partition.regions import launches_before

CPU, KPU = "cpu", "kpu"
TICKS_PER_SECOND = 10**9


@dataclass(frozen=True)
class Prices:
    """In seconds."""

    cpu: Callable[[Node], float]
    kpu: Callable[[Node], float | None]
    """None if the node cannot run there."""
    transfer: Callable[[Node], float]
    """Moving and converting the node's tensor between CPU and KPU, either way."""
    launch: float


@dataclass(frozen=True)
class _Problem:
    """The prices of one graph, in ticks. Constants are left out, because both sides have them for nothing."""

    graph: Graph
    run: dict[Node, dict[str, int]]
    """By side, for the sides that a node can run on."""
    transfer: dict[Node, int]
    launch: int

    def operands(self, node: Node) -> list[Node]:
        return [x for x in dict.fromkeys(node.inputs) if x in self.run]


def place(graph: Graph, prices: Prices, dump: Callable[[str, str], None] | None = None) -> frozenset[Node]:
    """The nodes for the KPU. `dump` gets `egraph.dot` and `cost.txt`."""
    problem = _priced(graph, prices)
    # A launch belongs to a region and not to a node. Leaving launches out gives a bound, which a plan of one launch
    # meets. Otherwise each conversion is charged half of one, which is exact for regions of one input and one output.
    plans = []
    for surcharge in 0, problem.launch // 2:
        egraph, chosen = _extract(problem, surcharge)
        on_kpu = {node.data for node in chosen.nodes.values() if node.op == KPU}
        regions = _regions(problem, on_kpu)
        plans.append((_without_losses(problem, regions), egraph, chosen))
        if len(regions) <= 1 or not problem.launch:
            break
    best, egraph, chosen = min(plans, key=lambda plan: _total(problem, plan[0]))
    if dump:
        dump("egraph.dot", to_dot(egraph, chosen, lambda node: f"{node.op} {node.data.op} {quote(node.data.name)}"))
        dump("cost.txt", _describe(problem, best))
    return best


def _priced(graph: Graph, prices: Prices) -> _Problem:
    def ticks(seconds: float) -> int:
        return round(seconds * TICKS_PER_SECOND)

    run: dict[Node, dict[str, int]] = {}
    for node in graph.nodes:
        if node.op == "input":
            run[node] = {CPU: 0}
        elif not node.is_const:
            run[node] = {CPU: ticks(prices.cpu(node))}
            if (seconds := prices.kpu(node)) is not None:
                run[node][KPU] = ticks(seconds)
    near = [node for node in run if any(KPU in run[other] for other in (node, *graph.users[node]))]
    transfer = dict.fromkeys(run, 0) | {node: ticks(prices.transfer(node)) for node in near}
    return _Problem(graph, run, transfer, ticks(prices.launch))


def _extract(problem: _Problem, surcharge: int) -> tuple[EGraph, Extraction]:
    sides = _sides_worth_trying(problem, surcharge)
    egraph: EGraph = EGraph()
    values: dict[tuple[Node, str], int] = {}
    for node, allowed in sides.items():
        made = {side: egraph.add(side, node, [values[x, side] for x in problem.operands(node)]) for side in allowed}
        for side, other in (CPU, KPU), (KPU, CPU):
            if other in made:
                converted = egraph.add(f"to_{side}", node, [made[other]])
                egraph.union(made.get(side, converted), converted)
                values[node, side] = converted
            else:
                values[node, side] = made[side]
    egraph.rebuild()

    def cost(form: ENode) -> int:
        return problem.run[form.data][form.op] if form.op in (CPU, KPU) else problem.transfer[form.data] + surcharge

    def work(form: ENode) -> list[Node]:
        return [form.data] if form.op in (CPU, KPU) else []

    roots = [values[y, CPU] for y in problem.graph.outputs if y in sides]
    undecided = any(len(allowed) > 1 for allowed in sides.values())
    exact = extract_exact(egraph, roots, cost, work) if undecided else None
    return egraph, exact or extract(egraph, roots, cost, work)


def _sides_worth_trying(problem: _Problem, surcharge: int) -> dict[Node, tuple[str, ...]]:
    """Settles each node for which one side is no worse wherever the unsettled ones go. Often that is every node."""
    graph, outputs = problem.graph, set(problem.graph.outputs)
    sides = {node: tuple(costs) for node, costs in problem.run.items()}
    # For each tensor, how many of its maker and readers may be on each side.
    possible = {node: {CPU: int(node in outputs), KPU: 0} for node in sides}
    members = {node: 1 + len(graph.users[node]) + (node in outputs) for node in sides}
    for node, allowed in sides.items():
        for tensor in node, *problem.operands(node):
            for side in allowed:
                possible[tensor][side] += 1

    def worst_loss(node: Node, side: str, other: str) -> int:
        loss = problem.run[node][side] - problem.run[node][other]
        for tensor in node, *problem.operands(node):
            if possible[tensor][other] == 1:  # all the rest are on `side`
                loss -= problem.transfer[tensor] + surcharge
            elif possible[tensor][other] == members[tensor]:  # all the rest may be on `other`
                loss += problem.transfer[tensor] + surcharge
        return loss

    queue = deque(sides)
    while queue:
        node = queue.popleft()
        for side, other in (CPU, KPU), (KPU, CPU):
            if len(sides[node]) > 1 and worst_loss(node, side, other) <= 0:
                sides[node] = (side,)
                for tensor in node, *problem.operands(node):
                    possible[tensor][other] -= 1
                    if possible[tensor][other] in (1, members[tensor] - 1):
                        queue += tensor, *graph.users[tensor]
    return sides


def _regions(problem: _Problem, on_kpu: Container[Node]) -> list[list[Node]]:
    """One list for each launch."""
    regions: dict[int, list[Node]] = {}
    for node, count in launches_before(problem.graph, on_kpu).items():
        if node in on_kpu:
            regions.setdefault(count, []).append(node)
    return list(regions.values())


def _conversions(problem: _Problem, on_kpu: frozenset[Node] | set[Node], tensors: Iterable[Node]) -> dict[Node, int]:
    users, outputs = problem.graph.users, problem.graph.outputs
    return {
        x: problem.transfer[x]
        for x in tensors
        if any((user in on_kpu) != (x in on_kpu) for user in users[x]) or (x in on_kpu and x in outputs)
    }


def _without_losses(problem: _Problem, regions: list[list[Node]]) -> frozenset[Node]:
    """The nodes of the regions that earn their launch."""
    on_kpu = {node for region in regions for node in region}
    for region in regions:
        tensors = {x for node in region for x in (node, *problem.operands(node))}
        gain = sum(problem.run[node][CPU] - problem.run[node][KPU] for node in region) - problem.launch
        gain -= sum(_conversions(problem, on_kpu, tensors).values())
        on_kpu.difference_update(region)
        if gain + sum(_conversions(problem, on_kpu, tensors).values()) > 0:
            on_kpu.update(region)
    return frozenset(on_kpu)


def _costs(problem: _Problem, on_kpu: frozenset[Node]) -> Mapping[tuple[str, Node], int]:
    sides = {node: KPU if node in on_kpu else CPU for node in problem.run}
    return {
        **{(side, node): problem.run[node][side] for node, side in sides.items()},
        **{("convert", node): ticks for node, ticks in _conversions(problem, on_kpu, problem.run).items()},
        **{("launch", region[0]): problem.launch for region in _regions(problem, on_kpu)},
    }


def _total(problem: _Problem, on_kpu: frozenset[Node]) -> int:
    return sum(_costs(problem, on_kpu).values())


def _describe(problem: _Problem, on_kpu: frozenset[Node]) -> str:
    costs = _costs(problem, on_kpu)
    lines = [f"{ticks:>12} ns {what} {node.op} {quote(node.name)}" for (what, node), ticks in costs.items()]
    return "\n".join([*lines, f"{sum(costs.values()):>12} ns in all", ""])
