"""A neural-network compiler for the Kendryte K230, and a client for its server."""

from typing import TYPE_CHECKING

from kpuforge._imports import load

if TYPE_CHECKING:
    from compiler import CompileError, CompileOptions, CompileResult, compile_model
    from service.client import (
        Client,
        ClientError,
        JobCancelled,
        JobFailed,
        NotAuthorised,
        NotFound,
        Refused,
        ServerFault,
        Unreachable,
    )
else:  # hidden from type checkers, so that they still catch a misspelt name

    def __getattr__(name: str) -> object:
        # On demand, so that a script that only talks to a server loads neither NumPy nor onnx.
        if name not in __all__:
            raise AttributeError(f"module 'kpuforge' has no attribute {name!r}")
        return getattr(load("compiler" if name.lower().startswith("compile") else "service.client"), name)


__all__ = [
    "Client",
    "ClientError",
    "CompileError",
    "CompileOptions",
    "CompileResult",
    "JobCancelled",
    "JobFailed",
    "NotAuthorised",
    "NotFound",
    "Refused",
    "ServerFault",
    "Unreachable",
    "compile_model",
]


def __dir__() -> list[str]:
    return __all__
