"""Spends latency on precision where it removes the most error from the outputs.

Sixteen bits are free on a layer that waits for its weights anyway, and dear on one that keeps the PU busy. So this is a
knapsack with a choice of `ways.py` for each operand, solved greedily: all start at their cheapest, and the change that
removes the most noise for each added cycle is made next, if the estimate stays in budget. The changes that it could not
afford are kept in the same order, for `mixed.py` to go on with.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from compiler.ir.graph import Graph
from compiler.ir.ops import OPS
from compiler.options import CompileOptions
from compiler.quant.fused_ops import is_filter, on_kpu
from compiler.quant.scheme import Scheme
from compiler.targets.k230 import timing
from compiler.targets.k230.precision.ways import Choice, Way, cycles_of

USUAL_SHARE, MOST_SHARE = 0.15, 1.0
"""With no budget given, every model gets the first share of its latency, and one that needs it up to the second."""
ENOUGH_ERROR = 0.03
"""A model that is predicted to err by less does not need it."""
LEAST_RETURN = 0.07**2
"""Nor does it go to a change that removes less squared error than this for each share of the latency. At this rate, a
tenth more time takes an error of 0.05 to 0.045."""
LEAST_GAIN = 1.2
"""And a hundredth more time must remove this many hundredths of the squared error that is left."""


@dataclass(frozen=True)
class Plan:
    ways: dict[Choice, Way] = field(default_factory=dict)
    chosen: Sequence[Choice] = ()
    further: Sequence[Choice] = ()
    """Beyond the budget, best first."""

    def applied(self, scheme: Scheme, further: Iterable[Choice] = ()) -> Scheme:
        if not self.ways:
            return scheme
        ways = {choice.group: self.ways[choice] for choice in (*self.chosen, *further) if choice in self.ways}.values()
        return replace(
            scheme,
            types={**scheme.types, **{name: "int16" for way in ways for name in way.raised}},
            rescaled=tuple(name for way in ways for name in way.rescaled),
            room={name: room for way in ways for name, room in way.room.items() if room.max() > 1},
        )


def spend(graph: Graph, groups: Sequence[Sequence[Way]], scheme: Scheme, options: CompileOptions) -> Plan:
    """The budget leaves alone the types that `scheme` or the options give."""
    if not groups:
        return Plan()
    latency = _Latency(graph)
    whole = latency.cycles()
    share = options.int16_budget if options.quant_type != "int16" != options.w_quant_type else 0
    now = [min((way for way in ways if not way.raised), key=lambda way: (way.cycles, way.noise)) for ways in groups]
    for way in now:
        latency.add(way)

    def affordable(old: Way, new: Way) -> bool:
        if new.raised and (share == 0 or any(name in scheme.types for name in new.raised)):
            return False
        noise = sum(way.noise for way in now)
        needed = noise > ENOUGH_ERROR**2 and _return(old, new) * whole > max(LEAST_RETURN, noise * LEAST_GAIN)
        limit = share if share is not None else MOST_SHARE if needed else USUAL_SHARE
        return latency.exchange(old, new, whole * (1 + limit))

    list(_improve(groups, now, affordable))
    chosen = [way.choice for way in now]
    further = [way.choice for way in _improve(groups, now, lambda old, new: True)]
    return Plan({way.choice: way for ways in groups for way in ways}, chosen, further)


def _return(old: Way, new: Way) -> float:
    return (old.noise - new.noise) / (max(new.cycles - old.cycles, 0) + 1)


def _improve(groups: Sequence[Sequence[Way]], now: list[Way], accept: Callable[[Way, Way], bool]) -> Iterator[Way]:
    """Offers the changes, best return first, and makes in `now` those that are accepted."""
    untried = [list(ways) for ways in groups]
    queue: list[tuple[float, int, int]] = []

    def offer(group: int) -> None:
        old = now[group]
        if better := [
            (-_return(old, new), group, at) for at, new in enumerate(untried[group]) if new.noise < old.noise
        ]:
            heapq.heappush(queue, min(better))

    for group in range(len(groups)):
        offer(group)
    while queue:
        _, group, at = heapq.heappop(queue)
        if accept(now[group], new := untried[group].pop(at)):
            now[group] = new
            yield new
        offer(group)


class _Latency:
    """A quick estimate, as if the layers ran one after another."""

    def __init__(self, graph: Graph) -> None:
        inside = on_kpu(graph)
        nodes = [node for node in graph.nodes if node in inside and not OPS[node.op].view]
        first_uses = {node.inputs[1]["value"]: node for node in reversed(nodes) if is_filter(node)}
        loaded = {node: weights.type.size for weights, node in first_uses.items()}
        self._places = {node: place for place, node in enumerate(nodes)}
        self._work = np.array([cycles_of(node) for node in nodes], float)
        self._loads = np.array([node.type.nbytes if node.op == "to_kpu" else loaded.get(node, 0) for node in nodes])

    def cycles(self) -> float:
        return timing.in_sequence(self._work, self._loads) + timing.LAUNCH_CYCLES

    def add(self, way: Way, times: int = 1) -> None:
        for node, cycles in way.work.items():
            self._work[self._places[node]] += times * cycles
        for node, size in way.loads.items():
            self._loads[self._places[node]] += times * size

    def exchange(self, old: Way, new: Way, limit: float) -> bool:
        """Unless that would add time and pass the limit."""
        limit = max(limit, self.cycles())
        self.add(old, -1)
        self.add(new)
        if not (fits := self.cycles() <= limit + 1e-3):
            self.add(new, -1)
            self.add(old)
        return fits
