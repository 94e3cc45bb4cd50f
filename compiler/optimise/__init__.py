"""Rewrites by family, as data, and the two stages that run on the e-graph: `optimise` and `placement.place`."""

from compiler.optimise.optimiser import RULES, Optimised, optimise

__all__ = ["RULES", "Optimised", "optimise"]
