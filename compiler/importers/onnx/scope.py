"""Builds one ONNX node: by its builder, or by spelling out a local function, a subgraph or ONNX's own definition."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

from compiler.importers.files import OpenNeighbour
from compiler.importers.onnx import definitions, masked
from compiler.importers.onnx.call import BUILDERS, Call
from compiler.importers.onnx.proto import AttributeProto, FunctionProto, GraphProto, NodeProto, TensorProto
from compiler.importers.onnx.sequences import SEQUENCE, TAKE_SEQUENCES
from compiler.importers.onnx.tensors import read_tensor
from compiler.importers.source import DEPENDS_ON_DATA, Unsupported
from compiler.ir.graph import Node
from compiler.ir.ops import InvalidNode, const
from compiler.ir.ops.registry import require

MAX_NESTING = 32
MAX_UNROLLED_NODES = 100_000
MAX_SEARCHED_NODES = 1000
MAX_INNER_REFUSALS = 10
MAX_NEW_CONSTANT_BYTES = 256 << 20
"""What folding may add to the model's own constants."""
MAX_STORED_BYTES = 2 << 30

REFUSALS = {
    **dict.fromkeys(("NonMaxSuppression", "Unique"), DEPENDS_ON_DATA),
    "Multinomial": "it draws random classes; make uniform numbers an input of the model, and choose by those",
}
_REFUSED_DOMAINS = {
    "com.microsoft.nchwc.": "ONNX Runtime's optimiser wrote it for one kind of processor. Compile the original model, "
    "or save it at the level ORT_ENABLE_EXTENDED",
}

_ATTRIBUTES: dict[int, Callable[[AttributeProto], Any]] = {
    AttributeProto.FLOAT: lambda a: a.f,
    AttributeProto.INT: lambda a: a.i,
    AttributeProto.STRING: lambda a: a.s.decode(errors="replace"),
    AttributeProto.GRAPH: lambda a: a.g,
    AttributeProto.FLOATS: lambda a: list(a.floats),
    AttributeProto.INTS: lambda a: list(a.ints),
    AttributeProto.STRINGS: lambda a: [s.decode(errors="replace") for s in a.strings],
}


def op_name(domain: str, op: str, overload: str = "") -> str:
    prefix = "" if domain in ("", "ai.onnx") else f"{domain}."
    return f"{prefix}{op}:{overload}" if overload else f"{prefix}{op}"


def opset_of(imports: Iterable[Any], default: int) -> int:
    return next((entry.version for entry in imports if entry.domain in ("", "ai.onnx")), default)


def captures(node: NodeProto) -> list[str]:
    """The tensors around a node that its subgraphs read."""
    read: dict[str, None] = {}
    for graph in (a.g for a in node.attribute if a.type == AttributeProto.GRAPH):
        own = {"", *(x.name for x in graph.input), *(x.name for x in graph.initializer)}
        own.update(name for inner in graph.node for name in inner.output)
        names = [name for inner in graph.node for name in (*inner.input, *captures(inner))]
        read.update((name, None) for name in (*names, *(y.name for y in graph.output)) if name not in own)
    return list(read)


def _inner(node: NodeProto, op: str, clause: str) -> str:
    return f'its inner {op} "{node.name or next(iter(node.output), "")}": {clause}'


@dataclass
class Library:
    """What all the scopes of a model share."""

    functions: Mapping[str, FunctionProto]
    open_neighbour: OpenNeighbour
    stored_types: dict[str, int] = field(default_factory=dict)
    stored: dict[int, tuple[TensorProto, Node]] = field(default_factory=dict)
    """By the message's id, so that a loop reads its weights once. Holding the message keeps that id its own."""
    stand_ins: dict[Node, Node] = field(default_factory=dict)
    """NonZero's result for each mask, since all its uses must agree on the number of rows."""
    stored_bytes: int = 0
    new_bytes: int = 0
    unrolled: int = 0

    def refusal(self, op: str) -> str:
        if op in self.functions or op in BUILDERS or op in definitions.OPS:
            return ""
        if reason := _REFUSED_DOMAINS.get(op[: op.rfind(".") + 1]):
            return reason
        return REFUSALS.get(op, "it is a custom op" if "." in op else "this op is not supported")

    def inner_refusals(self, proto: NodeProto) -> tuple[str, ...]:
        """Of the nodes in its subgraphs and in the local functions that it calls, up to a few."""
        found, entered, pending = [], set(), [proto]
        for node in islice(pending, MAX_SEARCHED_NODES):
            op = op_name(node.domain, node.op_type, node.overload)
            if node is not proto and (refusal := self.refusal(op)):
                found.append(_inner(node, op, refusal))
            pending += [inner for a in node.attribute if a.type == AttributeProto.GRAPH for inner in a.g.node]
            if op in self.functions and op not in entered:
                entered.add(op)
                pending += self.functions[op].node
        return tuple(found[:MAX_INNER_REFUSALS])

    def constant(self, tensor: TensorProto, name: str) -> Node:
        if id(tensor) not in self.stored:
            self.stored[id(tensor)] = tensor, const(read_tensor(tensor, self.open_neighbour))
            self.stored_bytes += self.stored[id(tensor)][1].type.nbytes
            require(self.stored_bytes <= MAX_STORED_BYTES, "with it, the weights are over the limit of 2 GiB")
        self.stored_types[name] = tensor.data_type
        return self.stored[id(tensor)][1]

    def count_folded(self, results: Iterable[Node | None], operands: Sequence[Node | None]) -> None:
        """Folding is lazy, so this refuses a huge constant before it is allocated."""
        made = [y for y in results if y and y.is_const and y not in operands]
        size = sum(y.type.nbytes for y in made)
        # Weights may be widened to float32, scaled and turned; nothing honest multiplies them further.
        grown = size > 8 * sum(x.type.nbytes for x in operands if x) and size > MAX_NEW_CONSTANT_BYTES // 2
        if grown or self.new_bytes + size > MAX_NEW_CONSTANT_BYTES + 16 * self.stored_bytes:
            raise Unsupported(f"it would fold to a constant, {made[0].type}, that makes the model too large")
        self.new_bytes += size

    def count_unrolled(self, nodes: int) -> None:
        self.unrolled += nodes
        if self.unrolled > MAX_UNROLLED_NODES:
            raise Unsupported(f"loops and functions unroll to over {MAX_UNROLLED_NODES:,} nodes")


@dataclass(frozen=True)
class Scope:
    library: Library
    opset: int
    values: Mapping[str, Node | None]
    references: Mapping[str, Any] = field(default_factory=dict)
    """The attributes of the function call that we are inside."""
    prefix: str | None = ""
    """Put before the names of inner tensors. None leaves them unnamed, as they are not the user's."""
    depth: int = 0

    def stored_type(self, name: str) -> int | None:
        return self.library.stored_types.get(name)

    def true_places(self, mask: Node) -> Node:
        if self.depth or not mask.rank:
            raise Unsupported(DEPENDS_ON_DATA)
        known = self.library.stand_ins
        return known.get(mask) or known.setdefault(mask, masked.stand_in(mask, len(known) + 1))

    def build(self, proto: NodeProto, inputs: Sequence[Node | None], op: str) -> Sequence[Node | None]:
        if refusal := self.library.refusal(op):
            raise Unsupported(refusal)
        attrs = self._attributes(proto.attribute, proto.output[0] if proto.output else "")
        if op in self.library.functions:
            label = None if self.prefix is None else f"{self.prefix}{proto.name or proto.output[0]}/"
            return self._call(self.library.functions[op], proto, inputs, attrs, label)
        if op not in TAKE_SEQUENCES:
            require(not any(x and x.op == SEQUENCE for x in inputs), "it is given a sequence in place of a tensor")
        if op not in BUILDERS:
            return self.define(proto, inputs, attrs)
        built = BUILDERS[op](Call(proto, inputs, attrs, self.opset, self))
        results = [built] if isinstance(built, Node) else built
        if op != "Constant":
            self.library.count_folded(results, inputs)
        return results

    def define(
        self, proto: NodeProto, inputs: Sequence[Node | None], attrs: Mapping[str, Any]
    ) -> Sequence[Node | None]:
        return self._call(definitions.function(proto, inputs, attrs, self.opset), proto, inputs, attrs, None)

    def run(self, graph: GraphProto, arguments: Sequence[Node]) -> list[Node]:
        require(len(graph.input) >= len(arguments), f"its subgraph does not take {len(arguments)} inputs")
        own: dict[str, Node | None] = {
            t.name: self.library.constant(t, t.name).named(t.name) for t in graph.initializer
        }
        own.update(zip((x.name for x in graph.input), arguments, strict=False))
        inner = replace(self, values=ChainMap(own, self.values), depth=self.depth + 1)  # type: ignore[arg-type]
        results = inner._run_nodes(graph.node, [y.name for y in graph.output], own)
        return [y for y in results if y]

    def _attributes(self, attributes: Iterable[AttributeProto], output: str) -> dict[str, Any]:
        attrs = {}
        for a in attributes:
            if a.ref_attr_name:
                if a.ref_attr_name in self.references:
                    attrs[a.name] = self.references[a.ref_attr_name]
            elif a.type == AttributeProto.TENSOR:
                attrs[a.name] = self.library.constant(a.t, output)
            elif a.type in _ATTRIBUTES:
                attrs[a.name] = _ATTRIBUTES[a.type](a)
            else:
                raise Unsupported(f"its attribute {a.name} is of a kind that is not supported")
        return attrs

    def _call(
        self,
        function: FunctionProto,
        proto: NodeProto,
        inputs: Sequence[Node | None],
        attrs: Mapping[str, Any],
        prefix: str | None,
    ) -> list[Node | None]:
        own: dict[str, Node | None] = dict.fromkeys(function.input)
        own.update(zip(function.input, inputs, strict=False))
        references = {**self._attributes(function.attribute_proto, ""), **attrs}
        inner = Scope(
            self.library, opset_of(function.opset_import, self.opset), own, references, prefix, self.depth + 1
        )
        wanted = [formal if actual else "" for formal, actual in zip(function.output, proto.output, strict=False)]
        return inner._run_nodes(function.node, wanted, own)

    def _run_nodes(
        self, nodes: Sequence[NodeProto], outputs: Sequence[str], own: dict[str, Node | None]
    ) -> list[Node | None]:
        """Outputs are left unnamed, to take the name that they have outside."""
        require(self.depth <= MAX_NESTING, f"functions and subgraphs are nested over {MAX_NESTING} deep")
        self.library.count_unrolled(len(nodes) + 1)
        live, needed = set(outputs) - {""}, []
        for proto in reversed(nodes):
            if not live.isdisjoint(proto.output):
                live.update(filter(None, proto.input), captures(proto))
                needed.append(proto)
        for proto in reversed(needed):
            op = op_name(proto.domain, proto.op_type, proto.overload)
            try:
                results = self.build(proto, self._look_up(proto.input), op)
            except InvalidNode as error:
                if self.prefix is None or str(error).startswith("its inner"):
                    raise
                raise type(error)(_inner(proto, op, str(error))) from None
            for name, y in zip(proto.output, results, strict=False):
                if name and y:
                    keep = self.prefix is None or name in outputs
                    own[name] = y if keep else y.named(f"{self.prefix}{name}", f"{self.prefix}{proto.name or name}")
        return self._look_up(outputs)

    def _look_up(self, names: Sequence[str]) -> list[Node | None]:
        for name in names:
            require(not name or name in self.values, f'it reads "{name}", which nothing makes')
        return [self.values[name] if name else None for name in names]
