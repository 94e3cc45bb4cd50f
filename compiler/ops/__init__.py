"""The op set. Each op is declared once, with its type rule beside its NumPy meaning."""

from compiler.ops import convolution, elementwise, indexing, layout, leaves, recurrent, reduction, resize  # noqa: F401
from compiler.ops.build import const, dims, make, rebuild, symbolic_value
from compiler.ops.evaluator import evaluate, run
from compiler.ops.registry import OPS, InvalidNode, Op

__all__ = ["OPS", "InvalidNode", "Op", "const", "dims", "evaluate", "make", "rebuild", "run", "symbolic_value"]
