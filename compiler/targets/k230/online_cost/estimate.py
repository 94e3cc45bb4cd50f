"""A finished kmodel's time by the timing model, worked out from its machine code alone."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from compiler.errors import CompileError
from compiler.kmodel import read_kmodel
from compiler.targets.cpu import isa as stackvm_isa
from compiler.targets.cpu import timing as cpu_timing
from compiler.targets.k230 import timing
from compiler.targets.k230.checker.accesses import Settings
from compiler.targets.k230.checker.limits import WIDTHS, weight_bytes
from compiler.targets.k230.emit.program import ENGINES
from compiler.targets.k230.emit.views import Buffer, Shape, View
from compiler.targets.k230.online_cost.replay import replay

MAX_CODE_BYTES = 8 << 20
_ENGINES = ENGINES | {"mfu_memcpy": "mfu", "mfu_memset": "mfu"}


def milliseconds(data: bytes) -> float:
    """Each KPU function counts once. Each CPU kernel counts as a pass over the largest port. Raises CompileError."""
    model = read_kmodel(data)
    functions = [(module.kind, function.text) for module in model.modules for function in module.functions]
    if sum(len(text) for _, text in functions) > MAX_CODE_BYTES:
        raise CompileError(f"The kmodel has more than the {MAX_CODE_BYTES >> 20} MB of code that can be estimated.")
    elements = max((math.prod(d or 1 for d in port.shape) for port in model.inputs + model.outputs), default=0)
    seconds = 0.0
    for kind, text in functions:
        if kind == "k230":
            seconds += timing.seconds(timing.LAUNCH_CYCLES + function_cycles(text))
        else:
            kernels = sum(name == "tensor" for _, name, _ in stackvm_isa.decode(text))
            seconds += kernels * (cpu_timing.KERNEL_CALL + cpu_timing.SCALAR * min(elements, 1 << 40))
    return 1000 * seconds


def function_cycles(text: bytes) -> int:
    timeline = Timeline()
    for at, (mnemonic, *values) in replay(text):
        try:
            timeline.issue(at, mnemonic, values)
        except (LookupError, ValueError):
            raise CompileError(f"The {mnemonic} at {at:#x} of the KPU code lacks what must come before it.") from None
    return timeline.last_end


def _beats(shape: Shape, layout: Shape, datatype: str) -> int:
    channels, rows, pitch = layout[-3:]
    dtype, strides = np.dtype(f"u{WIDTHS[datatype]}"), (channels * rows * pitch, rows * pitch, pitch, 1)
    return View(Buffer("argument", 0, 1), dtype, 0, shape, strides).beats()


def _transfer(shape: Shape, far: Shape, datatype: str) -> int:
    return timing.transfer(_beats(shape, far, datatype))


def _pass(s: Settings, *_: Any) -> int:
    _, outputs, rows, columns = s["pu_of_conf2"][1]
    return timing.pu_pass(rows * columns, outputs, math.prod(s["pu_w_conf"]))


def _pdp0(s: Settings, *_: Any) -> int:
    pixels, source = math.prod(s["pu_pdp0_of_conf"][1][2:]), math.prod(s["pu_pdp0_fetchif_conf3"][0][2:])
    return timing.pdp0_step(pixels, math.prod(s["pu_pdp0_w_conf"]), source)


def _pdp1(s: Settings, target: int, source: int, shape: Shape) -> int:
    taps = math.prod((*shape[:2], *s["mfu_pdp1_conf2"][:2], *s["mfu_pdp1_conf4"][:2]))
    beats = _beats(shape, s["mfu_pdp1_conf1"][2], s["mfu_pdp1_conf_deq"][2])
    return timing.mfu_step(timing.mfu_work(taps), beats)


def _transpose(s: Settings, target: int, source: int, shape: Shape) -> int:
    near, far, datatype, order = s["mfu_transpose_conf"]
    result = tuple(shape["NCHW".index(axis)] for axis in order)
    moved = timing.mfu_work(math.prod(shape)) * (order[3] != "W")
    return timing.mfu_step(moved, _beats(shape, far, datatype), _beats(result, near, datatype))


def _act1(s: Settings, *_: Any) -> int:
    length, shape = s["mfu_act1_conf_dest"]
    beats = _beats(shape, s["mfu_act1_conf_stride"][2], s["mfu_act1_conf_quant"][0])
    return timing.mfu_step(timing.mfu_work(length), beats)


_CYCLES: dict[str, Any] = {
    "l2_load": lambda s, _, __, shape: _transfer(shape, s["l2_load_conf"][1], s["l2_load_conf"][3]),
    "l2_store": lambda s, _, __, shape: _transfer(shape, s["l2_store_conf"][0], s["l2_store_conf"][3]),
    "l2_load_w": lambda s, *_: timing.transfer(
        timing.beats(1, weight_bytes(s["l2_load_w_conf"][1], s["l2_load_w_conf"][3]))
    ),
    "dm_load_l1": lambda s, _, spread, shape, __: timing.l1_load(
        _beats(shape, *s["dm_load_l1_conf"][:2]) * (spread & 0xFFFF or 1)
    ),
    "dm_store_of": lambda s, _, shape, __: _beats(shape, *s["dm_store_of_conf"]),
    "act0_compute": lambda s, *_: math.prod(s["act0_src1_conf"][1][2:]),
    "pu_compute": _pass,
    "pu_forward_psum": lambda s, _, pixels: pixels,
    "pu_pdp0_compute": _pdp0,
    "mfu_act1_compute": _act1,
    "mfu_pdp1_compute": _pdp1,
    "mfu_transpose": _transpose,
    "mfu_memcpy": lambda s, _, __, layout, ___, shape: timing.mfu_step(0, _beats(shape, layout, "i8")),
    "mfu_memset": lambda s, _, __, layout, shape, datatype: timing.mfu_step(0, _beats(shape, layout, datatype)),
    "ai2d_compute": lambda s: timing.ai2d_step((s["ai2d", 31][0] >> 16 & 0x3FFF) * (s["ai2d", 31][0] & 0xFFFF)),
}
"""Of each step alone. The loads of weights and tables into the PU hide behind its passes."""


@dataclass(slots=True)
class _Step:
    engine: str
    ready: int
    cycles: int
    sets: list[int]


class Timeline:
    """Each engine runs its steps in order; a step starts when its CCRs, and the steps that feed it, allow."""

    def __init__(self) -> None:
        self.last_end = 0
        self._settings: Settings = {}
        self._free: dict[str, int] = defaultdict(int)
        self._ccrs: dict[int, int] = {}
        self._fence = self._awaited = self._fed = self._fetched = self._l1_free = 0
        self._sets: list[int] = []
        self._drains: list[_Step] = []  # ACT0 and its store are issued before the compute that feeds them

    def issue(self, at: int, mnemonic: str, values: list[Any]) -> None:
        if mnemonic in _ENGINES:
            cycles = _CYCLES[mnemonic](self._settings, *values) if mnemonic in _CYCLES else 0
            step = _Step(_ENGINES[mnemonic], max(self._fence, self._awaited), cycles, self._sets)
            self._awaited, self._sets = 0, []
            self._start(at, mnemonic, step)
        elif mnemonic == "ccr_clr":
            self._awaited = max(self._awaited, self._ccrs[values[0]])
        elif mnemonic == "ccr_set":
            self._sets.append(values[0])
        elif mnemonic == "fence":
            self._fence = self.last_end
        elif mnemonic in ("extrw", "extraw"):
            self._settings["ai2d", values[0] // 4] = tuple(values[1:])
        else:
            self._settings[mnemonic] = tuple(values)

    def _start(self, at: int, mnemonic: str, step: _Step) -> None:
        if step.engine in ("load", "store"):
            code, self._fetched = int(timing.on_bus(at - self._fetched)), at
            on_bus = self._free["bus"] + code + step.cycles - timing.DDR_LATENCY_CYCLES
            self._free["bus"] = self._run(step, earliest_end=on_bus)
        elif step.engine in ("act0", "dm_output"):
            self._drains.append(step)
        elif step.engine.startswith("dm_"):
            self._fed = max(self._fed, self._run(step, self._l1_free if step.engine == "dm_input" else 0))
        elif step.engine in ("pu", "pdp0"):
            end, self._fed = self._run(step, self._fed), 0
            if step.engine == "pu":
                self._l1_free = end - step.cycles  # L1 holds the next tile beside the one in use
            if mnemonic != "pu_compute" or self._settings["pu_compute_conf"][2] == "act0":
                while self._drains:
                    self._run(self._drains.pop(), end - step.cycles, end)
        else:
            self._run(step)

    def _run(self, step: _Step, earliest_start: int = 0, earliest_end: int = 0) -> int:
        start = max(step.ready, earliest_start, self._free[step.engine])
        self._free[step.engine] = end = max(start + step.cycles, earliest_end)
        self._ccrs.update(dict.fromkeys(step.sets, end))
        self.last_end = max(self.last_end, end)
        return end
