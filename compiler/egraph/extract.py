"""Greedy extraction: one form for each class, such that the whole graph is cheap.

First each class gets its cheapest tree, in order of cost as in Dijkstra's algorithm. A tree pays for a shared operand
once for each reader, which a graph does not. So local changes follow, each judged by the cost of the shared graph.
"""

from __future__ import annotations

import heapq
import itertools
import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from compiler.egraph.graph import EGraph, ENode

Cost = Callable[[ENode], int]
"""Of a node alone, never negative. Integers stay exact where the cost of a tree grows exponentially."""
Work = Callable[[ENode], Iterable[Hashable]]
"""What a node computes that no other node of a graph may compute again."""

MAX_SWEEPS = 4
"""Of local changes over the whole graph. It keeps the time linear."""
WIDE = 64
"""Local changes bring in no node of more operands: trying one for each of its neighbours would be quadratic."""
PATIENCE = 4
"""After so many retries, work that is still doubled is left to its earliest form."""


@dataclass(frozen=True)
class Extraction:
    nodes: dict[int, ENode]
    """The choice for each class that the roots need, operands first."""
    cost: int
    """With each node paid once."""


class CycleError(Exception):
    def __init__(self, cycle: list[ENode]) -> None:
        self.cycle = cycle


def needed(
    choice: Mapping[int, ENode], roots: Iterable[int], enter: Callable[[int], bool] = lambda _: True
) -> dict[int, ENode]:
    """The choices that `roots` depend on, operands first, through classes that pass `enter`. Raises CycleError."""
    done: dict[int, ENode] = {}
    path: dict[int, ENode] = {}
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        e_class, expanded = stack.pop()
        if expanded:
            done[e_class] = path.pop(e_class)
        elif e_class in path:
            raise CycleError(list(path.values())[list(path).index(e_class) :])
        elif e_class not in done and enter(e_class):
            path[e_class] = node = choice[e_class]
            stack.append((e_class, True))
            stack += [(child, False) for child in reversed(node.children)]
    return done


def extract(egraph: EGraph, roots: Sequence[int], cost: Cost, work: Work = lambda _: ()) -> Extraction:
    """A cheap acyclic graph for `roots`; not always the cheapest.

    Where two chosen nodes do the same piece of `work`, the later form is struck out and the choice is made again.
    So no work is done twice, provided that the earliest forms alone make up a graph.
    """
    roots = [egraph.find(root) for root in roots]
    costs = {node: cost(node) for node in egraph}
    choice = _cheapest_trees(egraph, costs)
    for retry in itertools.count():
        search = _LocalSearch(egraph, costs, choice, roots)
        for _ in range(MAX_SWEEPS):
            if not search.sweep():
                break
        nodes = needed(choice, roots)
        doubled = {piece: doers for piece, doers in by_work(nodes.values(), work).items() if len(doers) > 1}
        if not doubled:
            break
        if retry >= PATIENCE:
            doubled = {piece: doers for piece, doers in by_work(costs, work).items() if piece in doubled}
        struck = {node for doers in doubled.values() for node in sorted(doers, key=lambda node: node.serial)[1:]}
        fewer = {node: price for node, price in costs.items() if node not in struck}
        choice = _cheapest_trees(egraph, fewer)
        if any(root not in choice for root in roots):
            break
        costs = fewer
    return Extraction(nodes, sum(costs[node] for node in nodes.values()))


def by_work(nodes: Iterable[ENode], work: Work) -> dict[Hashable, list[ENode]]:
    doers: dict[Hashable, list[ENode]] = {}
    for node in nodes:
        for piece in work(node):
            doers.setdefault(piece, []).append(node)
    return doers


def _cheapest_trees(egraph: EGraph, costs: Mapping[ENode, int]) -> dict[int, ENode]:
    """Knuth's generalisation of Dijkstra's algorithm. A class is settled after its operands, so there is no cycle."""
    nodes = list(costs)
    missing = [len(set(node.children)) for node in nodes]
    users: dict[int, list[int]] = {e_class: [] for e_class in egraph.classes}
    for index, node in enumerate(nodes):
        for child in dict.fromkeys(node.children):
            users[child].append(index)
    ready = sorted((costs[node], index) for index, node in enumerate(nodes) if not node.children)
    totals: dict[int, int] = {}
    choice: dict[int, ENode] = {}
    while ready:
        total, index = heapq.heappop(ready)
        e_class = nodes[index].e_class
        if e_class in choice:
            continue
        totals[e_class], choice[e_class] = total, nodes[index]
        for user in users[e_class]:
            missing[user] -= 1
            if not missing[user] and (node := nodes[user]).e_class not in choice:
                heapq.heappush(ready, (costs[node] + sum(totals[child] for child in set(node.children)), user))
    return choice


class _LocalSearch:
    """Counts the uses of every class, so that the exact gain of a change is found by looking only near it."""

    def __init__(self, egraph: EGraph, costs: Mapping[ENode, int], choice: dict[int, ENode], roots: list[int]) -> None:
        self.egraph, self.costs, self.choice, self.roots = egraph, costs, choice, roots
        self.uses: Counter[int] = Counter()
        # A topological order. Places are tuples, so that there is always room just before one.
        self.place: dict[int, tuple[float, ...]] = {e_class: (i, math.inf) for i, e_class in enumerate(choice)}
        self.ticket = itertools.count()
        self._count(roots, 1)

    def sweep(self) -> bool:
        """Tries every other node of each used class, then each unused class that several could share."""
        improved = False
        for e_class in needed(self.choice, self.roots):
            for node in self.egraph.classes[e_class]:
                if self.uses[e_class] and node is not self.choice[e_class]:
                    improved |= self._attempt([node])
        for e_class, parents in self.egraph.parents.items():
            if len(parents) > 1 and not self.uses[e_class]:
                sharers = {n.e_class: n for n in reversed(parents) if self.uses[n.e_class] and not n.duplicate}
                if len(sharers) > 1:
                    improved |= self._attempt(list(sharers.values()))
        return improved

    def _attempt(self, nodes: list[ENode]) -> bool:
        change, replaced = 0, []
        for node in nodes:
            if self._is_allowed(node) and self._order_before(node):
                replaced.append(self.choice[node.e_class])
                change += self._choose(node)
        if change < 0:
            return True
        for node in reversed(replaced):
            self._order_before(node)
            self._choose(node)
        return False

    def _is_allowed(self, node: ENode) -> bool:
        if node not in self.costs or len(node.children) > WIDE or any(c not in self.place for c in node.children):
            return False
        return all(self.uses[child] or len(self.choice[child].children) <= WIDE for child in node.children)

    def _order_before(self, node: ENode) -> bool:
        """Moves what `node` depends on ahead of its class. False if the class itself is among that."""
        place, limit = self.place, self.place[node.e_class]
        if all(place[child] < limit for child in node.children):
            return True
        late = needed(self.choice, node.children, lambda e_class: place[e_class] >= limit)
        if node.e_class in late:
            return False
        for e_class in late:
            place[e_class] = (*limit[:-1], next(self.ticket), math.inf)
        return True

    def _choose(self, node: ENode) -> int:
        """Makes the change and gives its effect on the total."""
        old, self.choice[node.e_class] = self.choice[node.e_class], node
        if not self.uses[node.e_class]:
            return 0
        return self.costs[node] - self.costs[old] + self._count(node.children, 1) - self._count(old.children, -1)

    def _count(self, classes: Iterable[int], step: int) -> int:
        """Adds or takes away a use of each, and gives the cost of all that comes into or goes out of use."""
        total, stack = 0, list(classes)
        while stack:
            e_class = stack.pop()
            self.uses[e_class] += step
            if self.uses[e_class] == (step > 0):
                total += self.costs[self.choice[e_class]]
                stack += self.choice[e_class].children
        return total
