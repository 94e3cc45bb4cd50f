"""Ends a YOLO that was exported with `nms=True` at its raw head.

Non-maximum suppression gives a list whose length depends on the data, which a kmodel's shapes cannot. CanMV's library
does that step itself, on the head of a plain export: [batch, 4 + classes + extras, anchors], with each box as its
centre and size. With `nms=True`, newer exports compute corners there instead, so a cut alone would give wrong boxes.

The nodes of the plain export are added beside the old ones, so every tensor of the file keeps its meaning.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping

from compiler.importers.onnx.proto import GraphProto, ModelProto, NodeProto, ValueInfoProto

RAW_HEAD = "raw_head"
_CORNERS = "Sub", "Add"
"""The ops that make a box's two halves: the anchor less one distance, and plus another."""
_CENTRE_AND_SIZE = ("Div", "Sub"), ("Mul", "Sub"), ("Add", "Add")
"""The last is that of a rotated box."""
_LAYERS = {"Conv", "ConvTranspose", "Gemm"}


def end_at_raw_head(model: ModelProto, new_name: Callable[[str], str]) -> str:
    """Changes the model's outputs if it is such a YOLO, and then says so. Otherwise returns ""."""
    graph = model.graph
    is_stated = any(entry.key == "args" and "'nms': True" in str(entry.value) for entry in model.metadata_props)
    choosers = {"NonMaxSuppression", "NonZero"} if is_stated else {"NonMaxSuppression"}  # rotated boxes use no such op
    if not any(node.op_type in choosers for node in graph.node):
        return ""
    makers = {name: node for node in graph.node for name in node.output}
    for turn in (node for node in graph.node if node.op_type == "Transpose" and node.input):
        if not (path := _path_to_boxes(turn.input[0], makers)):
            continue
        tail = _readers(graph, turn)
        ops, made = {node.op_type for node in tail}, {name for node in tail for name in node.output}
        dropped = [y for y in graph.output if y.name in made]
        if dropped and ops & choosers and not ops & _LAYERS:
            head = ValueInfoProto(name=new_name(RAW_HEAD))
            head.type.tensor_type.elem_type = graph.input[0].type.tensor_type.elem_type if graph.input else 0
            note = (
                f'The model ends in non-maximum suppression, which a kmodel cannot hold, so it was cut. In place of "'
                f'{dropped[0].name}", the kmodel gives "{head.name}", as an export without nms does and as CanMV '
                "reads it: [batch, 4 + classes + extras, anchors], with each box as its centre and size. Choosing "
                "among the boxes is left to the code on the board."
            )
            outputs = [head, *(y for y in graph.output if y.name not in made)]
            graph.node.extend(_plain_head(path, makers, head.name, new_name))
            kept = GraphProto(output=outputs)
            del graph.output[:]
            graph.output.extend(kept.output)
            return note
    return ""


def _joins_rows(node: NodeProto | None) -> bool:
    if node is None or node.op_type != "Concat" or len(node.input) < 2:
        return False
    return any(a.name == "axis" and a.i in (1, -2) for a in node.attribute)


def _ops(names: Iterable[str], makers: Mapping[str, NodeProto]) -> tuple[str, ...]:
    return tuple(makers[name].op_type if name in makers else "" for name in names)


def _path_to_boxes(head: str, makers: Mapping[str, NodeProto]) -> list[NodeProto]:
    """If `head` is a YOLO's: the one or two concats that make it, the product with the strides, and the boxes."""
    path: list[NodeProto] = []
    while len(path) < 2 and _joins_rows(makers.get(head)):
        path.append(makers[head])
        head = path[-1].input[0]
    if not path or _ops(path[-1].input[:2], makers) != ("Mul", "Sigmoid") or not makers[head].input:
        return []
    boxes = makers.get(makers[head].input[0])
    is_known = boxes and _joins_rows(boxes) and _ops(boxes.input, makers) in (_CORNERS, *_CENTRE_AND_SIZE)
    return [*path, makers[head], boxes] if boxes and is_known else []


def _readers(graph: GraphProto, first: NodeProto) -> list[NodeProto]:
    """`first` and all that depend on it. ONNX lists a node after its operands."""
    found, made = [first], set(first.output)
    for node in graph.node:
        if not made.isdisjoint(filter(None, node.input)):
            found.append(node)
            made.update(node.output)
    return found


def _plain_head(
    path: list[NodeProto], makers: Mapping[str, NodeProto], head: str, new_name: Callable[[str], str]
) -> list[NodeProto]:
    nodes, operands = [], list(path[-1].input)
    if _ops(operands, makers) == _CORNERS:
        corners, operands = operands, [new_name(f"{head}/centre"), new_name(f"{head}/size")]
        nodes.append(NodeProto(op_type="Mean", input=corners, output=operands[:1]))
        nodes.append(NodeProto(op_type="Sub", input=corners[::-1], output=operands[1:]))
    for old in reversed(path):
        inputs = [*operands, *old.input[len(operands) :]]
        operands = [head if old is path[0] else new_name(f"{head}/{old.op_type}")]
        nodes.append(NodeProto(op_type=old.op_type, input=inputs, output=operands, attribute=old.attribute))
    return nodes
