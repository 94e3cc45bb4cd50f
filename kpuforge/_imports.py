"""Finds our `compiler`, `workers` and `service` even where a user's own modules have those names.

Python has one module of each name, and a `service.py` beside a script comes before ours. We leave the name to the
user, and load our folder as `kpuforge._service`. Our modules still say `from service.text import printable`: each gets
its own `__import__`, which knows the other name. No one else's imports change. Where nothing clashes, the packages keep
their names, so `kpuforge.CompileError` is `compiler.CompileError`.
"""

import builtins
import sys
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

_FOLDERS = {name: Path(__file__).resolve().parents[1] / name for name in ("compiler", "workers", "service")}
_PRIVATE = "kpuforge._"


def load(name: str) -> ModuleType:
    """Our module of that name."""
    return import_module(loaded_name(name))


def loaded_name(name: str) -> str:
    """Its key in `sys.modules`."""
    package = name.partition(".")[0]
    return _PRIVATE + name if package in _FOLDERS and _is_taken(package) else name


@cache
def _is_taken(package: str) -> bool:
    """Settled at first use, since a second copy of a package would have classes of its own."""
    spec = getattr(sys.modules[package], "__spec__", None) if package in sys.modules else PathFinder.find_spec(package)
    return not _is_ours(spec, package)


def _is_ours(spec: ModuleSpec | None, package: str) -> bool:
    return bool(spec and spec.origin and Path(spec.origin).resolve().is_relative_to(_FOLDERS[package]))


def _import(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> ModuleType:
    if level or (loaded := loaded_name(name)) == name:
        return builtins.__import__(name, globals, locals, fromlist, level)
    module = builtins.__import__(loaded, globals, locals, fromlist)
    return module if fromlist else load(name.partition(".")[0])  # `import a.b` binds a


BUILTINS = vars(builtins) | {"__import__": _import}


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = BUILTINS
        super().exec_module(module)


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        package = name.removeprefix(_PRIVATE).partition(".")[0]
        if package not in _FOLDERS:
            return None
        if name == _PRIVATE + package:
            spec = spec_from_file_location(name, _FOLDERS[package] / "__init__.py")
        else:
            spec = PathFinder.find_spec(name, path)
        if not (spec and type(spec.loader) is SourceFileLoader and _is_ours(spec, package)):
            return None
        spec.loader = _Loader(name, spec.loader.path)
        return spec


sys.meta_path.insert(0, _Finder())
