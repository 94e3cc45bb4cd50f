"""The e-graph: classes of equal terms, kept congruent by a deferred rebuild.

A rewrite adds a form to a class and removes none, so the order of rewrites does not matter. If `a` and `b` become
equal, so must `f(a)` and `f(b)`. Restoring that once for a whole round, in `rebuild`, is the idea of egg (Willsey et
al., 2021), as is the analysis that keeps a fact for each class.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

Fact = TypeVar("Fact")


@dataclass(eq=False, slots=True)
class ENode:
    """One way to compute a class. `children` are up to date after a rebuild."""

    op: str
    data: Any
    """Whatever else tells two nodes apart. Hashable."""
    children: tuple[int, ...]
    e_class: int
    serial: int
    """How many nodes were made before it."""
    retired: bool = False
    """A simpler form stands for it in matching. It can still be extracted."""
    duplicate: bool = False

    @property
    def key(self) -> Hashable:
        return self.op, self.data, self.children


class Analysis(Protocol[Fact]):
    """What is known of every term of a class."""

    def make(self, node: ENode, operands: Sequence[Fact]) -> Fact: ...

    def join(self, a: Fact, b: Fact) -> Fact:
        """All that follows from both. Repeated joins must come to rest."""


class EGraph(Generic[Fact]):
    """Classes are numbered in order of creation, and every collection is ordered, so runs repeat exactly."""

    def __init__(self, analysis: Analysis[Fact] | None = None) -> None:
        self.analysis = analysis
        self.classes: dict[int, list[ENode]] = {}
        self.parents: dict[int, list[ENode]] = {}
        self.facts: dict[int, Fact] = {}
        self._leaders: list[int] = []
        self._known: dict[Hashable, ENode] = {}
        self._stale: dict[ENode, None] = {}
        """Nodes with an operand that was merged, or of which more is known."""
        self._touched: list[ENode] = []

    def __len__(self) -> int:
        return len(self._known)

    def __iter__(self) -> Iterator[ENode]:
        return (node for nodes in self.classes.values() for node in nodes)

    def find(self, e_class: int) -> int:
        leaders = self._leaders
        while (leader := leaders[e_class]) != e_class:
            leaders[e_class] = e_class = leaders[leader]
        return e_class

    def add(self, op: str, data: Hashable = None, children: Iterable[int] = ()) -> int:
        """The class of this term, which is new unless the term is known."""
        return self.term(op, data, children).e_class

    def term(self, op: str, data: Hashable = None, children: Iterable[int] = ()) -> ENode:
        operands = tuple(map(self.find, children))
        if known := self._known.get((op, data, operands)):
            return known
        e_class = len(self._leaders)
        node = self._known[op, data, operands] = ENode(op, data, operands, e_class, e_class)
        self._leaders.append(e_class)
        self.classes[e_class], self.parents[e_class] = [node], []
        for child in dict.fromkeys(operands):
            self.parents[child].append(node)
        if self.analysis:
            self.facts[e_class] = self.analysis.make(node, [self.facts[child] for child in operands])
        self._touched.append(node)
        return node

    def union(self, a: int, b: int) -> bool:
        """Declares two classes equal, and says whether that is news. What follows from it waits for `rebuild`."""
        a, b = self.find(a), self.find(b)
        if a == b:
            return False
        if len(self.parents[a]) + len(self.classes[a]) < len(self.parents[b]) + len(self.classes[b]):
            a, b = b, a
        if self.analysis:
            self.learn(b, self.facts[a])
            self.learn(a, self.facts.pop(b))
        self._leaders[b] = a
        for node in self.classes[b]:
            node.e_class = a
        self.classes[a] += self.classes.pop(b)
        self._stale |= dict.fromkeys(self.parents[b])
        self.parents[a] += self.parents.pop(b)
        self._touched += self.parents[a]
        return True

    def learn(self, e_class: int, fact: Fact) -> None:
        """Adds to what is known of a class."""
        assert self.analysis
        e_class = self.find(e_class)
        joined = self.analysis.join(self.facts[e_class], fact)
        if joined != self.facts[e_class]:
            self.facts[e_class] = joined
            self._stale |= dict.fromkeys(self.parents[e_class])

    def rebuild(self) -> None:
        """Merges the terms whose operands have become equal, and passes new facts on to their users."""
        while self._stale:
            node, _ = self._stale.popitem()
            if node.duplicate:
                continue
            self._repair(node)
            if self.analysis:
                self.learn(node.e_class, self.analysis.make(node, [self.facts[self.find(c)] for c in node.children]))
                self._touched.append(node)

    def _repair(self, node: ENode) -> None:
        children = tuple(map(self.find, node.children))
        if children == node.children:
            return
        del self._known[node.key]
        node.children = children
        twin = self._known.setdefault(node.key, node)
        if twin is not node:
            node.duplicate = True
            twin.retired &= node.retired
            twin.serial = min(twin.serial, node.serial)
            self._touched.append(twin)
            self.classes[node.e_class].remove(node)
            self.union(twin.e_class, node.e_class)

    def take_touched(self) -> list[ENode]:
        """The nodes that are new, or whose operands have changed, since the last call."""
        touched, self._touched = self._touched, []
        return [node for node in dict.fromkeys(touched) if not node.duplicate]
