"""Edits to a parsed file. The importer and the reference runtime both get the amended model, so that they agree."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from itertools import count

from compiler.importers.onnx.detectors import end_at_raw_head
from compiler.importers.onnx.proto import AttributeProto, GraphProto, ModelProto, NodeProto


def amend(model: ModelProto) -> str:
    """Returns what the user must be told if the model's own outputs are compiled, or ""."""
    graph = model.graph

    @cache
    def taken() -> set[str]:
        made = (name for node in graph.node for name in node.output)
        return {*made, *(x.name for x in graph.input), *(x.name for x in graph.initializer)}

    def new_name(wanted: str) -> str:
        name = next(name for n in count(1) if (name := wanted if n == 1 else f"{wanted}_{n}") not in taken())
        taken().add(name)
        return name

    for x in graph.input:
        if x.type.optional_type.elem_type.HasField("tensor_type"):  # a kmodel's inputs are always there
            x.type.ParseFromString(x.type.optional_type.elem_type.SerializeToString())
    _part_coin_tosses(graph, new_name)
    return end_at_raw_head(model, new_name)


def _part_coin_tosses(graph: GraphProto, new_name: Callable[[str], str]) -> None:
    """Bernoulli becomes a uniform draw, which can be an input, and a comparison with the probabilities."""
    for place in reversed([place for place, node in enumerate(graph.node) if node.op_type == "Bernoulli"]):
        toss = graph.node[place]
        if toss.domain not in ("", "ai.onnx") or len(toss.input) != 1 or len(toss.output) != 1:
            continue
        (chance,), (y,) = toss.input, toss.output
        draw, won = new_name(f"{y}/uniform"), new_name(f"{y}/won")
        to = [AttributeProto(name="to", type=a.type, i=a.i) for a in toss.attribute if a.name == "dtype"]
        op, operands = ("Cast", [won]) if to else ("CastLike", [won, chance])
        toss.CopyFrom(NodeProto(name=toss.name, op_type=op, input=operands, output=[y], attribute=to))
        graph.node.insert(place, NodeProto(op_type="Less", input=[draw, chance], output=[won]))
        graph.node.insert(place, NodeProto(op_type="RandomUniformLike", input=[chance], output=[draw]))
