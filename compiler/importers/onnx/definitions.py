"""Ops that are built from the function body by which the ONNX standard defines them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from compiler.importers.onnx.proto import FunctionProto, NodeProto
from compiler.importers.source import Unsupported
from compiler.ir.graph import Node
from compiler.ir.ops import InvalidNode

OPS = (
    "AffineGrid",
    "Attention",
    "BlackmanWindow",
    "CausalConvWithState",
    "CenterCropPad",
    "DynamicQuantizeLinear",
    "GeGLU",
    "GroupedMatMul",
    "HammingWindow",
    "HannWindow",
    "LinearAttention",
    "LogCumSumExp",
    "Pack",
    "RotaryEmbedding",
    "SwiGLU",
    "Unpack",
    "ai.onnx.preview.FlexAttention",
)


def function(proto: NodeProto, inputs: Sequence[Node | None], attrs: Mapping[str, Any], opset: int) -> FunctionProto:
    from onnx import TypeProto, defs, helper, numpy_helper

    domain = proto.domain.removeprefix("ai.onnx") and proto.domain
    try:
        schema: Any = defs.get_schema(proto.op_type, min(opset, defs.onnx_opset_version()), domain)
    except defs.SchemaError:
        raise Unsupported(f"opset {opset} of the installed onnx package does not define it") from None
    if not schema.min_input <= len(inputs) <= schema.max_input or not all(inputs[: schema.min_input]):
        raise InvalidNode(f"it needs {schema.min_input} to {schema.max_input} inputs")
    if schema.has_function:
        body = schema.function_body
    else:
        names = [f"input{index}" if x else "" for index, x in enumerate(inputs)]
        values = {key: numpy_helper.from_array(v.array) if isinstance(v, Node) else v for key, v in attrs.items()}
        node = helper.make_node(proto.op_type, names, proto.output, domain=domain)
        node.attribute.extend(helper.make_attribute(key, value) for key, value in values.items())
        types = [
            helper.make_tensor_type_proto(
                helper.np_dtype_to_tensor_dtype(x.dtype), [d if isinstance(d, int) else str(d) for d in x.shape]
            )
            if x
            else TypeProto()
            for x in inputs
        ]
        try:
            text = schema.get_context_dependent_function(
                node.SerializeToString(), [t.SerializeToString() for t in types]
            )
        except Exception as error:  # its C++ raises several unrelated classes
            raise InvalidNode(f"ONNX's definition rejects it ({error})") from None
        body = FunctionProto.FromString(text)
    if not body.node:
        raise InvalidNode("ONNX's definition rejects its operands or attributes")
    body.attribute_proto.extend(a.default_value for a in schema.attributes.values() if a.default_value.name)
    return body
