"""The op set. Each op is declared once, with its type rule beside its NumPy meaning."""

from compiler.ir.ops import convolution, elementwise, indexing, layout, leaves, recurrent, reduction, resize  # noqa: F401
from compiler.ir.ops.build import const, dims, make, rebuild, symbolic_value
from compiler.ir.ops.evaluator import evaluate, run
from compiler.ir.ops.registry import OPS, InvalidNode, Op

__all__ = ["OPS", "InvalidNode", "Op", "const", "dims", "evaluate", "make", "rebuild", "run", "symbolic_value"]
