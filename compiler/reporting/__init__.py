"""Gathers what the stages found into the report."""

from compiler.reporting.outcome import Outcome, make_report

__all__ = ["Outcome", "make_report"]
