"""What is sure to be over when each step starts.

This takes the weakest reading of the hardware: a wait holds up only its own engine, and an engine may begin a step
before its last has ended. Only CCRs, fences and the hand-overs inside a convolution give order.
"""

from __future__ import annotations

from dataclasses import dataclass

from compiler.targets.k230 import hardware as hw
from compiler.targets.k230.checker.accesses import Access, Settings, demand
from compiler.targets.k230.emit.program import ENGINES
from compiler.targets.k230.emit.task import Instruction

ENGINE_NUMBERS = {engine: number for number, engine in enumerate(dict.fromkeys(ENGINES.values()))}
Clock = tuple[int, ...]
"""For each engine, how many of its steps are over."""
_NOTHING: Clock = (0,) * len(ENGINE_NUMBERS)


@dataclass(eq=False, slots=True)
class Step:
    position: int
    engine: int
    number: int
    accesses: list[Access]
    before: Clock
    after: Clock | None = None
    """None while it awaits the compute that feeds it."""


def _join(a: Clock, b: Clock) -> Clock:
    return a if a is b or b is _NOTHING else tuple(map(max, a, b))


class Ordering:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        """In the order in which they are meant to take effect."""
        self._issued = [0] * len(ENGINE_NUMBERS)
        self._started = [_NOTHING] * len(ENGINE_NUMBERS)
        self._ended = [_NOTHING] * len(ENGINE_NUMBERS)
        self._ccrs: dict[int, tuple[Step, int]] = {}
        self._prefix: list[Instruction] = []
        self._queued: dict[str, Step] = {}

    def control(self, instruction: Instruction) -> None:
        if instruction[0].startswith("ccr_"):
            self._prefix.append(instruction)
            return
        demand(instruction[0] in ("fence", "end"), "the check knows this instruction")
        demand(not self._prefix and not self._queued, "a fence carries no CCR, and no convolution is half issued")
        demand(instruction[0] == "fence" or not self._ccrs, "every CCR is 0 at the end")
        self._started = [tuple(self._issued)] * len(ENGINE_NUMBERS)

    def step(self, position: int, instruction: Instruction, settings: Settings, accesses: list[Access]) -> None:
        mnemonic = instruction[0]
        engine = ENGINE_NUMBERS[ENGINES[mnemonic]]
        self._issued[engine] += 1
        step = Step(position, engine, self._issued[engine], accesses, self._started[engine])
        if self._prefix:
            self._apply_prefix(step)
        if mnemonic.startswith("dm_") or mnemonic == "act0_compute":
            demand(mnemonic not in self._queued, "a compute has taken the last one")
            self._queued[mnemonic] = step
            if mnemonic.startswith("dm_load"):
                self._run(step)
        elif mnemonic == "pu_compute":
            _, _, sink, releases, _ = settings["pu_compute_conf"]
            self._run(step, self._take("dm_load_w"), self._take("dm_load_l1", releases))
            if sink == "act0":
                self._drain(step)
        elif mnemonic in ("pu_forward_psum", "pu_pdp0_compute"):
            self._run(step, *([self._take("dm_load_w")] if mnemonic == "pu_pdp0_compute" else []))
            self._drain(step)
        else:
            self._run(step)

    def _apply_prefix(self, step: Step) -> None:
        declaration, *marks = self._prefix
        demand(declaration == ("ccr_decl", len(marks)), "ccr_decl counts what follows it")
        demand(len({mark[1] for mark in marks}) == len(marks), "a step names a CCR once")
        for mnemonic, ccr, *count in marks:
            if mnemonic == "ccr_set":
                demand(ccr not in self._ccrs and 0 < count[0] <= hw.CCR_MAX_COUNT, "a CCR is set only when it is 0")
                self._ccrs[ccr] = step, count[0]
                continue
            demand(ccr in self._ccrs, "a CCR is cleared as often as its setter said")
            setter, left = self._ccrs.pop(ccr)
            demand(setter.after, "nothing waits for a step whose compute has not been issued")
            step.before = _join(step.before, setter.after or _NOTHING)
            if left > 1:
                self._ccrs[ccr] = setter, left - 1
        self._prefix = []

    def _take(self, mnemonic: str, release: bool = True) -> Step:
        if mnemonic not in self._queued:
            demand(False, f"a {mnemonic} was issued for it")
        return self._queued.pop(mnemonic) if release else self._queued[mnemonic]

    def _drain(self, compute: Step) -> None:
        act0 = self._take("act0_compute")
        self._run(act0, compute, self._take("dm_load_act0"))
        if not act0.accesses:  # its result does not stay in PSUM
            self._run(self._take("dm_store_of"), act0)

    def _run(self, step: Step, *feeders: Step) -> None:
        for feeder in feeders:
            step.before = _join(step.before, feeder.after or _NOTHING)
        after = list(_join(step.before, self._ended[step.engine]))
        after[step.engine] = step.number
        self._started[step.engine] = step.before
        step.after = self._ended[step.engine] = tuple(after)
        if step.accesses:
            self.steps.append(step)
