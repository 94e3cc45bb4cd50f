"""The report: its schema, and how it is gathered from what the stages found."""

from compiler.report.schema import Report

__all__ = ["Report"]
