"""Auto-merge. Each work starts as a group of its own; rules add merged groups to its class; extraction chooses.

A class stands for one work's result. A group's node holds its works' numbers, and reads the classes of their makers.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from functools import partial

from compiler.egraph import Bindings, EGraph, ENode, Limits, Op, Rewrite, Some, extract, extract_exact, saturate
from compiler.targets.k230.emit.function import room_beside, unmerged
from compiler.targets.k230.emit.views import Buffer
from compiler.targets.k230.schedule.groups import Group
from compiler.targets.k230.schedule.plan import Work
from compiler.targets.k230.schedule.provider import Candidate, CostProvider
from compiler.targets.k230.schedule.residency import resident_bytes

MAX_WORKS = 7
"""In one group. It is what makes saturation end."""
NODES_PER_WORK = 12
"""A chain needs MAX_WORKS e-nodes for each work. The rest is for diamonds."""
CHAIN, DIAMOND = "merge_chain", "merge_diamond"


class Merger:
    def __init__(self, costs: CostProvider, rules: Collection[str] = (CHAIN, DIAMOND)) -> None:
        self._costs, self._rules = costs, rules
        self.fired: Counter[str] = Counter()

    @property
    def warnings(self) -> list[str]:
        return self._costs.warnings

    def __call__(self, works: Sequence[Work]) -> list[Group]:
        promising = self._promising(works)
        groups, fired = self._merged(works, promising)
        if (now := self._promising(works)) != promising:  # the cost server has just failed, and must leave no trace
            groups, fired = self._merged(works, now)
        self.fired.update(fired)
        return groups

    def _promising(self, works: Sequence[Work]) -> list[Work]:
        return [work for work in works if self._costs.may_pay(work.target.buffer)]

    def _merged(self, works: Sequence[Work], promising: list[Work]) -> tuple[list[Group], dict[str, int]]:
        if not promising:
            return unmerged(works), {}
        groupings = _Groupings(works, self._costs)
        single = Op("group", name="maker", where=lambda node: len(node.data) == 1)
        rewrites = [Rewrite(rule, Op("group", Some(single)), partial(groupings.absorb, rule)) for rule in self._rules]
        run = saturate(groupings.egraph, rewrites, Limits(nodes=len(groupings.egraph) + NODES_PER_WORK * len(works)))
        return groupings.cheapest() if run.fired else unmerged(works), run.fired


def private_results(works: Sequence[Work]) -> dict[int, list[int]]:
    """The works whose result could exist band by band only, each with its readers.

    It must be all that is written to its buffer, and be read only as it was written: not sliced, not reshaped.
    """
    writers = Counter(work.target.buffer for work in works)
    makers = {
        work.target.buffer: number
        for number, work in enumerate(works)
        if writers[work.target.buffer] == 1 and work.target.buffer.home in ("resident", "scratch")
    }
    readers: dict[int, list[int]] = {}
    aliased = set()
    for number, work in enumerate(works):
        for view in dict.fromkeys(work.sources):
            if (maker := makers.get(view.buffer)) is not None:
                readers.setdefault(maker, []).append(number)
                if view != works[maker].target:
                    aliased.add(maker)
    return {maker: numbers for maker, numbers in readers.items() if maker not in aliased}


class _Groupings:
    def __init__(self, works: Sequence[Work], costs: CostProvider) -> None:
        self.works, self.costs, self.egraph = works, costs, EGraph[None]()
        self.readers = self._worth_merging(private_results(works))
        self.singles: list[ENode] = []
        written: dict[Buffer, int] = {}  # the class of all that a buffer holds so far
        for number, work in enumerate(works):
            operands = dict.fromkeys(written[view.buffer] for view in work.sources if view.buffer in written)
            self.singles.append(node := self.egraph.term("group", (number,), operands))
            before = written.get(buffer := work.target.buffer)
            written[buffer] = node.e_class if before is None else self.egraph.add("parts", None, (before, node.e_class))

    def _worth_merging(self, private: dict[int, list[int]]) -> dict[int, list[int]]:
        """Those that may pay, and those on the sides of their diamonds, without which these cannot close."""
        wanted = {maker: readers for maker, readers in private.items() if self.costs.may_pay(self._buffer(maker))}
        for readers in list(wanted.values()):
            open_ends = set(readers)
            for _ in range(MAX_WORKS):
                if len(open_ends) == 1 or (side := min(open_ends)) not in private:
                    break
                wanted[side] = private[side]
                open_ends = open_ends - {side} | set(private[side])
        return wanted

    def _buffer(self, number: int) -> Buffer:
        return self.works[number].target.buffer

    def absorb(self, rule: str, group: ENode, bound: Bindings) -> ENode | None:
        """Takes in the maker of an operand that only this group reads: once in a chain, more often in a diamond."""
        maker: ENode = bound["maker"]
        readers = self.readers.get(maker.data[0])
        if not readers or len(group.data) == MAX_WORKS or rule != (CHAIN if len(readers) == 1 else DIAMOND):
            return None
        if not set(readers) <= set(group.data):
            return None
        operands = {self.egraph.find(child) for child in (*group.children, *maker.children)} - {maker.e_class}
        return self.egraph.term("group", tuple(sorted(group.data + maker.data)), sorted(operands))

    def cheapest(self) -> list[Group]:
        """In the order of their last works. A merge only delays works that nothing else waits for, so that is valid."""
        merged = [node for node in self.egraph if node.op == "group" and len(node.data) > 1]
        involved = [self.singles[number] for number in sorted({n for node in merged for n in node.data})]
        held = resident_bytes(unmerged(self.works))
        nodes = [*involved, *merged]
        cycles = dict(zip(nodes, self.costs.cycles([self._candidate(node.data, held) for node in nodes]), strict=True))

        def cost(node: ENode) -> int:
            if len(node.data or ()) > 1 and cycles[node] is None:  # dearer than its parts, yet no overflow
                return 1 + sum(cost(self.singles[number]) for number in node.data)
            return cycles.get(node) or 0

        roots = [node.e_class for node in self.singles if node.data[0] not in self.readers]
        problem = self.egraph, roots, cost, lambda node: node.data or ()
        chosen = (extract_exact(*problem) or extract(*problem)).nodes.values()
        members = sorted((node.data for node in chosen if node.op == "group"), key=max)
        return [self._group(numbers) for numbers in members]

    def _group(self, numbers: Sequence[int]) -> Group:
        return Group(tuple(self.works[number] for number in numbers))

    def _candidate(self, numbers: Sequence[int], held: Sequence[int]) -> Candidate:
        """While it runs the GLB holds what its last work would see, less its inner tensors, plus its other sources."""
        group, seen = self._group(numbers), {view.buffer for view in self.works[numbers[-1]].sources}
        gone, kept = seen & group.inner.keys(), {view.buffer for view in group.sources} - seen
        freed, added = (sum(buffer.nbytes for buffer in some if buffer.home == "resident") for some in (gone, kept))
        return Candidate(group, room_beside(held[numbers[-1]] - freed + added))
