"""The timing model: every rate of the KPU, and every formula for its time, once.

Nothing here was measured on a board; `docs/performance.md` says what each rate rests on. The rest of the back end asks
at three grains, and each is a sum of the one below it:

- A step, which is one instruction of one unit: `transfer`, `pu_pass`, `mfu_step` and their like. Each task carries
  its step's cycles, and the scheduler adds them up along its queues. That total is the report's estimate.
- A layer whose formats are known: `Layer.cycles` counts its steps without making them.
- A node, before anything is quantised: `KpuOp.cycles` counts them from its shapes alone.

All results are cycles of the KPU's clock. `compiler/timing_profile.py` may replace a rate, so read each at its use.
"""

from __future__ import annotations

import numpy as np

from compiler.targets.k230 import hardware as hw

CLOCK_HZ = 800e6
"""As in the SDK's examples."""
DDR_BYTES_PER_CYCLE = 4
"""A setting of the firmware. Loads, stores and instructions share it."""
DDR_LATENCY_CYCLES = 100
"""A guess, like the rates of the units below."""
STEP_CYCLES = 8
"""To start any step."""
MFU_ELEMENTS_PER_CYCLE = 16
PDP0_TAPS_PER_CYCLE = 3
AI2D_PIXELS_PER_CYCLE = 1
LAUNCH_SECONDS = 65e-6
"""One call of a KPU function: its output buffers, cache upkeep, start and interrupt."""
LAUNCH_CYCLES = LAUNCH_SECONDS * CLOCK_HZ
PASS_CODE_BYTES, TASK_CODE_BYTES = 24, 60
"""About what the instructions take of a pass that only adds to PSUM, and of any other task. They come from DDR."""
EXPOSED = 0.3
"""Where computing and transferring alternate band by band, the longer fails to hide this share of the shorter."""
PREFETCH_BYTES = 2500 << 10
"""About as much of the GLB as is free for weights that load ahead of their layer."""


def seconds(cycles: float) -> float:
    return cycles / CLOCK_HZ


def milliseconds(cycles: float) -> float:
    return 1e3 * cycles / CLOCK_HZ


def beats(runs: int, run_bytes: int) -> int:
    """Memory moves one line in a beat, and each contiguous run starts a new line. The GLB gives a beat a cycle."""
    return runs * -(-run_bytes // hw.LINE_BYTES)


def on_bus(nbytes: float) -> float:
    """How long these bytes keep DDR busy."""
    return nbytes / DDR_BYTES_PER_CYCLE


def transfer(ddr_beats: int, *glb_beats: int) -> int:
    """A load or a store."""
    return max((DDR_LATENCY_CYCLES + int(on_bus(ddr_beats * hw.LINE_BYTES)), *glb_beats))


def l1_load(glb_beats: int) -> int:
    """From the GLB into the PU's input buffer. It overlaps the pass before."""
    return glb_beats + STEP_CYCLES


def pu_pass(pixels: int, outputs: int, taps: int) -> int:
    """One pixel and tap a cycle, however few channels there are. Each tap's weights take a cycle for each output."""
    return max(pixels, outputs) * taps + STEP_CYCLES


def store_stall(pixels: int, glb_beats: int) -> int:
    """ACT0 hands over a pixel a cycle. If storing a tile takes longer, the unit before it waits."""
    return max(glb_beats - pixels, 0)


def pdp0_step(results: int, taps: int, source_pixels: int) -> int:
    """For up to 32 channels at once."""
    return max(results * -(-taps // PDP0_TAPS_PER_CYCLE), source_pixels) + STEP_CYCLES


def mfu_work(elements: int) -> int:
    """For ACT1, the elements that it makes; for a pool, those that its windows read."""
    return int(elements // MFU_ELEMENTS_PER_CYCLE)


def mfu_step(work: int, *glb_beats: int) -> int:
    return max((work, *glb_beats)) + STEP_CYCLES


def ai2d_step(pixels: int) -> int:
    """For up to four planes at once."""
    return int(pixels / AI2D_PIXELS_PER_CYCLE) + STEP_CYCLES


def with_weights(computing: float, weight_bytes: float) -> float:
    """A layer alone, which can go no faster than its weights arrive."""
    return max(computing, on_bus(weight_bytes))


def in_bands(computing: float, ddr_bytes: float) -> float:
    shorter, longer = sorted((computing, on_bus(ddr_bytes)))
    return longer + EXPOSED * shorter


def in_sequence(work: np.ndarray, loaded_bytes: np.ndarray) -> float:
    """Layers one after another. Each waits for its loads, which can run only so far ahead of it."""
    done, loading = np.cumsum(work), np.cumsum(loaded_bytes) * on_bus(1)
    starved = loading + done[-1] - done + work
    blocked = done + np.maximum(loading[-1] - loading - on_bus(PREFETCH_BYTES), 0)
    return float(max(starved.max(), blocked.max()))


def bound(multiply_adds: int, ddr_bytes: int) -> float:
    """The least for any code: one launch, with every multiplier or the whole bus busy."""
    return LAUNCH_CYCLES + with_weights(multiply_adds / hw.MULTIPLIERS, ddr_bytes)
