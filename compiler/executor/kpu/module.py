"""Calls of KPU functions: decoded once, replayed on each sample.

A function's addresses and shapes do not depend on its data, so its first call turns the code into a list of steps, each
a closure over NumPy views of the memories, and later calls only run that list. The exception is code whose scalar core
reads what a unit wrote. Such a function may branch on its data, so it is decoded anew on every call.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from compiler.executor.errors import ExecutionError, NotExecutable
from compiler.executor.kpu.control import STORES, Core
from compiler.executor.kpu.convolution import Convolver
from compiler.executor.kpu.elementwise import Elementwise
from compiler.executor.kpu.memory import U8, U32, Addresses, Chip, Ram
from compiler.executor.kpu.pooling import pool
from compiler.executor.kpu.resize import Resizer
from compiler.executor.kpu.transfers import TRANSFERS
from compiler.executor.kpu.unit import Step, Unit
from compiler.executor.kpu.windows import Workspace
from compiler.kmodel import Function, Module, Tensor

MAX_ARGUMENT_BYTES = 2 << 30
"""Of one function, in all. The K230 addresses no more DDR."""


class KpuModule:
    """The `k230` module of a kmodel. It holds the chip's memories, so it serves one thread at a time."""

    def __init__(self, module: Module) -> None:
        self._module, self._chip, self._workspace = module, Chip(), Workspace()
        self._functions: dict[tuple[int, int], _Loaded] = {}

    def call(self, function_index: int, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        """A new array for each parameter that follows the inputs. Raises ExecutionError."""
        key = function_index, len(inputs)
        if key not in self._functions:
            if not 0 <= function_index < len(self._module.functions):
                raise ExecutionError(f"The kmodel calls KPU function {function_index}, which it does not hold.")
            function, name = self._module.functions[function_index], f"KPU function {function_index}"
            self._functions[key] = _Loaded(name, function, len(inputs), self._module.rdata, self._chip, self._workspace)
        with np.errstate(all="ignore"):
            return self._functions[key].call(inputs)


class _Loaded:
    """One function, with a place in DDR for each of its arguments."""

    def __init__(
        self, name: str, function: Function, inputs: int, rdata: bytes, chip: Chip, workspace: Workspace
    ) -> None:
        if inputs > len(function.parameters):
            raise ExecutionError(f"{name} has {len(function.parameters)} parameters, but is given {inputs} inputs.")
        types = [_fixed_type(name, tensor) for tensor in function.parameters]
        sizes = [dtype.itemsize * math.prod(shape) for dtype, shape in types]
        if sum(sizes) + len(rdata) > MAX_ARGUMENT_BYTES:
            raise ExecutionError(f"The arguments of {name} take {sum(sizes):,} bytes, more than a K230 has.")
        self._name, self._text, self._chip, self._workspace = name, function.text, chip, workspace
        self._arguments = [Ram(f"argument {index}", np.zeros(size, U8)) for index, size in enumerate(sizes)]
        self._outputs = [ram.view(0, *type) for ram, type in zip(self._arguments, types, strict=True)][inputs:]
        self._arguments.append(Ram("the constants", np.frombuffer(rdata, U8)))
        self._table = np.array([*Addresses(chip, self._arguments).starts, 0], U32).view(U8)
        self._steps: list[Step] | None = None

    def call(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        for ram, array in zip(self._arguments, inputs, strict=False):
            if array.nbytes < ram.data.size:
                raise ExecutionError(f"{self._name} needs {ram.data.size:,} bytes as {ram.name}, not {array.nbytes:,}.")
            ram.data[:] = np.ascontiguousarray(array).reshape(-1).view(U8)[: ram.data.size]
        for output in self._outputs:
            output.fill(0)
        self._chip.clear()
        self._chip.glb.view(0, U8, self._table.shape)[:] = self._table
        for step in self._decode() if self._steps is None else self._steps:
            step()
        return [output.copy() for output in self._outputs]

    def _decode(self) -> list[Step]:
        """The steps that have yet to run. They are kept for the next call if they are all there are."""
        addresses, reads_data = Addresses(self._chip, self._arguments), False
        steps: list[Step] = []

        def load(address: int, dtype: np.dtype) -> int:
            nonlocal reads_data
            if reads_data or addresses.offset(address) + dtype.itemsize > self._table.size:
                reads_data = True
                for step in steps:
                    step()
                steps.clear()
            return int(addresses.glb(address, dtype, ()))

        core = Core(self._text, addresses, load)
        builders = _builders(Unit(addresses, core.settings), self._workspace)
        try:
            for name, operands in core.run():
                if step := builders[name](*operands):
                    steps.append(step)
        except NotExecutable as error:
            raise NotExecutable(f"{self._name} uses {error}, which only the vendor's simulator runs.") from None
        except (ExecutionError, ValueError) as error:  # NumPy refuses shapes that do not go together
            raise ExecutionError(f"{self._name} is faulty at byte {core.at:#x}: {error}.") from error
        if not reads_data:
            self._steps = steps
        return steps


def _fixed_type(name: str, tensor: Tensor) -> tuple[np.dtype, tuple[int, ...]]:
    shape = tuple(size for size in tensor.shape if size is not None)
    if shape != tensor.shape or tensor.dtype in ("utf8char", "bfloat16"):
        raise NotExecutable(f"{name} has a parameter of {tensor}, which only the vendor's simulator takes.")
    return np.dtype(tensor.dtype), shape


def _builders(unit: Unit, workspace: Workspace) -> dict[str, Callable[..., Step | None]]:
    """For each instruction that starts work, a function from its operands to a step."""

    def store(dtype: np.dtype, base: int, value: int, offset: int) -> Step:
        return partial(unit.addresses.glb(base + offset & 0xFFFFFFFF, dtype, ()).fill, value % 256**dtype.itemsize)

    return {
        **{name: partial(store, dtype) for name, dtype in STORES.items()},
        **{name: partial(build, unit) for name, build in TRANSFERS.items()},
        **Convolver(unit, workspace).builders(),
        **Resizer(unit).builders(),
        "mfu_act1_compute": Elementwise(unit).compute,
        "mfu_pdp1_compute": partial(pool, unit),
    }
