"""Makes a model file safe to hand to its own runtime, which would open any path that the file names."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from google.protobuf.message import Message

from compiler.errors import CompileError
from compiler.importers.files import MAX_MODEL_BYTES, ModelFile
from compiler.ir.graph import Graph, Node
from compiler.options import CompileOptions

IR_VERSIONS = 4, 10
"""From the first, weights need not be listed as inputs. Later ones than the second add nothing that we import, and an
older ONNX Runtime would refuse them for the number alone."""


@dataclass(frozen=True)
class Handover:
    model: bytes
    inputs: Sequence[str | int]
    """As the runtime knows them, in the graph's order."""
    outputs: Sequence[str | int]


def hand_over(file: ModelFile, graph: Graph, options: CompileOptions | None = None) -> Handover:
    """`graph` is what was imported from `file`. Raises CompileError with a clause if the runtime may not have it."""
    if file.format == "onnx":
        return _onnx(file, graph.inputs, graph.output_names)
    return _tflite(file, [x.name for x in graph.inputs], graph.output_names, options)


def _onnx(file: ModelFile, fed: Sequence[Node], outputs: Sequence[str]) -> Handover:
    """Cut at both ends, with all weights inside, and with no stated shapes, since options may override those."""
    from compiler.importers.onnx.amendments import amend
    from compiler.importers.onnx.proto import ModelProto, TensorProto, ValueInfoProto
    from compiler.importers.onnx.scope import captures
    from compiler.importers.onnx.tensors import NUMPY_TYPES, external_bytes

    model = ModelProto.FromString(file.data)
    amend(model)
    graph, needed, pending, inputs = model.graph, set(), list(outputs), [x.name for x in fed]
    makers = {name: node for node in graph.node for name in node.output}
    for inner in (x for x in fed if x.name in makers):
        results = makers.pop(inner.name).output  # the node's other results may still be needed
        results[list(results).index(inner.name)] = f"{inner.name} (replaced by an input)"
        code = next(code for code, dtype in NUMPY_TYPES.items() if dtype == inner.dtype)
        graph.input.add(name=inner.name).type.tensor_type.elem_type = code
    while pending:
        if (name := pending.pop()) and name not in needed:
            needed.add(name)
            pending += [*makers[name].input, *captures(makers[name])] if name in makers else []
    for items, is_kept in (
        (graph.node, lambda node: not needed.isdisjoint(node.output)),
        (graph.initializer, lambda tensor: tensor.name in needed),
        (graph.input, lambda x: x.name in inputs),
    ):
        for index in [index for index, item in enumerate(items) if not is_kept(item)][::-1]:
            del items[index]
    for x in graph.input:
        x.type.tensor_type.ClearField("shape")
    del graph.output[:], graph.value_info[:], model.metadata_props[:], model.training_info[:]
    graph.output.extend(ValueInfoProto(name=name) for name in dict.fromkeys(outputs))
    model.ir_version = min(max(model.ir_version, IR_VERSIONS[0]), IR_VERSIONS[1])

    size = len(file.data)
    for tensor in _tensors(model):
        assert isinstance(tensor, TensorProto)
        if tensor.data_location == TensorProto.EXTERNAL:
            tensor.raw_data = data = external_bytes(tensor, file.open_neighbour)
            if (size := size + len(data)) > MAX_MODEL_BYTES:
                raise CompileError("with its weights inside, the model is over 2 GiB")
        tensor.ClearField("data_location")
        tensor.ClearField("external_data")
    return Handover(model.SerializeToString(), inputs, outputs)


def _tensors(message: Message) -> Iterator[Message]:
    """Wherever they stand: in subgraphs, functions and attributes too."""
    if message.DESCRIPTOR.name == "TensorProto":
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type:
            for inner in [value] if isinstance(value, Message) else value:
                yield from _tensors(inner)


def _tflite(file: ModelFile, inputs: Sequence[str], outputs: Sequence[str], options: CompileOptions | None) -> Handover:
    from compiler.importers.tflite.entry import read_entry
    from compiler.importers.tflite.model import ELSEWHERE

    entry = read_entry(file.data, options)
    for subgraph in entry.stored:
        if any(tensor.oddity == ELSEWHERE for tensor in subgraph.tensors):
            raise CompileError(f"a tensor {ELSEWHERE}")
        if any(operator.is_custom and operator.name.startswith("Flex") for operator in subgraph.operators):
            raise CompileError("the model holds TensorFlow's own ops, which can read files")
    data, main = file.data, entry.stored[entry.index]
    places = {tensor.name: index for index, tensor in enumerate(main.tensors)}
    if entry.index or not {x.name for x in main.inputs}.issuperset(inputs):
        try:
            from compiler.verdict.tflite_ports import with_ports
        except ImportError:
            raise CompileError("it is not installed") from None
        data, places = with_ports(data, entry, inputs)
    if strays := [name for name in (*inputs, *outputs) if name not in places]:
        raise CompileError(f'it has no tensor "{strays[0]}"')
    return Handover(data, [places[name] for name in inputs], [places[name] for name in outputs])
