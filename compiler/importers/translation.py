"""Walks a source model: builds the nodes that the outputs need, and gathers all that cannot be built."""

from __future__ import annotations

import difflib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from compiler.errors import CompileError, quoted
from compiler.importers import soundness
from compiler.importers.cuts import Cuts, find_cuts
from compiler.importers.data_sizes import stand_ins_behind
from compiler.importers.node_limit import NodeCount
from compiler.importers.source import DEPENDS_ON_DATA, NeedsFixedSize, SourceModel, SourceNode, Unsupported
from compiler.ir.dims import Dim
from compiler.ir.graph import Graph, Node, post_order
from compiler.ir.ops import InvalidNode, make
from compiler.ir.types import TensorType
from compiler.report.origins import ImportedNode

MAX_RANK = 8
MAX_LISTED_NODES = 200

_LONG_FORMULA = re.compile(r"\({5,}[^\s,\]]+")

MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
"""What a builder raises on operands or attributes that the format's specification does not allow."""


@dataclass(frozen=True)
class Failure:
    node: SourceNode
    reason: str
    unsupported: bool
    """If not, the node is invalid, at least at these input shapes."""
    needs_fixed_size: bool = False


@dataclass
class Translation:
    source: SourceModel
    output_names: Sequence[str]
    inputs: list[Node] = field(default_factory=list)
    values: dict[str, Node] = field(default_factory=dict)
    failures: list[Failure] = field(default_factory=list)
    unbuilt: list[SourceNode] = field(default_factory=list)
    """The nodes that failed, and all that depend on them."""
    needed: list[SourceNode] = field(default_factory=list)
    """The nodes behind the outputs, operands first."""

    def graph(self) -> Graph:
        """Raises one CompileError for all the failures."""
        if self.failures:
            cuts = self.cuts()
            raise CompileError(self._explain(cuts), cuts.fix)
        outputs = []
        for name in self.output_names:
            if name not in self.values:
                raise CompileError(f'The tensor "{name}" cannot be an output: its node does not compute it here.')
            try:
                outputs.append(self.source.leave(name, self.values[name]))
            except InvalidNode as error:
                raise CompileError(f'Output "{name}": {error}.') from None
        return Graph(tuple(self.inputs), tuple(outputs), tuple(self.output_names))

    def cuts(self) -> Cuts:
        """No cut is offered if it is the model or its sizes that need mending."""
        if not self.failures or any(f.needs_fixed_size or not f.unsupported for f in self.failures):
            return Cuts()
        failed = [failure.node for failure in self.failures]
        return find_cuts(self.source, self.output_names, self.needed, failed, self.values)

    def imported_nodes(self) -> list[ImportedNode]:
        def described(node: SourceNode) -> ImportedNode:
            made = {name: self.values[name] for name in node.outputs if name in self.values}
            if all(y.is_const or y.op == "dims" for y in made.values()):
                return ImportedNode(node.name, node.op, node.inputs, node.outputs, "constant" if made else "unused")
            is_idle = all(y.name != name for name, y in made.items())
            return ImportedNode(node.name, node.op, node.inputs, node.outputs, "no-op" if is_idle else None)

        needed = set(map(id, self.needed))
        return list(map(described, [*self.needed, *(node for node in self.source.nodes if id(node) not in needed)]))

    @property
    def _is_static(self) -> bool:
        return all(x.type.is_static for x in self.inputs)

    def _explain(self, cuts: Cuts) -> str:
        lines = [f'{f.node.op} "{f.node.name}": {_LONG_FORMULA.sub("(open)", f.reason)}.' for f in self.failures]
        if len(lines) > MAX_LISTED_NODES:
            ops = ", ".join(dict.fromkeys(f.node.op for f in self.failures[MAX_LISTED_NODES:]))
            lines[MAX_LISTED_NODES:] = [f"And {len(lines) - MAX_LISTED_NODES} more: {ops}."]
        if len(lines) > 1:
            lines = [f"{len(self.failures)} nodes cannot be compiled:", *(f"  {line}" for line in lines)]
        if any(f.needs_fixed_size for f in self.failures):
            lines.append("Give that dimension one size, with shape_bucket_fix_var_map or input_shapes.")
        elif all(f.unsupported for f in self.failures):
            lines.append(cuts.advice())
        elif not self._is_static:
            lines.append("The model must be valid at every size in its ranges: check their min and step.")
        return "\n".join(lines)


def translate(source: SourceModel, shapes: Mapping[str, tuple[Dim, ...]], output_names: Sequence[str]) -> Translation:
    """`output_names` may be empty, for the model's own outputs. What reads an input with no shape is left unbuilt."""
    result = Translation(source, list(output_names) or [y.name for y in source.outputs])
    if not result.output_names:
        raise CompileError("The model has no outputs. Export it again, or set output_names.")
    values, count = result.values, NodeCount(len(source.nodes))
    for x in source.inputs:
        if x.name in shapes:
            try:
                if len(shapes[x.name]) > MAX_RANK:
                    raise Unsupported(f"it has {len(shapes[x.name])} axes, and a kmodel allows {MAX_RANK}")
                result.inputs.append(make("input", name=x.name, type=TensorType(x.dtype, shapes[x.name])).named(x.name))
                values[x.name] = source.enter(x.name, result.inputs[-1])
            except InvalidNode as error:
                raise CompileError(f'Input "{x.name}": {error}.') from None
    sound: set[Node] = set()
    result.needed = _needed_nodes(source, result.output_names, values)
    for node in result.needed:
        if node.refusal:
            result.failures.append(Failure(node, node.refusal, unsupported=True))
        elif all(name in values for name in node.inputs if name):
            try:
                built = source.build(node, [values[name] if name else None for name in node.inputs])
                count.add(fresh := list(post_order(filter(None, built), sound)))
                for new in fresh:
                    soundness.check(new)
                    sound.add(new)
            except soundness.SpoiltWeight as error:
                names = quoted(_spoilt_constants(source, node, values))
                reason = f"there is {error} in its weights ({names}). Training diverged, or a conversion overflowed: "
                result.failures.append(Failure(node, reason + "export a sound checkpoint", unsupported=False))
            except InvalidNode as error:
                reason = "; ".join(dict.fromkeys([str(error), *node.inner_refusals]))
                result.failures.append(
                    Failure(node, reason, isinstance(error, Unsupported), isinstance(error, NeedsFixedSize))
                )
            except MemoryError as error:
                error.add_note(f'It ran out while reading {node.op} "{node.name}", which makes {quoted(node.outputs)}.')
                raise
            except MALFORMED as error:
                result.failures.append(Failure(node, f"its operands or attributes are malformed ({error})", False))
            else:
                for name, y in zip(node.outputs, built, strict=False):
                    if name and y is not None:
                        values.setdefault(name, y.named(name, node.name))  # input_names may have taken one result
                result.inputs += [y for y in built if y and "draw" in y.attrs and y not in result.inputs]
                if all(name in values for name in node.outputs if name):
                    continue
                result.failures.append(Failure(node, "not all of its outputs can be computed", unsupported=True))
        elif node.inner_refusals:
            result.failures.append(Failure(node, "; ".join(node.inner_refusals), unsupported=True))
        result.unbuilt.append(node)
    while lasting := stand_ins_behind([*result.output_names, *(x for n in result.unbuilt for x in n.inputs)], values):
        _refuse_after_all(result, lasting)
    return result


def _refuse_after_all(result: Translation, names: set[str]) -> None:
    """Takes back the nodes that make these tensors, and all that depend on them."""
    failures, unbuilt = {id(failure.node): failure for failure in result.failures}, set(map(id, result.unbuilt))
    gone: set[str] = set()
    for node in result.needed:
        if not gone.isdisjoint(node.inputs):
            if not node.refusal:
                failures.pop(id(node), None)
        elif names.isdisjoint(node.outputs):
            continue
        else:
            failures[id(node)] = Failure(node, DEPENDS_ON_DATA, unsupported=True)
        unbuilt.add(id(node))
        gone.update(filter(None, node.outputs))
    for name in gone:
        result.values.pop(name, None)
    result.failures = [failures[id(node)] for node in result.needed if id(node) in failures]
    result.unbuilt = [node for node in result.needed if id(node) in unbuilt]


def _spoilt_constants(source: SourceModel, node: SourceNode, values: Mapping[str, Node]) -> list[str]:
    """The file's own constants behind a node's weights: those that are not finite, or else all of them."""
    makers = {name: maker for maker in source.nodes for name in maker.outputs}
    pending, stored = [name for name in node.inputs if name in values and values[name].is_const], {}
    seen = set(pending)
    for name in pending:
        operands = [x for x in makers[name].inputs if x in values and values[x].is_const] if name in makers else []
        pending += [x for x in operands if x not in seen]
        seen.update(operands)
        if not operands:
            stored[name] = soundness.is_finite(values[name])
    return [name for name, is_finite in stored.items() if not is_finite] or list(stored) or list(node.outputs[:1])


def _needed_nodes(source: SourceModel, outputs: Sequence[str], values: dict[str, Node]) -> list[SourceNode]:
    """The nodes behind `outputs`, operands first. Puts the constants that they read into `values`."""
    makers = {name: index for index, node in enumerate(source.nodes) for name in node.outputs if name}
    given = {x.name for x in source.inputs}
    order: list[int] = []
    finished: dict[int, bool] = {}
    stack = [(name, False) for name in reversed(outputs)]
    while stack:
        name, expanded = stack.pop()
        if name in given or name in values:
            continue
        index = makers.get(name)
        if index is None:
            try:
                constant = source.constant(name)
            except InvalidNode as error:
                raise CompileError(f'Constant "{name}": {error}.') from None
            if constant is None:
                raise _missing(name, name in outputs, list(makers))
            values[name] = constant.named(name)
        elif expanded:
            finished[index] = True
            order.append(index)
        elif index not in finished:
            finished[index] = False
            stack.append((name, True))
            stack += [(operand, False) for operand in reversed(source.nodes[index].inputs) if operand]
        elif not finished[index]:
            raise CompileError(f'The model is damaged: the tensor "{name}" depends on itself. Export it again.')
    return [source.nodes[index] for index in order]


def _missing(name: str, is_output: bool, tensors: list[str]) -> CompileError:
    if not is_output:
        return CompileError(f'The model is damaged: a node reads "{name}", which nothing makes. Export it again.')
    nearest = difflib.get_close_matches(name, tensors, cutoff=0.4) or tensors[-3:]
    hint = f" It has {quoted(nearest)}." if nearest else ""
    return CompileError(f'The model has no tensor "{name}" to output; output_names takes tensors, not nodes.{hint}')
