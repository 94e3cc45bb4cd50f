"""KPU code for language models.

Other models become straight-line code, which would take hundreds of megabytes here. A decoder repeats one block, and
spends its time waiting for weights, so it gets code of its own: loops that stream the weights through two buffers,
with everything else done in float16 meanwhile. In the order in which they build on each other:

    loops       machine code with loops, and addresses that depend on their counters
    code        a function under construction: its buffers, and who waits for whom
    vectors     the element-wise unit, reductions and transposes
    curves      tables of 16 segments
    functions   norms, softmax and activations, made of those
    products    matrix products, and the streaming of weights
    constants   the weights and scales as they lie in the file
    attention, network   the decoder itself
    entry       the CPU code around the launch
    stages      all of it, checked and timed
"""

from compiler.targets.k230.llm.stages import build

__all__ = ["build"]
