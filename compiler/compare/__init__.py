"""The one measure of how close two models' outputs are. The verdict and the search for 16-bit layers both use it."""

from compiler.compare.agreement import INFINITE, Agreement
from compiler.compare.yardstick import Arrays, OutputScore, Yardstick

__all__ = ["INFINITE", "Agreement", "Arrays", "OutputScore", "Yardstick"]
