"""Reads an ONNX file."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache

from google.protobuf.message import DecodeError

from compiler.errors import CompileError
from compiler.importers.files import OpenNeighbour
from compiler.importers.metadata import Metadata
from compiler.importers.onnx.algebra import cast
from compiler.importers.onnx.amendments import amend
from compiler.importers.onnx.ort_quantised import QUANTISE_AT_RUN_TIME, TAKE_DYNAMIC_SCALES
from compiler.importers.onnx.proto import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto
from compiler.importers.onnx.scope import Library, Scope, captures, op_name, opset_of
from compiler.importers.onnx.sequences import SEQUENCE
from compiler.importers.onnx.tensors import NUMPY_TYPES, type_name
from compiler.importers.source import SourceModel, SourceNode, SourceTensor, Unsupported
from compiler.ir.graph import Node
from compiler.ir.ops import const
from compiler.ir.types import F32

NEWEST_OPSET = 29
_PORT_TYPES = {**NUMPY_TYPES, TensorProto.DOUBLE: F32, TensorProto.BFLOAT16: F32}
"""The runtime can convert float16, but no other float."""


def read_onnx(data: bytes, open_neighbour: OpenNeighbour) -> SourceModel:
    model = _parse(data)
    optional = [x.name for x in model.graph.input if x.type.HasField("optional_type")]
    outputs_note = ""
    with suppress(ValueError):  # a name that is not UTF-8, which is refused below
        outputs_note = amend(model)
    graph, opset = model.graph, opset_of(model.opset_import, 1)
    library = Library({op_name(f.domain, f.name, f.overload): f for f in model.functions}, open_neighbour)
    stored = {tensor.name: tensor for tensor in graph.initializer}
    if graph.sparse_initializer:
        raise CompileError("The model stores sparse weights, which are not supported. Export it with dense ones.")
    nodes = [_source_node(proto, library) for proto in graph.node]
    inputs = [_input(x) for x in graph.input if x.name not in stored]
    outputs = [_port(y) for y in graph.output]
    _check_names(inputs, outputs, nodes)
    port_types = {y.name: y.dtype for y in outputs}
    undone = _dynamic_quantisers(nodes, set(port_types))
    warnings = [
        f'"{port.name}" is {type_name(code)} in the model, but float32 in the kmodel: the runtime cannot convert it.'
        for port in (*graph.input, *graph.output)
        if (code := port.type.tensor_type.elem_type) in (TensorProto.DOUBLE, TensorProto.BFLOAT16)
        and port.name not in stored
    ]
    warnings += [f'The input "{name}" is optional in the model, but the kmodel always takes it.' for name in optional]
    if opset > NEWEST_OPSET:
        warnings.append(f"The model has opset {opset}; its ops are read as opset {NEWEST_OPSET} defines them.")
    if undone or any(node.op in QUANTISE_AT_RUN_TIME for node in nodes):
        warnings.append("The model quantises its activations at run time. It is taken as a float model.")

    def build(node: SourceNode, operands: list[Node | None]) -> Sequence[Node | None]:
        if node.outputs[0] in undone:
            return operands[0], const(1.0), const(0.0)
        scope = Scope(library, opset, dict(zip(node.inputs, operands, strict=True)))
        return scope.build(node.detail, operands[: len(node.detail.input)], node.op)

    def leave(name: str, node: Node) -> Node:
        if node.op == SEQUENCE:
            raise Unsupported("it is a sequence, and a kmodel returns only tensors; set output_names")
        dtype = port_types.get(name, F32)
        return cast(node, dtype) if node.dtype.kind == dtype.kind == "f" else node

    return SourceModel(
        "onnx",
        "NCHW",
        inputs,
        outputs,
        nodes,
        constant=lambda name: library.constant(stored[name], name) if name in stored else None,
        build=build,
        enter=lambda name, node: cast(node, F32) if node.dtype.kind == "f" else node,
        leave=leave,
        quantised=_is_quantised(graph, nodes),
        metadata=Metadata.of({entry.key: entry.value for entry in model.metadata_props}),
        warnings=warnings,
        describe=_describer(model),
        outputs_note=outputs_note,
    )


def _describer(model: ModelProto) -> Callable[[str], SourceTensor | None]:
    @cache
    def inferred() -> dict[str, ValueInfoProto]:
        from onnx import shape_inference  # slow to load, and seldom needed

        graph = model.graph
        with suppress(Exception):  # its C++ raises several unrelated classes
            graph = shape_inference.infer_shapes(model.SerializeToString(), data_prop=True).graph
        return {value.name: value for value in (*graph.value_info, *graph.output)}

    def describe(name: str) -> SourceTensor | None:
        value = inferred().get(name) or ValueInfoProto(name=name)
        kind, code = value.type.WhichOneof("value"), value.type.tensor_type.elem_type
        if kind not in (None, "tensor_type") or (code and code not in _PORT_TYPES):
            return None
        # Inference makes up a name for each size that it cannot work out.
        x, known = _port(value), {d.dim_param for x in model.graph.input for d in x.type.tensor_type.shape.dim}
        return replace(x, shape=x.shape and tuple(d if isinstance(d, int) or d in known else None for d in x.shape))

    return describe


def _parse(data: bytes) -> ModelProto:
    try:
        model = ModelProto.FromString(data)
    except DecodeError:
        model = ModelProto()
    # The opsets are written after the graph, so a file that ends between the two is cut short too.
    if model.graph.output and (model.opset_import or model.ir_version < 3):
        return model
    if b"saved_model" in data[:4096] or b"Placeholder" in data[:4096] or b"\x12\x05Const" in data[:4096]:
        raise CompileError("The model file is a TensorFlow graph. Convert it with tf.lite.TFLiteConverter or tf2onnx.")
    if data[0] == 0x08:  # the tag of ir_version
        raise CompileError(
            f"The model file starts like ONNX, but is truncated or damaged ({len(data):,} bytes). "
            "Download or export it again."
        )
    raise CompileError("The model file is not ONNX or TFLite. Give the .onnx or .tflite file that the export wrote.")


def _source_node(proto: NodeProto, library: Library) -> SourceNode:
    op = op_name(proto.domain, proto.op_type, proto.overload)
    outputs = tuple(proto.output)
    name = proto.name or next(filter(None, outputs), op)
    inputs = (*proto.input, *captures(proto))
    return SourceNode(name, op, inputs, outputs, proto, library.refusal(op), library.inner_refusals(proto))


def _port(value: ValueInfoProto) -> SourceTensor:
    tensor = value.type.tensor_type
    shape = tuple(
        d.dim_value if d.dim_value > 0 else str(d.dim_param) if d.dim_param not in ("", "?", "-1", "None") else None
        for d in tensor.shape.dim
    )
    return SourceTensor(value.name, _PORT_TYPES.get(tensor.elem_type, F32), shape if tensor.HasField("shape") else None)


def _input(value: ValueInfoProto) -> SourceTensor:
    kind, code = value.type.WhichOneof("value"), value.type.tensor_type.elem_type
    if code not in _PORT_TYPES:
        what = type_name(code) if kind == "tensor_type" else (kind or "undefined").removesuffix("_type")
        raise CompileError(f'Input "{value.name}" has type {what}, but a kmodel takes only tensors of numbers.')
    return _port(value)


def _check_names(inputs: list[SourceTensor], outputs: list[SourceTensor], nodes: list[SourceNode]) -> None:
    made = [*(x.name for x in inputs), *(name for node in nodes for name in node.outputs if name)]
    others = [*(y.name for y in outputs), *(name for node in nodes for name in (node.name, *node.inputs))]
    if not all(isinstance(name, str) for name in (*made, *others)):
        raise CompileError("The model is damaged: a name in it is not UTF-8. Download or export it again.")
    seen = set()
    for name in made:
        if name in seen:
            raise CompileError(f'The model is damaged: it makes the tensor "{name}" twice. Export it again.')
        seen.add(name)


def _is_quantised(graph: GraphProto, nodes: list[SourceNode]) -> bool:
    """Whether activations have scales. Quantised weights alone leave it a float model."""
    constants = {t.name for t in graph.initializer} | {y for n in nodes if n.op == "Constant" for y in n.outputs}
    quantisers = (n for n in nodes if str(n.detail.op_type).startswith(("QuantizeLinear", "QLinear", "QGemm")))
    return any(n.inputs[1:] and n.inputs[0] not in constants and n.inputs[1] in constants for n in quantisers)


def _dynamic_quantisers(nodes: list[SourceNode], outputs: set[str]) -> set[str]:
    """The first outputs of the DynamicQuantizeLinear nodes whose scale only undoes itself after an integer product.

    Such a node can pass its float operand on with a scale of 1, which leaves a float model with quantised weights.
    """
    quantisers = [n for n in nodes if n.op == "DynamicQuantizeLinear" and len(n.outputs) == 3]
    users: dict[str, list[SourceNode]] = defaultdict(list)
    for node in nodes if quantisers else ():
        for name in node.inputs:
            users[name].append(node)

    def others(name: str, results: tuple[str, ...]) -> list[SourceNode]:
        """Its readers, but for those that dequantise the quantiser's results themselves."""
        return [n for n in users[name] if _dequantised_by(n) != results]

    def feeds_only(name: str, *ops: str, beside: tuple[str, ...] = ("",)) -> bool:
        return (
            name not in outputs and bool(users[name]) and all(n.op in ops and n.outputs for n in others(name, beside))
        )

    def is_undone(*results: str) -> bool:
        (values, scale, zero), products = results, ("MatMulInteger", "ConvInteger")
        readers = (values, products), (zero, products), (scale, ("Mul",))
        if not all(feeds_only(name, *ops, beside=results) for name, ops in readers):
            return False
        factors, sums = {scale, *(n.outputs[0] for n in others(scale, results))}, others(values, results)
        casts = [n.outputs[0] for product in sums for n in users[product.outputs[0]] if n.outputs]
        return all(feeds_only(n.outputs[0], "Cast") for n in sums) and all(
            feeds_only(name, "Mul") and all(factors.intersection(n.inputs) for n in users[name]) for name in casts
        )

    return {n.outputs[0] for n in quantisers if is_undone(*n.outputs)}


def _dequantised_by(node: SourceNode) -> tuple[str, ...]:
    return tuple(node.inputs[at] for at in TAKE_DYNAMIC_SCALES.get(node.op, ()) if at < len(node.inputs))
