"""The runtime's tensor kernels, with their surprises.

A kernel is a function of its immediates and then its operands, in the order in which they are popped. An operand that
the runtime ignores has a leading underscore. Where the runtime would fail, crash or read stray memory, a kernel raises
a built-in exception with a clause that says why.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NoReturn

from compiler.executor.errors import NotExecutable
from compiler.executor.stackvm.kernels import (
    activations,
    elementwise,
    indexing,
    layout,
    normalisation,
    products,
    reductions,
    shapes,
    windows,
)

KERNELS: dict[str, Callable[..., Any]] = {
    name: function
    for family in (activations, elementwise, indexing, layout, normalisation, products, reductions, shapes, windows)
    for name, function in family.KERNELS.items()
}
RANDOM = ("normal", "normal_like", "uniform", "uniform_like")
"""They draw from the C++ library's generator."""


@dataclass(frozen=True)
class Kernel:
    name: str
    compute: Callable[..., Any]
    operand_count: int


def bind(name: str, immediates: Sequence[Any], in_order: bool) -> Kernel:
    """A kernel that lacks only its operands. `in_order` asks for the runtime's rounding even in large products."""
    if name not in KERNELS:
        return Kernel(name, partial(_missing, name), 0)
    parameters = _parameters(name)
    settings = {"in_order": in_order} if "in_order" in parameters else {}
    compute = partial(KERNELS[name], *immediates, **settings)
    return Kernel(name, compute, len(parameters) - len(immediates) - len(settings))


@cache
def _parameters(name: str) -> tuple[str, ...]:
    return tuple(inspect.signature(KERNELS[name]).parameters)


def _missing(name: str) -> NoReturn:
    if name in RANDOM:
        raise NotExecutable(f"The kmodel draws random numbers with `{name}`, which the executor does not implement.")
    raise ValueError("the runtime has no kernel for it")
