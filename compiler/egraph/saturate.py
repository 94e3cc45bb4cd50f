"""Equality saturation (Tate et al., 2009): match every rule, apply every match, rebuild, until nothing is new.

Matching is apart from applying, so no rule hides a match from another. A round looks only at nodes near the last one's
changes, and a rule with too many matches sits out for a while, so that it cannot starve the rest.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field

from compiler.egraph.graph import EGraph, ENode
from compiler.egraph.pattern import Bindings, Op

Match = tuple[ENode, Bindings]


@dataclass(frozen=True)
class Rewrite:
    name: str
    pattern: Op
    apply: Callable[[ENode, Bindings], ENode | int | None]
    """Gives a term or a class that equals the matched node; None declines."""
    retires: bool = False
    """The result is a simpler form of the matched node, which no rule need look at again."""


@dataclass(frozen=True)
class Limits:
    """None is a time, so a run gives the same result on every machine."""

    nodes: int = 100_000
    rounds: int = 1_000
    matches: int = 5_000
    """A rule with more in one round sits out some rounds. Each time, the allowance and the wait double."""


@dataclass(frozen=True)
class Run:
    stop_reason: str
    """saturated, node limit or round limit."""
    fired: dict[str, int]
    """By rule, the matches that taught the e-graph something."""
    matches: list[dict[str, int]]
    """For each round, the new matches by rule."""

    def describe(self) -> str:
        lines = []
        for number, counts in enumerate(self.matches, 1):
            lines += [f"round {number}", *(f"  {name}: {count}" for name, count in counts.items())]
        return "\n".join([*lines, f"stopped: {self.stop_reason}", ""])


@dataclass
class _Searcher:
    """One rule's progress: the matches that it has tried, and the nodes that it has yet to look at."""

    rewrite: Rewrite
    waiting: dict[ENode, None] = field(default_factory=dict)
    tried: set[Hashable] = field(default_factory=set)
    bans: int = 0
    banned_until: int = 0

    def search(self, egraph: EGraph, round: int, allowance: int) -> list[Match]:
        if round < self.banned_until:
            return []
        fresh: dict[Hashable, Match] = {}
        for node in self.waiting:
            if not (node.retired or node.duplicate):
                for bound in self.rewrite.pattern.match_node(egraph, node, {}):
                    if (key := (node, *bound.items())) not in self.tried:
                        fresh[key] = node, bound
                if len(fresh) > allowance << self.bans:
                    self.bans += 1
                    self.banned_until = round + (1 << self.bans)
                    return []
        self.tried.update(fresh)
        self.waiting.clear()
        return list(fresh.values())


def saturate(egraph: EGraph, rewrites: Sequence[Rewrite], limits: Limits | None = None) -> Run:
    """Applies `rewrites`, in their order within a round, until they find nothing new or a limit is reached."""
    limits = limits or Limits()
    searchers = [_Searcher(rewrite) for rewrite in rewrites]
    fired: Counter[str] = Counter()
    log: list[dict[str, int]] = []
    egraph.rebuild()
    while True:
        _hand_out(egraph, searchers)
        if not any(searcher.waiting for searcher in searchers):
            return Run("saturated", dict(fired), log)
        if len(log) >= limits.rounds:
            return Run("round limit", dict(fired), log)
        found = [(s.rewrite, s.search(egraph, len(log), limits.matches)) for s in searchers if s.waiting]
        log.append({rewrite.name: len(matches) for rewrite, matches in found if matches})
        for rewrite, matches in found:
            for node, bound in matches:
                if len(egraph) >= limits.nodes:
                    egraph.rebuild()  # many may be duplicates
                    if len(egraph) >= limits.nodes:
                        return Run("node limit", dict(fired), log)
                if _apply(egraph, rewrite, node, bound):
                    fired[rewrite.name] += 1
        egraph.rebuild()


def _apply(egraph: EGraph, rewrite: Rewrite, node: ENode, bound: Bindings) -> bool:
    if node.retired or any(type(part) is ENode and part.retired for part in bound.values()):
        return False
    result = rewrite.apply(node, bound)
    if result is None:
        return False
    if isinstance(result, int):
        node.retired = rewrite.retires
        return egraph.union(node.e_class, result)
    node.retired = rewrite.retires and not result.retired and result is not node  # something must stand for it
    return egraph.union(node.e_class, result.e_class)


def _hand_out(egraph: EGraph, searchers: Sequence[_Searcher]) -> None:
    """Gives each rule the nodes of its ops whose pattern could reach something that has changed."""
    level = egraph.take_touched()
    seen = set(level)
    for distance in range(max((s.rewrite.pattern.depth for s in searchers), default=0)):
        by_op: dict[str, dict[ENode, None]] = {}
        for node in level:
            by_op.setdefault(node.op, {})[node] = None
        for searcher in searchers:
            if searcher.rewrite.pattern.depth > distance:
                for op, nodes in by_op.items():
                    if op in searcher.rewrite.pattern.ops:
                        searcher.waiting.update(nodes)
        users = (user for e_class in dict.fromkeys(n.e_class for n in level) for user in egraph.parents[e_class])
        level = [user for user in dict.fromkeys(users) if user not in seen and not user.duplicate]
        seen.update(level)
