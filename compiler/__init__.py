"""The kpuforge compiler: an ONNX or TFLite model in, a K230 kmodel out."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from compiler.errors import CompileError
    from compiler.options import CompileOptions
    from compiler.pipeline import compile_model
    from compiler.result import CompileResult

__all__ = ["CompileError", "CompileOptions", "CompileResult", "compile_model"]

_HOMES = {"CompileError": "errors", "CompileOptions": "options", "CompileResult": "result", "compile_model": "pipeline"}


def __getattr__(name: str) -> Any:
    # On demand, so that the API process and `--help` load neither NumPy nor onnx.
    if name not in _HOMES:
        raise AttributeError(f"module 'compiler' has no attribute {name!r}")
    return getattr(import_module(f"compiler.{_HOMES[name]}"), name)
