"""Equality saturation: congruence, matching, rewriting and extraction. It knows no op."""

from compiler.egraph.dot import to_dot
from compiler.egraph.exact import extract_exact
from compiler.egraph.extract import Cost, Extraction, extract
from compiler.egraph.graph import Analysis, EGraph, ENode
from compiler.egraph.pattern import Bindings, Each, Either, Op, Pattern, Some, Var
from compiler.egraph.saturate import Limits, Rewrite, Run, saturate

__all__ = [
    "Analysis",
    "Bindings",
    "Cost",
    "EGraph",
    "ENode",
    "Each",
    "Either",
    "Extraction",
    "Limits",
    "Op",
    "Pattern",
    "Rewrite",
    "Run",
    "Some",
    "Var",
    "extract",
    "extract_exact",
    "saturate",
    "to_dot",
]
