"""Puts rates that were measured on a board in the place of the timing model's own, for the length of a compile.

The back ends read their rates from two modules of constants, so one profile is in force in a process at a time.
Threads that want the same profile run side by side, and one that wants another waits for them.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from compiler.errors import CompileError, quoted
from compiler.targets.cpu import timing as cpu
from compiler.targets.k230 import timing as kpu

_KPU = (
    "CLOCK_HZ LAUNCH_SECONDS DDR_BYTES_PER_CYCLE DDR_LATENCY_CYCLES STEP_CYCLES MFU_ELEMENTS_PER_CYCLE "
    "PDP0_TAPS_PER_CYCLE AI2D_PIXELS_PER_CYCLE"
)
_CPU = (
    "KERNEL_CALL BYTECODE_INSTRUCTION COPY_BYTE COPY_RUN MATMUL_MAC CONV_MAC VECTOR VECTOR_MATH SCALAR SCALAR_MATH "
    "GENERIC GATHER_LAST_AXIS ERF POWER GENERIC_BINARY COMPARE GENERIC_REDUCE ARG_REDUCE"
)
_HOMES = {
    **{f"kpu_{name.lower()}": (kpu, name) for name in _KPU.split()},
    **{f"cpu_{name.lower()}": (cpu, name) for name in _CPU.split()},
}
ASSUMED: Mapping[str, float] = {rate: getattr(*home) for rate, home in _HOMES.items()}
"""Each rate that a profile may set, with the model's own value."""
WHOLE = ("kpu_ddr_latency_cycles", "kpu_step_cycles", "kpu_pdp0_taps_per_cycle")
MOST_FACTOR = 100
"""A rate further than this from the model's own is taken for a slip of units."""

_turn = threading.Condition()
_in_force, _users = dict(ASSUMED), 0


@contextmanager
def assuming(profile: Mapping[str, float]) -> Iterator[None]:
    """Raises CompileError. It cannot be entered again, with another profile, from inside."""
    global _users
    rates = {**ASSUMED, **_checked(profile)}
    with _turn:
        _turn.wait_for(lambda: not _users or rates == _in_force)
        _users += 1
        _set(rates)
    try:
        yield
    finally:
        with _turn:
            _users -= 1
            if not _users:
                _set(ASSUMED)
                _turn.notify_all()


def _checked(profile: Mapping[str, float]) -> dict[str, float]:
    if unknown := [rate for rate in profile if rate not in ASSUMED]:
        raise CompileError(f"The timing profile has {quoted(unknown)}, but the rates are: {', '.join(ASSUMED)}.")
    for rate, value in profile.items():
        if not ASSUMED[rate] / MOST_FACTOR <= value <= ASSUMED[rate] * MOST_FACTOR:
            raise CompileError(
                f'The timing profile gives "{rate}" as {value:g}, over {MOST_FACTOR} times off the usual '
                f"{ASSUMED[rate]:g}. Check its unit."
            )
    return {rate: math.ceil(value) if rate in WHOLE else value for rate, value in profile.items()}


def _set(rates: Mapping[str, float]) -> None:
    if rates == _in_force:
        return
    from compiler.targets.k230.units.tiling import best_tiling  # a compile for the CPU need not load the back end

    for rate, value in rates.items():
        setattr(*_HOMES[rate], value)
    kpu.LAUNCH_CYCLES = kpu.LAUNCH_SECONDS * kpu.CLOCK_HZ
    best_tiling.cache_clear()
    _in_force.update(rates)
