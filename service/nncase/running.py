"""nncase's two ways to run a model on a PC: the evaluator for the float graph, the simulator for a kmodel."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from compiler.errors import CompileError
from compiler.executor import Executor
from compiler.executor.signature import checked_inputs
from compiler.importers import import_model
from compiler.ir.graph import Graph
from compiler.ir.ops import evaluate
from compiler.kmodel import Tensor
from compiler.options import parse_options
from compiler.preprocess.steps import preprocess
from service.nncase.tensors import RuntimeTensor, TensorDesc


class GraphEvaluator:
    def __init__(self, model: Path | bytes, options: Mapping[str, Any], input_count: int) -> None:
        self._model, self._options = model, options
        self._inputs: list[RuntimeTensor | None] = [None] * input_count
        self._outputs: list[RuntimeTensor] = []
        self._graph: Graph | None = None

    def get_input_tensor(self, index: int) -> RuntimeTensor | None:
        return self._inputs[index]

    def set_input_tensor(self, index: int, value: RuntimeTensor) -> None:
        self._inputs[index] = value

    def get_output_tensor(self, index: int) -> RuntimeTensor:
        return self._outputs[index]

    @property
    def outputs_size(self) -> int:
        return len(self._outputs)

    def run(self) -> None:
        if self._graph is None:
            options = parse_options(self._options)
            imported = import_model(self._model, options)
            self._graph, _ = preprocess(imported.graph, imported.completed(options), imported.layout)
        signature = [Tensor.of(x.type) for x in self._graph.inputs]
        arrays = checked_inputs(_arrays(self._inputs, signature), signature)
        self._outputs = [RuntimeTensor(np.array(y)) for y in evaluate(self._graph, arrays)]


class Simulator:
    """Runs on kpuforge's executor, so it needs no package of the vendor's."""

    def __init__(self) -> None:
        self._executor: Executor | None = None
        self._inputs: list[RuntimeTensor | None] = []
        self._outputs: list[RuntimeTensor | None] = []

    def load_model(self, kmodel: bytes | BinaryIO) -> None:
        self._executor = Executor(
            bytes(kmodel) if isinstance(kmodel, bytes | bytearray | memoryview) else kmodel.read()
        )
        self._inputs, self._outputs = [None] * self.inputs_size, [None] * self.outputs_size

    @property
    def inputs_size(self) -> int:
        return len(self._loaded.inputs)

    @property
    def outputs_size(self) -> int:
        return len(self._loaded.outputs)

    def get_input_shape(self, index: int) -> list[int]:
        return _fixed_shape(self._loaded.inputs[index])

    def get_output_shape(self, index: int) -> list[int]:
        return _fixed_shape(self._loaded.outputs[index])

    def get_input_desc(self, index: int) -> TensorDesc:
        return _description(self._loaded.inputs[index])

    def get_output_desc(self, index: int) -> TensorDesc:
        return _description(self._loaded.outputs[index])

    def get_input_tensor(self, index: int) -> RuntimeTensor:
        tensor = self._inputs[index] = self._inputs[index] or _zeros(self._loaded.inputs[index])
        return tensor

    def get_output_tensor(self, index: int) -> RuntimeTensor:
        tensor = self._outputs[index] = self._outputs[index] or _zeros(self._loaded.outputs[index])
        return tensor

    def set_input_tensor(self, index: int, tensor: RuntimeTensor) -> None:
        self._inputs[index] = tensor

    def set_output_tensor(self, index: int, tensor: RuntimeTensor) -> None:
        self._outputs[index] = tensor

    def set_profiling(self, enabled: int) -> None:
        """Has no effect: the report holds each layer's estimated time."""

    def run(self) -> None:
        """As in nncase, results are written into the output tensors that there are already."""
        for index, array in enumerate(self._loaded.run(_arrays(self._inputs, self._loaded.inputs))):
            result, earlier = RuntimeTensor(array), self._outputs[index]
            if earlier and earlier.shape == result.shape:
                result.copy_to(earlier)
            else:
                self._outputs[index] = result

    @property
    def _loaded(self) -> Executor:
        if self._executor is None:
            raise CompileError("The simulator has no kmodel yet. Call load_model first.")
        return self._executor


def _arrays(tensors: Sequence[RuntimeTensor | None], signature: Sequence[Tensor]) -> list[np.ndarray]:
    """nncase reads only the bytes, so scripts get away with a missing batch axis, and with uint8 for a mask."""
    arrays = []
    for index, (tensor, wanted) in enumerate(zip(tensors, signature, strict=True)):
        if tensor is None:
            raise CompileError(f"Input {index} is not set. Call set_input_tensor before run.")
        array = tensor.to_numpy()
        if [size for size in array.shape if size != 1] == [size for size in wanted.shape if size != 1]:
            array = array.reshape(_fixed_shape(wanted))
        if {array.dtype.name, wanted.dtype} == {"uint8", "bool"}:
            array = array.astype(wanted.dtype)
        arrays.append(array)
    return arrays


def _fixed_shape(tensor: Tensor) -> list[int]:
    shape = [size for size in tensor.shape if size is not None]
    if len(shape) < len(tensor.shape):
        raise CompileError(f"{tensor} has an open dimension, so its size is known only from a run.")
    return shape


def _description(tensor: Tensor) -> TensorDesc:
    dtype = np.dtype(tensor.dtype)
    return TensorDesc(dtype, 0, math.prod(_fixed_shape(tensor)) * dtype.itemsize)


def _zeros(tensor: Tensor) -> RuntimeTensor:
    return RuntimeTensor(np.zeros(_fixed_shape(tensor), tensor.dtype))
