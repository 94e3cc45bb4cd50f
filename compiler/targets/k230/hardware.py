"""The KPU's sizes. `docs/kpu.md` has a drawing of the units that these name, and `timing.py` their speed.

Each is the largest that the vendor's compiler is seen to use: the simulator accepts more than silicon may.
"""

from __future__ import annotations

# The GLB, which is the on-chip memory that every unit reads and writes.
LINE_BYTES = 32
GLB_BYTES = 131_021 * LINE_BYTES
"""The chip has 131,072 lines, but the vendor's code is never seen to use the last few."""
ARGUMENT_TABLE_BYTES = 512
"""At its start, the runtime writes the DDR address of each argument."""
MAX_ARGUMENTS = ARGUMENT_TABLE_BYTES // 4 - 2
"""Inputs and outputs of one function. The table also points at .rdata, and has one spare entry."""
SEGMENT_SHIFT = 28
"""The bits of a GLB address above this many choose a segment, which is a window on the GLB that the code sets up."""
MAX_DIM = 0xFFFF
"""Of any side in a shape or stride register."""

# The PU, which is the array of multipliers; L1, which feeds it; and PSUM, which holds its sums.
PU_INPUTS, PU_OUTPUTS = 24, 32
MULTIPLIERS = PU_INPUTS * PU_OUTPUTS
L1_BYTES = 1024
"""For each input channel."""
PSUM_PIXELS = 1024
PSUM_HALF_PIXELS, PSUM_HALF_BYTES = 512, 2048
"""A second unit can read one half while the PU fills the other."""
MAX_KERNEL_ROWS, MAX_KERNEL_COLUMNS, MAX_STRIDE = 31, 4, 31
"""Of one pass. A larger kernel takes several."""
MAX_WEIGHT_LOAD = 23_808
"""Elements in one l2_load_w: the most seen, not a known limit."""

HINGE_BYTES = 14
"""One channel's row in a table of ACT0 or ACT1: a knee, two slopes, two biases and two bounds, in float16."""
TABLE_SEGMENTS = 16
"""Of the other kind of table on ACT1, which all channels share."""
PDP0_KERNEL = 3
"""The longest side of a kernel on the depthwise unit."""
PDP1_ROWS, PDP1_TAPS = 16, 256
"""Of a window on the pooling unit."""
AI2D_PLANES, AI2D_WINDOW_PIXELS, AI2D_MAX_SIDE = 4, 65_536, 4096
"""Of one job on the resizing unit."""
CCRS, CCR_MAX_COUNT = 32, 15
"""The counters by which one unit waits for another."""
FP16_MAX = 65504.0


def pdp1_takes(rows: int, columns: int) -> bool:
    """Whether one PDP1 window can have this size, on 8-bit and 16-bit data alike."""
    return rows <= PDP1_ROWS and columns <= (16 if rows > 8 else 32 if rows > 4 else 64) and rows * columns <= PDP1_TAPS
