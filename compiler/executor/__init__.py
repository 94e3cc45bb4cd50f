"""Runs a kmodel's bytes in NumPy, with the results that the vendor's simulator gives."""

from compiler.executor.errors import ExecutionError, NotExecutable
from compiler.executor.executor import Executor

__all__ = ["ExecutionError", "Executor", "NotExecutable"]
