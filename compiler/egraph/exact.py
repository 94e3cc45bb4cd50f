"""Exact extraction, as a 0/1 program for HiGHS, after Tensat (Yang et al., 2021).

Each node has a variable. A root needs one node, and a chosen node needs one in each class that it reads. Cycles are
rare, so they are forbidden only as they appear: the program is solved again with that cycle cut.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from compiler.egraph.extract import Cost, CycleError, Extraction, Work, by_work, needed
from compiler.egraph.graph import EGraph, ENode

MAX_BRANCHES = 200
"""Of one search. A count, where a time would make the result depend on the machine."""
MAX_CYCLE_CUTS = 32
"""Each costs a solve. After this many, the caller falls back to the greedy extractor."""


@dataclass(frozen=True)
class _Row:
    """low <= the chosen nodes of `plus`, less those of `minus` <= high."""

    low: int
    high: int
    plus: Sequence[ENode]
    minus: Sequence[ENode] = ()


def extract_exact(egraph: EGraph, roots: Sequence[int], cost: Cost, work: Work = lambda _: ()) -> Extraction | None:
    """The cheapest acyclic graph for `roots` in which each piece of `work` is done exactly once.

    At the limit on branches it is the best one found. None if none was.
    """
    roots = [egraph.find(root) for root in roots]
    options = _reachable(egraph, roots)
    costs = {node: cost(node) for nodes in options.values() for node in nodes}
    required = set(roots)
    rows = [_Row(int(e_class in required), 1, nodes) for e_class, nodes in options.items()]
    for e_class, nodes in options.items():
        for child in dict.fromkeys(child for node in nodes for child in node.children):
            # Leaving out the child's nodes that read this class rules out every cycle of two.
            makers = [node for node in options[child] if e_class not in node.children]
            rows.append(_Row(0, 1, makers, [node for node in nodes if child in node.children]))
    rows += [_Row(1, 1, nodes) for nodes in by_work(costs, work).values()]

    for _ in range(MAX_CYCLE_CUTS):
        chosen = _solve(costs, rows)
        if chosen is None:
            break
        choice = {node.e_class: node for node in chosen}
        try:
            graph = needed(choice, roots)
        except CycleError as error:
            rows += _cuts(options, [node.e_class for node in error.cycle])
        else:
            return Extraction(graph, sum(costs[node] for node in graph.values()))
    return None


def _reachable(egraph: EGraph, roots: list[int]) -> dict[int, list[ENode]]:
    options: dict[int, list[ENode]] = {}
    stack = list(roots)
    while stack:
        if (e_class := stack.pop()) not in options:
            options[e_class] = [node for node in egraph.classes[e_class] if e_class not in node.children]
            stack += [child for node in options[e_class] for child in node.children]
    return options


def _cuts(options: dict[int, list[ENode]], ring: list[int]) -> list[_Row]:
    """If a class of the ring is used, one of them is made from outside it."""
    inside = set(ring)
    ways_in = [node for e_class in ring for node in options[e_class] if inside.isdisjoint(node.children)]
    return [
        _Row(
            0,
            len(ring),
            [node for node in ways_in if node.e_class != e_class],
            [node for node in options[e_class] if not inside.isdisjoint(node.children)],
        )
        for e_class in ring
    ]


def _solve(costs: dict[ENode, int], rows: list[_Row]) -> list[ENode] | None:
    import highspy  # most compiles never get here

    if not costs:
        return []
    column = {node: index for index, node in enumerate(costs)}
    program = highspy.HighsLp()
    program.num_col_, program.num_row_ = len(costs), len(rows)
    program.col_cost_ = [float(cost) for cost in costs.values()]
    program.col_lower_, program.col_upper_ = [0.0] * len(costs), [1.0] * len(costs)
    program.row_lower_, program.row_upper_ = [row.low for row in rows], [row.high for row in rows]
    matrix = program.a_matrix_
    matrix.format_ = highspy.MatrixFormat.kRowwise
    matrix.start_ = [0, *accumulate(len(row.plus) + len(row.minus) for row in rows)]
    matrix.index_ = [column[node] for row in rows for node in (*row.plus, *row.minus)]
    matrix.value_ = [value for row in rows for value in [1.0] * len(row.plus) + [-1.0] * len(row.minus)]

    solver = highspy.Highs()
    for option, value in ("output_flag", False), ("threads", 1), ("mip_rel_gap", 0.0), ("mip_max_nodes", MAX_BRANCHES):
        solver.setOptionValue(option, value)
    # The relaxed program is much quicker, and its answer is often whole already.
    for kind in highspy.HighsVarType.kContinuous, highspy.HighsVarType.kInteger:
        program.integrality_ = [kind] * len(costs)
        solver.passModel(program)
        solver.run()
        if solver.getInfo().primal_solution_status != highspy.SolutionStatus.kSolutionStatusFeasible:
            return None
        values = solver.getSolution().col_value
        if all(abs(value - round(value)) < 1e-6 for value in values):
            break
    return [node for node, value in zip(costs, values, strict=True) if value > 0.5]
