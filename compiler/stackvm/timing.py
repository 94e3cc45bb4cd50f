"""The numbers of the CPU's timing model, in seconds. They are guesses from the kernels' source."""

KERNEL_CALL = 8e-6
COPY_BYTE = 2e-9
COPY_RUN = 60e-9
MATMUL_MAC = 5e-9
CONV_MAC = 20e-9

# For each element, by the kind of loop.
VECTOR = 8e-9
VECTOR_MATH = 24e-9
SCALAR = 24e-9
SCALAR_MATH = 60e-9
GENERIC = 110e-9
"""The reference kernels, which work out each element's address from its index."""
