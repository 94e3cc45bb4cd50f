"""The numbers of the CPU's timing model, in seconds. docs/performance.md says how far each can be trusted."""

CLOCK_HZ = 1.6e9
CPU_INSTRUCTION = 1 / CLOCK_HZ
"""At best: waiting for memory comes on top."""

BYTECODE_INSTRUCTION = 0.05e-6
KERNEL_CALL = 8e-6
COPY_BYTE = 1.5e-9
"""Fitted to published board times together with the cost of a launch, so it includes cache upkeep."""
COPY_RUN = 60e-9
"""For each contiguous run of a copy."""
MATMUL_MAC = 5e-9
CONV_MAC = 20e-9

# For each element, guessed from the kind of loop in the kernel's source.
VECTOR = 8e-9
VECTOR_MATH = 24e-9
SCALAR = 24e-9
SCALAR_MATH = 60e-9
GENERIC = 110e-9
"""The reference kernels, which work out each element's address from its index."""

# For each element of the slow paths, from the instructions that the board's kernels execute under an emulator.
GATHER_LAST_AXIS = 57 * CPU_INSTRUCTION
ERF = 200 * CPU_INSTRUCTION
POWER = 425 * CPU_INSTRUCTION
GENERIC_BINARY = 440 * CPU_INSTRUCTION
COMPARE = 480 * CPU_INSTRUCTION
GENERIC_REDUCE = 515 * CPU_INSTRUCTION
"""The middle of the counts, which run from 460 to 570."""
ARG_REDUCE = 600 * CPU_INSTRUCTION
