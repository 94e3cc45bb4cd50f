"""The two ways in which running a kmodel fails."""

from compiler.errors import CompileError


class ExecutionError(CompileError):
    """The kmodel is faulty, or it refuses an input."""


class NotExecutable(ExecutionError):
    """The kmodel is valid, but uses something that only the vendor's runtime implements."""
