"""Division by a norm or a deviation, as in L2 normalisation and in the norms that exporters spell out.

The KPU divides by a table, which holds only for the sizes that calibration saw and some way beyond. That rules out a
divisor that may be near 0 at any element. A root of a sum of squares varies far less, and where it is 0, so is the
tensor that it divides.
"""

from __future__ import annotations

from compiler.ir.graph import Node
from compiler.ir.ops import OPS, make

MAX_STEPS = 12
"""From a divisor back to its squares."""


def is_statistic(x: Node) -> bool:
    """Whether it is a sum of squares, or a root, mean or guarded form of one."""
    is_summed = False
    for _ in range(MAX_STEPS):
        if x.op == "mul" and x.inputs[0] is x.inputs[1]:
            return is_summed
        if x.op in ("reduce", "pool") and x["kind"] in ("sum", "mean"):
            is_summed = True
        elif x.op in ("add", "mul", "max"):
            if not (x.inputs[1].is_const and (x.inputs[1].array >= 0).all()):
                return False
        elif x.op == "sub":  # a variance, as the mean square less the squared mean
            if not (x.inputs[1].op == "mul" and len(set(x.inputs[1].inputs)) == 1):
                return False
        elif not (x.op in ("sqrt", "clamp") or (OPS[x.op].selects and len(x.inputs) == 1)):
            return False
        x = x.inputs[0]
    return False


def refined_rsqrt(x: Node) -> Node:
    """A table, and a step of Newton's method."""
    root = make("rsqrt", x)
    correction = make("add", make("mul", make("mul", make("mul", x, root), root), -0.5), 1.5)
    return _corrected(root, correction)


def refined_reciprocal(x: Node) -> Node:
    share = make("div", 1, x)
    return _corrected(share, make("add", make("mul", make("mul", share, x), -1), 2))


def _corrected(guess: Node, correction: Node) -> Node:
    """The clamp keeps the step from diverging on an input far outside the table."""
    return make("mul", guess, make("clamp", correction, low=0.5, high=1.5))
