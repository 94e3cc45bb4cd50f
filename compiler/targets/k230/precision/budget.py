"""Spends latency on precision where it removes the most error from the outputs.

Sixteen bits are free on a layer that waits for its weights anyway, and dear on one that keeps the PU busy. So this is a
knapsack with a choice of `ways.py` for each operand, solved greedily: all start at their cheapest, and the change that
removes the most noise for each added cycle is made next, if it is worth its time by `regret`, or if a budget was given
and the estimate stays within it. The other changes are kept in the same order, for `mixed.py` to go on with.
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from compiler.ir.graph import Graph
from compiler.ir.ops import OPS
from compiler.options import CompileOptions
from compiler.quant.fused_ops import is_filter, on_kpu
from compiler.quant.scheme import Scheme
from compiler.quant.sensitivity import final_logits
from compiler.targets.k230 import hardware as hw
from compiler.targets.k230 import timing
from compiler.targets.k230.precision.ways import Choice, Way, cycles_of

TIME_FOR_ERROR = 0.35
"""To remove a hundredth of a small error is worth this many hundredths of the latency."""
COSTLY_ERROR = 0.3
"""A larger error is worth more. At this size, each hundredth of it is worth a further hundredth of the latency."""
GOOD_ERROR = 0.1
"""Past this the verdict is no longer good, so each further hundredth is worth a tenth of the latency besides."""
UNAVOIDABLE_ERROR = 0.01
"""About what float16 and the tables leave in a deep model. No way removes it, and it drowns a much smaller error."""
SMALL_ERROR, MOST_FOR_SMALL_ERROR = GOOD_ERROR / 2, 0.25
"""Once the error is half of what the verdict allows, no change takes the added latency past this share.

That leaves out models that end in probabilities. Their error lies in a few close calls, so on new inputs it may be
several times what the samples predict."""
LEAST_EXPOSED = 0.1
"""Work that the estimate hides behind a load still counts this much, as no schedule hides all of it."""


def regret(cycles: float, error: float) -> float:
    """What the default minimises. Only differences mean anything: 0.01 more is as bad as 1% more latency."""
    error = math.hypot(error, UNAVOIDABLE_ERROR)
    excess = max(error / GOOD_ERROR - 1, 0)
    return math.log(cycles) + TIME_FOR_ERROR * math.log(error) + error / COSTLY_ERROR + excess


@dataclass(frozen=True)
class Plan:
    ways: dict[Choice, Way] = field(default_factory=dict)
    chosen: Sequence[Choice] = ()
    further: Sequence[Choice] = ()
    """Beyond the budget, best first."""
    outlook: Sequence[tuple[float, float]] = ()
    """The estimated cycles and noise as chosen, and then after each of `further`."""

    def worth_taking(self, error: float, least_error: float) -> int:
        """How many of `further` pay for their time, given the errors that were measured with none and with all."""
        cycles, noises = np.array(self.outlook).T
        left = (noises - noises[-1]) / ((noises[0] - noises[-1]) or 1)
        errors = np.sqrt(np.maximum(least_error**2 + left * (error**2 - least_error**2), 0))
        return int(np.argmin(list(map(regret, cycles, errors))))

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
    cap = math.inf if final_logits(graph) else latency.cycles() * (1 + MOST_FOR_SMALL_ERROR)

    def is_worth_it(old: Way, new: Way) -> bool:
        if new.raised and (share == 0 or any(name in scheme.types for name in new.raised)):
            return False
        before, after = latency.cycles(), latency.with_exchange(old, new)
        if share is None:
            noise, added = sum(way.noise for way in now), max(after - before, (new.cycles - old.cycles) * LEAST_EXPOSED)
            left = max(noise - old.noise + new.noise, 0)
            is_capped = noise < SMALL_ERROR**2 and after > max(before, cap)
            pays = regret(before + added, math.sqrt(left)) < regret(before, math.sqrt(noise))
            accepted = pays and not is_capped
        else:
            accepted = after <= max(before, whole * (1 + share)) + 1e-3
        if accepted:
            latency.exchange(old, new)
        return accepted

    # A change that removed too small a share of the error may remove enough of what is left after others.
    while list(_improve(groups, now, is_worth_it)) and share is None:
        pass
    chosen = [way.choice for way in now]
    outlook = [(latency.cycles(), sum(way.noise for way in now))]

    def note(old: Way, new: Way) -> bool:
        latency.exchange(old, new)
        outlook.append((latency.cycles(), outlook[-1][1] - old.noise + new.noise))
        return True

    further = [way.choice for way in _improve(groups, now, note)]
    return Plan({way.choice: way for ways in groups for way in ways}, chosen, further, outlook)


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
        loaded = {
            node: weights.type.size + hw.HINGE_BYTES * weights.type.fixed_shape[0]
            for weights, node in first_uses.items()
        }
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

    def exchange(self, old: Way, new: Way) -> None:
        self.add(old, -1)
        self.add(new)

    def with_exchange(self, old: Way, new: Way) -> float:
        """The cycles that it would leave."""
        self.exchange(old, new)
        cycles = self.cycles()
        self.exchange(new, old)
        return cycles
