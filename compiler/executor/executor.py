"""A whole kmodel: its CPU code, and the calls that this makes to the KPU and to other CPU functions."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from compiler.errors import CompileError
from compiler.executor.errors import ExecutionError, NotExecutable
from compiler.executor.signature import checked_inputs
from compiler.executor.stackvm import Program, Value, decode_program, interpret
from compiler.kmodel import Kmodel, Tensor, read_kmodel

if TYPE_CHECKING:
    from compiler.executor.kpu import KpuModule

MAX_CALL_DEPTH = 32


class Executor:
    """Decodes each function when it is first called, and replays it from then on.

    Every run starts afresh, like the first run of a new interpreter on the board, so inputs may change their shapes.
    Both the constructor and `run` raise ExecutionError, and nothing else.
    """

    def __init__(self, kmodel: bytes | Kmodel) -> None:
        try:
            self._kmodel = kmodel if isinstance(kmodel, Kmodel) else read_kmodel(kmodel)
        except CompileError as error:
            raise ExecutionError(str(error)) from None
        self._programs: dict[tuple[int, int], Program] = {}
        self._kpu_modules: dict[int, KpuModule] = {}
        self._entry = next(
            (module_index, function_index)
            for module_index, module in enumerate(self._kmodel.modules)
            for function_index, function in enumerate(module.functions)
            if function is self._kmodel.entry
        )

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return self._kmodel.inputs

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        return self._kmodel.outputs

    def run(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The outputs for one sample, in order. They share no memory with the inputs or with another run's."""
        arguments = checked_inputs(inputs, self.inputs)
        with np.errstate(all="ignore"):  # overflow and NaN are results like any other
            result = self._call((), *self._entry, arguments, False)
        outputs = result if isinstance(result, tuple) else (result,)
        if len(outputs) != len(self.outputs) or not all(isinstance(output, np.ndarray) for output in outputs):
            raise ExecutionError(f"The kmodel is faulty: it does not return the {len(self.outputs)} tensors it lists.")
        return [np.array(output) for output in outputs]

    def _call(
        self,
        callers: tuple[tuple[int, int], ...],
        module_index: int,
        function_index: int,
        arguments: Sequence[Value],
        allocates_outputs: bool,
    ) -> Value:
        modules, callee = self._kmodel.modules, (module_index, function_index)
        if not (0 <= module_index < len(modules) and 0 <= function_index < len(modules[module_index].functions)):
            raise ExecutionError(f"The kmodel is faulty: module {module_index} has no function {function_index}.")
        module = modules[module_index]
        if (module.kind, allocates_outputs) == ("k230", True):
            return self._call_kpu(module_index, function_index, arguments)
        if (module.kind, allocates_outputs) != ("stackvm", False):
            raise NotExecutable(f'The kmodel calls a "{module.kind}" module in a way that the executor does not know.')
        if callee in callers or len(callers) > MAX_CALL_DEPTH:
            raise ExecutionError(f"The kmodel is faulty: calls of its CPU function {function_index} nest without end.")
        if callee not in self._programs:
            function = module.functions[function_index]
            self._programs[callee] = decode_program(function.text, module.rdata, feeds_kpu=len(modules) > 1)
        return interpret(self._programs[callee], arguments, partial(self._call, (*callers, callee)))

    def _call_kpu(self, module_index: int, function_index: int, arguments: Sequence[Value]) -> Value:
        from compiler.executor.kpu import KpuModule  # a kmodel for the CPU alone does not pay for loading it

        if not all(isinstance(argument, np.ndarray) for argument in arguments):
            raise ExecutionError(f"The kmodel is faulty: an argument of KPU function {function_index} is no tensor.")
        if module_index not in self._kpu_modules:
            self._kpu_modules[module_index] = KpuModule(self._kmodel.modules[module_index])
        outputs = self._kpu_modules[module_index].call(function_index, arguments)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)
