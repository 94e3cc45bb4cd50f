"""The kpuforge compiler: an ONNX or TFLite model in, a K230 kmodel out."""

import os
import sys
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from compiler.errors import CompileError
    from compiler.options import CompileOptions
    from compiler.pipeline import compile_model
    from compiler.result import CompileResult

__all__ = ["CompileError", "CompileOptions", "CompileResult", "compile_model"]

_HOMES = {"CompileError": "errors", "CompileOptions": "options", "CompileResult": "result", "compile_model": "pipeline"}

# Python prefers an installed package to a user's folder with no __init__.py. Keep that folder's modules in reach.
_namesakes = (Path(entry, __name__) for entry in sys.path)
__path__ += [str(path) for path in _namesakes if os.access(path, os.X_OK) and not any(path.glob("__init__.py"))]


def __getattr__(name: str) -> Any:
    # On demand, so that the API process and `--help` load neither NumPy nor onnx.
    if name not in _HOMES:
        raise AttributeError(f"module 'compiler' has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
