"""From the times that a board measured to the rates of the timing model.

Each probe's time depends mostly on one rate, and a little on the others. So the probes take turns: each moves its own
rate by one step of Newton's method, until none moves (the Gauss-Seidel method). A KPU probe's time by the model comes
from replaying its machine code, so it is right for whatever code the back end made of the probe.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from compiler.kit.probes import OVERHEAD, Probe
from compiler.targets.k230.online_cost.estimate import function_cycles
from compiler.timing_profile import ASSUMED, MOST_FACTOR, WHOLE, assuming

ROUNDS, SETTLED = 30, 0.002
MOST_MISS = 0.1
"""A probe that the fitted model misses by more than this share has not told its rate."""
_STAGED = "kpu_pdp0_taps_per_cycle", (3, 2, 5, 1, 9)
"""A kernel of 9 taps takes a whole number of cycles, so only these values can be told apart."""
_NOT_IN_CYCLES = ("kpu_clock_hz", "kpu_launch_seconds")


@dataclass(frozen=True)
class Fit:
    profile: dict[str, float]
    unexplained: list[str]
    """Rates that are left out, because no value gives their probe's time."""


class Timed:
    """A probe's time by the model."""

    def __init__(self, probe: Probe) -> None:
        self._code, self._repeats = probe.kpu_code(), probe.repeats
        self._cpu_work, self._cycles = probe.cpu_work, dict[tuple[float, ...], int]()

    def seconds(self, changed: Mapping[str, float]) -> float:
        rates = {OVERHEAD: 0, **ASSUMED, **changed}
        in_cycles = {rate: rates[rate] for rate in ASSUMED if rate.startswith("kpu_") and rate not in _NOT_IN_CYCLES}
        if self._code and (key := tuple(in_cycles.values())) not in self._cycles:
            with assuming(in_cycles):
                self._cycles[key] = self._repeats * sum(map(function_cycles, self._code))
        on_kpu = self._cycles[key] / rates["kpu_clock_hz"] if self._code else 0
        on_cpu = sum(amount * rates[rate] for rate, amount in self._cpu_work.items())
        return rates[OVERHEAD] + len(self._code) * rates["kpu_launch_seconds"] + on_kpu + on_cpu


def fit(probes: Sequence[Probe], seconds: Mapping[str, float]) -> Fit:
    """`seconds` is by probe. The profile also has the overhead of a run, and lacks the rates that were not timed."""
    timed = {p.name: Timed(p) for p in probes if p.name in seconds and p.name in (OVERHEAD, *ASSUMED)}
    rates: dict[str, float] = {name: ASSUMED.get(name, 0) for name in timed}
    for _ in range(ROUNDS):
        before = dict(rates)
        for name, probe in timed.items():
            rates[name] = _moved(name, probe, rates, seconds[name])
        if all(abs(rates[name] - value) <= SETTLED * value for name, value in before.items()):
            break
    missed = [name for name, probe in timed.items() if abs(probe.seconds(rates) / seconds[name] - 1) > MOST_MISS]
    missed += [name for name in timed if name not in (OVERHEAD, *missed) and rates[name] in _limits(name)]
    return Fit({name: float(f"{value:.4g}") for name, value in rates.items() if name not in missed}, missed)


def _moved(name: str, probe: Timed, rates: Mapping[str, float], measured: float) -> float:
    def at(value: float) -> float:
        return probe.seconds({**rates, name: value})

    value = rates[name]
    if name == OVERHEAD:
        return max(value + measured - at(value), 0)
    if name == _STAGED[0]:
        return min(_STAGED[1], key=lambda taps: abs(at(taps) - measured))
    # Time grows in line with a cost, and with the inverse of a speed.
    power, (low, high) = -1 if name.endswith(("_per_cycle", "_hz")) else 1, _limits(name)
    other = value * 2**power if low <= value * 2**power <= high else value / 2**power
    if (slope := (at(other) - at(value)) / (other**power - value**power)) <= 0:
        return high if power < 0 else low  # so fast that something else sets the time
    cost = max(value**power + (measured - at(value)) / slope, value**power / 4)
    return min(max(round(cost**power) if name in WHOLE else cost**power, low), high)


def _limits(name: str) -> tuple[float, float]:
    least = ASSUMED[name] / MOST_FACTOR
    return max(least, 1) if name in WHOLE and name != _STAGED[0] else least, ASSUMED[name] * MOST_FACTOR
