"""Which broadcasts the board's `binary` kernel does with vector instructions, and how to turn the others into those.

One operand must have the result's shape. The other must match it on one unbroken run of axes, and have length 1 on
the rest: beside [2,8,5,40], the shapes [8,1,1] and [5,40] do, but [2,1,5,1] does not. Anything else goes to a loop that
is a hundred times slower, and if the last axis has length 1, the runtime first prints an error line.
"""

from __future__ import annotations

from compiler.ir.graph import Node
from compiler.ir.ops.layout import Shape
from compiler.ir.types import F32, I32, I64
from compiler.targets.cpu.kernels.layout import expanded

VECTOR_TYPES = (F32, I32, I64)
VECTOR_OPS = ("add", "sub", "mul", "div", "mod", "min", "max")


def is_vector_broadcast(a: Shape, b: Shape, result: Shape) -> bool:
    a, b = _aligned(a, result), _aligned(b, result)
    return result in (a, b) and all(_unbroken(shape, result) == shape for shape in (a, b))


def vector_operands(a: Node, b: Node, result: Shape) -> tuple[Node, Node]:
    """The operands, each repeated no further than the vector code needs."""
    shapes = [_aligned(x.shape, result) for x in (a, b)]
    wanted = [_unbroken(shape, result) for shape in shapes]
    if result not in wanted:
        wanted[shapes[0][-1] == 1] = result  # repeating whole rows is faster than repeating single elements
    a, b = (x if old == new else expanded(x, new) for x, old, new in zip((a, b), shapes, wanted, strict=True))
    return a, b


def _aligned(shape: Shape, result: Shape) -> Shape:
    return (1,) * (len(result) - len(shape)) + shape


def _unbroken(shape: Shape, result: Shape) -> Shape:
    """`shape` with the result's lengths on all axes between its first and last that are not 1."""
    long = [axis for axis, length in enumerate(shape) if length != 1]
    return (*shape[: long[0]], *result[long[0] : long[-1]], *shape[long[-1] :]) if long else shape
