"""Runs the KPU's machine code in NumPy, with the bits that the vendor's simulator gives.

    DDR <--transfers--> GLB --> L1 --> PU <--> PSUM --> ACT0 --> GLB, or PSUM again for PDP0 or ACT1
                        GLB --> ACT1, PDP1, AI2D, transpose --> GLB

DDR is main memory, and GLB the chip's own 4 MiB. The PU multiplies a tile of its input buffer, L1, by 8-bit weights and
adds up in PSUM. ACT0 rescales those sums, and PDP0 slides a small window over the result. ACT1 is the element-wise
unit, PDP1 pools, and AI2D resizes.
"""

from compiler.executor.kpu.module import KpuModule

__all__ = ["KpuModule"]
