"""nncase's Python interface on kpuforge's compiler: `import kpuforge.nncase as nncase`."""

from typing import TYPE_CHECKING

from kpuforge._imports import load

if TYPE_CHECKING:
    from service.nncase import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        # On demand, so that a script's own folder is on the path before ours are looked for.
        if name.startswith("_") and name != "__all__":
            raise AttributeError(f"module 'kpuforge.nncase' has no attribute {name!r}")
        return getattr(load("service.nncase"), name)


def __dir__() -> list[str]:
    return load("service.nncase").__all__
