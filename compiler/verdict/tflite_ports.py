"""Edits a TFLite file so that LiteRT takes and gives what the kmodel does.

LiteRT runs the first subgraph, and keeps variables and random numbers to itself. So the chosen subgraph is moved to the
front, each variable is set from an input at the start and read to an output at the end, and an inner tensor that the
kmodel takes is cut off from the operator that makes it. The model's own operators stay as they are.
"""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from compiler.importers.tflite.entry import Entry
from compiler.importers.tflite.model import Tensor
from compiler.importers.tflite.variables import Variable


def with_ports(data: bytes, entry: Entry, inputs: Sequence[str]) -> tuple[bytes, dict[str, int]]:
    """The new file, and the index of each tensor in it by the importer's name."""
    editor = _Editor(data, entry.index)
    graph = editor.graph
    places = {tensor.name: index for index, tensor in enumerate(entry.stored[entry.index].tensors)}
    fed = {places[name] for name in inputs if name in places}
    for operator in graph.operators:
        operator.outputs = [editor.twin(y) if y in fed else y for y in _listed(operator.outputs)]
    # LiteRT still runs an operator whose result is not wanted, so the model's own inputs stay.
    graph.inputs = [*_listed(graph.inputs), *sorted(fed.difference(_listed(graph.inputs)))]
    graph.outputs = _listed(graph.outputs)
    for variable in (variable for variable in entry.variables if variable.before.name in inputs):
        stored = variable.stored
        ports = (places[stored.name],) * 2 if isinstance(stored, Tensor) else editor.expose(variable, *stored)
        places[variable.before.name], places[variable.after.name] = ports
        graph.outputs.append(ports[1])
        graph.inputs += [ports[0]] * (ports[0] not in graph.inputs)
    builder = flatbuffers.Builder()
    builder.Finish(editor.model.Pack(builder), b"TFL3")
    return bytes(builder.Output()), places


def _listed(indices: Any) -> list[int]:
    return [] if indices is None else list(map(int, indices))


def _filled(table: Any, **fields: Any) -> Any:
    vars(table).update(fields)
    return table


class _Editor:
    def __init__(self, data: bytes, index: int) -> None:
        self.model = model = schema.ModelT.InitFromObj(schema.Model.GetRootAs(data))
        for buffer in model.buffers:
            if buffer.offset > 1:  # weights that lie after the flatbuffer would be left behind
                buffer.data = np.frombuffer(data, np.uint8, buffer.size, buffer.offset)
                buffer.offset = buffer.size = 0
        self.graph = model.subgraphs[index]
        model.subgraphs[0], model.subgraphs[index], model.signatureDefs = self.graph, model.subgraphs[0], None

    def twin(self, index: int) -> int:
        self.graph.tensors.append(copy(self.graph.tensors[index]))
        return len(self.graph.tensors) - 1

    def expose(self, variable: Variable, container: str, name: str) -> tuple[int, int]:
        """The input that sets it, and the output that reads it."""
        self.graph.tensors.append(_filled(schema.TensorT(), type=schema.TensorType.RESOURCE, shape=[]))
        handle = len(self.graph.tensors) - 1
        names = _filled(schema.VarHandleOptionsT(), container=container, sharedName=name)
        head = [self._operator("VAR_HANDLE", [], [handle], VarHandleOptions=names)]
        fed = value = self._tensor(variable.before)
        given = self._tensor(variable.after)
        tail = [self._operator("READ_VARIABLE", [handle], [given])]
        if variable.offset is not None:
            offset, value, whole = self._tensor(variable.before, variable.offset), self.twin(fed), given
            given = self.twin(whole)
            head.append(self._operator("ADD", [fed, offset], [value], AddOptions=schema.AddOptionsT()))
            tail.append(self._operator("SUB", [whole, offset], [given], SubOptions=schema.SubOptionsT()))
        head.append(self._operator("ASSIGN_VARIABLE", [handle, value], []))
        codes = [self.model.operatorCodes[operator.opcodeIndex].builtinCode for operator in self.graph.operators]
        start = max((at + 1 for at, code in enumerate(codes) if code == schema.BuiltinOperator.CALL_ONCE), default=0)
        self.graph.operators[start:] = [*head, *self.graph.operators[start:], *tail]
        return fed, given

    def _tensor(self, like: Tensor, values: np.ndarray | None = None) -> int:
        tensor = _filled(schema.TensorT(), type=getattr(schema.TensorType, like.type), shape=list(like.shape))
        if grid := like.grid:
            scales = {"scale": [grid["scale"]], "zeroPoint": [grid["zero"]]}
            tensor.quantization = _filled(schema.QuantizationParametersT(), **scales)
        if values is not None:
            tensor.buffer = len(self.model.buffers)
            self.model.buffers.append(_filled(schema.BufferT(), data=np.frombuffer(values.tobytes(), np.uint8)))
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def _operator(self, name: str, inputs: list[int], outputs: list[int], **options: Any) -> Any:
        code, codes = getattr(schema.BuiltinOperator, name), self.model.operatorCodes
        operator = _filled(schema.OperatorT(), opcodeIndex=len(codes), inputs=inputs, outputs=outputs)
        codes.append(_filled(schema.OperatorCodeT(), builtinCode=code, deprecatedBuiltinCode=min(code, 127)))
        for kind, table in options.items():
            operator.builtinOptionsType, operator.builtinOptions = getattr(schema.BuiltinOptions, kind), table
        return operator
