"""The KPU's sizes, and the timing model's rates.

Sizes are the largest that the vendor's compiler is seen to use: the simulator accepts more than silicon may.
The cost of a launch is fitted to published board times. The other rates are from the SDK, or guesses.
"""

LINE_BYTES = 32
GLB_BYTES = 131_021 * LINE_BYTES
ARGUMENT_TABLE_BYTES = 512
MAX_ARGUMENTS = ARGUMENT_TABLE_BYTES // 4 - 2
"""Inputs and outputs of one function. The table also points at .rdata, and has one spare entry."""
SEGMENT_SHIFT = 28
MAX_DIM = 0xFFFF

PU_INPUTS, PU_OUTPUTS = 24, 32
L1_BYTES = 1024
"""For each input channel."""
PSUM_PIXELS = 1024
PSUM_HALF_PIXELS, PSUM_HALF_BYTES = 512, 2048
MAX_KERNEL_ROWS, MAX_KERNEL_COLUMNS, MAX_STRIDE = 31, 4, 31
MAX_WEIGHT_LOAD = 23_808
"""Elements in one l2_load_w."""
HINGE_BYTES, TABLE_SEGMENTS = 14, 16
PDP0_KERNEL = 3
PDP1_ROWS, PDP1_TAPS = 16, 256
AI2D_PLANES, AI2D_WINDOW_PIXELS, AI2D_MAX_SIDE = 4, 65_536, 4096
CCRS, CCR_MAX_COUNT = 32, 15
FP16_MAX = 65504.0

CLOCK_HZ = 800e6
DDR_BYTES_PER_CYCLE = 4
DDR_LATENCY_CYCLES = 100
STEP_CYCLES = 8
"""Added to every step."""
MFU_ELEMENTS_PER_CYCLE = 16
PDP0_TAPS_PER_CYCLE = 3
LAUNCH_SECONDS = 65e-6
"""One call of a KPU function: its output buffers, cache upkeep, start and interrupt."""


def pdp1_takes(rows: int, columns: int) -> bool:
    """Whether one PDP1 window can have this size, on 8-bit and 16-bit data alike."""
    return rows <= PDP1_ROWS and columns <= (16 if rows > 8 else 32 if rows > 4 else 64) and rows * columns <= PDP1_TAPS
