"""Restates a subgraph that reads and writes variables as one that takes their values and makes their next ones.

This is SSA form. Each write makes a new tensor, and each read copies the latest:

    y = READ_VARIABLE(handle)              y = READ_VARIABLE(count)         count is a further input
    ASSIGN_VARIABLE(handle, y + 1)         count_next = ASSIGN_VARIABLE(y + 1)

A loop or branch that touches a variable gets it as a further argument and result. A variable that only CALL_ONCE writes
is a constant. The state of a built-in recurrent layer, which it overwrites in place, is treated alike.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from compiler.errors import CompileError
from compiler.importers.tflite.flatbuffer import damaged
from compiler.importers.tflite.lowering import MAX_INLINED, MAX_NESTING, Lowering, enter, leave
from compiler.importers.tflite.model import Operator, Subgraph, Tensor
from compiler.importers.tflite.operation import BUILDERS, Operation, builds
from compiler.importers.tflite.refusals import RECURRENT
from compiler.importers.tflite.schema import CALLEES
from compiler.importers.translation import MALFORMED
from compiler.ir.graph import Node
from compiler.ir.ops import InvalidNode, const
from compiler.ir.ops.registry import require
from compiler.ir.types import F32, I32

Key = tuple[str, str]
"""A variable's container and name."""
READ, ASSIGN = "READ_VARIABLE", "ASSIGN_VARIABLE"
MAX_VISITS = 20 * MAX_INLINED
_NO_DATA = np.empty(0, np.uint8)
_EXPORT = "Export it with its state as plain inputs and outputs."

BUILDERS["VAR_HANDLE"] = lambda op: const(0, I32)  # it may still be passed to a loop, where nothing reads it
BUILDERS["CALL_ONCE"] = lambda op: op.lowering.call(op.options["initialiser"], [])


@builds(READ, ASSIGN)
def _copy(op: Operation) -> Node:
    """A variable holds bytes, so a reader with another scale sees another value."""
    source, target = op.operator.inputs[0], op.operator.outputs[0]
    if source and source.grid and target.grid and source.grid != target.grid:
        return enter(target, leave(source, op[0]))
    op.settled = bool(source and source.grid and target.grid)
    return op[0]


@dataclass(frozen=True)
class Variable:
    before: Tensor
    after: Tensor
    stored: Key | Tensor
    """What the file calls it: a layer's state is a tensor."""
    initial: float = 0
    offset: np.ndarray | None = None
    """Initial values that are not all alike. The ports then hold the difference from these, which starts at 0."""


def without_variables(main: Subgraph, lowering: Lowering, layer_state: str) -> tuple[Subgraph, list[Variable]]:
    """Raises CompileError."""
    rewriter = _Rewriter(main, lowering)
    operators = rewriter.with_layer_state(main.operators, layer_state)
    if any(op.name in (READ, ASSIGN) for graph in lowering.subgraphs for op in graph.operators):
        operators = rewriter.with_resources(operators)
    return replace(main, tensors=[*main.tensors, *rewriter.tensors], operators=operators), rewriter.variables


def _operator(name: str, inputs: Sequence[Tensor], output: Tensor, **options: int) -> Operator:
    return Operator(name, False, tuple(inputs), (output,), {"activation": 0, **options})


class _Rewriter:
    def __init__(self, main: Subgraph, lowering: Lowering) -> None:
        self.tensors: list[Tensor] = []
        self.variables: list[Variable] = []
        self._lowering, self._names = lowering, {tensor.name for tensor in main.tensors}
        self._keys: dict[Tensor, Key] = {}
        self._patterns: dict[Key, Tensor] = {}
        self._visits = 0.0

    def _like(self, pattern: Tensor, name: str) -> Tensor:
        unique = name
        while unique in self._names:
            unique = f"{unique}_{len(self._names)}"
        self._names.add(unique)
        plain = replace(pattern, name=unique, signature=pattern.shape, data=_NO_DATA, is_variable=False, sparsity=None)
        self.tensors.append(plain)
        return plain

    def with_layer_state(self, operators: Sequence[Operator], choice: str) -> list[Operator]:
        """Converters mark a layer over a whole sequence as stateful even if it is not, so that needs asking for."""
        first: dict[Tensor, Tensor] = {}
        latest: dict[Tensor | None, Tensor] = {}
        rewritten = list(operators)
        for place, op in enumerate(operators):
            if op.name in RECURRENT and (choice == "carry" or (choice == "auto" and "SEQUENCE" not in op.name)):
                held = {at: x for at, x in enumerate(op.inputs) if x and x.is_variable}
                for x in (x for x in held.values() if x not in first):
                    self._names.discard(x.name)
                    first[x] = latest[x] = self._like(x, x.name)
                inputs = tuple(latest.get(x, x) for x in op.inputs)
                latest |= {x: self._like(x, f"{x.name}_next") for x in held.values()}
                outputs = (*op.outputs, *(latest[x] for x in held.values()))
                rewritten[place] = replace(op, inputs=inputs, outputs=outputs, carried=tuple(held))
        self.variables += [Variable(before, latest[x], x) for x, before in first.items()]
        return rewritten

    def with_resources(self, operators: Sequence[Operator]) -> list[Operator]:
        accesses = list(self._accesses(operators))
        written = {key for key, op in accesses if op.name == ASSIGN}
        for key, op in sorted(accesses, key=lambda access: access[1].name != READ):
            self._patterns.setdefault(key, self._value(op))
        first = {key: self._version(key, "") for key in self._patterns}
        latest, initialisers, head, tail = dict(first), self._initialisers(operators), [], []
        body = self._rewrite([op for op in operators if op.name != "CALL_ONCE"], latest)
        for key, before in first.items():
            try:
                if key in written:
                    opening, closing = self._ports(key, before, latest[key], initialisers.get(key))
                    head += opening
                    tail.append(closing)
                    continue
                require(key in initialisers, "nothing sets it")
            except (InvalidNode, *MALFORMED) as error:  # only an output that depends on it must fail
                before.oddity = f"is a variable, and {error}. {_EXPORT.rstrip('.')}"
            head.append(_operator("CALL_ONCE", [], before, initialiser=initialisers.get(key, 0)))
        return head + body + tail

    def _ports(self, key: Key, first: Tensor, last: Tensor, initialiser: int | None) -> tuple[list[Operator], Operator]:
        """Notes a variable that is state. Returns the operators after its input, and the one before its output."""
        if initialiser is None:
            self._lowering.reserve(first.shape)
        start = np.zeros(first.shape, F32) if initialiser is None else self._lowering.call(initialiser, [])[0].array
        first.shape = first.signature = start.shape
        if not start.size or start.min() == start.max():
            after = self._like(first, f"{first.name}_next")
            self.variables.append(Variable(first, after, key, float(start.flat[0]) if start.size else 0))
            return [], _operator(ASSIGN, [last], after)
        require(first.type in ("FLOAT32", "INT32", "INT64"), f"a state of {first.type} must start from one value")
        before, after, offset = (self._like(first, f"{first.name}_{end}") for end in ("change", "change_next", "start"))
        offset.data = np.frombuffer(start.tobytes(), np.uint8)
        self.variables.append(Variable(before, after, key, offset=start))
        return [_operator("ADD", [before, offset], first)], _operator("SUB", [last, offset], after)

    def _initialisers(self, operators: Sequence[Operator]) -> dict[Key, int]:
        """For each variable that CALL_ONCE sets, a subgraph that gives only its value."""
        found = {}
        for call in (op for op in operators if op.name == "CALL_ONCE"):
            graph, values = self._subgraph(call.options["initialiser"]), dict[Key, Tensor]()
            for key, op in self._accesses(graph.operators):
                self._patterns.setdefault(key, self._value(op))
            steps = self._rewrite(graph.operators, values)
            makers = {y: place for place, op in enumerate(steps) for y in op.outputs}
            for key, value in values.items():
                pending, needed = [value], set[int]()
                for x in pending:
                    if x in makers and makers[x] not in needed:
                        needed.add(makers[x])
                        pending += filter(None, steps[makers[x]].inputs)
                self._visit(len(pending))
                found[key] = self._lowering.add(Subgraph((), (), [value], [steps[place] for place in sorted(needed)]))
        return found

    def _rewrite(self, operators: Sequence[Operator], latest: dict[Key, Tensor]) -> list[Operator]:
        """Updates `latest`, which has each variable's present value."""
        rewritten = []
        for op in operators:
            keys = list(dict.fromkeys(key for key, _ in self._accesses([op])))
            if op.name == ASSIGN:
                latest[keys[0]] = self._version(keys[0], "_written")
                op = _operator(ASSIGN, [self._value(op)], latest[keys[0]])
            elif unset := [key for key in keys if key not in latest]:
                raise CompileError(f'The model reads the variable "{unset[0][1]}" before it is set. {_EXPORT}')
            elif op.name == READ:
                op = replace(op, inputs=(latest[keys[0]],))
            elif keys:
                op = self._threaded(op, keys, latest)
            rewritten.append(op)
        return rewritten

    def _threaded(self, call: Operator, keys: Sequence[Key], latest: dict[Key, Tensor]) -> Operator:
        options = dict(call.options)
        for role, graph in self._callees(call):
            given = {key: self._version(key, "_passed") for key in keys}
            operators = self._rewrite(graph.operators, inner := dict(given))
            if role == "condition" and inner != given:
                raise CompileError(f"The condition of a loop in the model writes a variable. {_EXPORT}")
            outputs = graph.outputs if role == "condition" else [*graph.outputs, *inner.values()]
            options[role] = self._lowering.add(Subgraph((), [*graph.inputs, *given.values()], outputs, operators))
        inputs = (*call.inputs, *(latest[key] for key in keys))
        latest |= {key: self._version(key, "_returned") for key in keys}
        return replace(call, inputs=inputs, outputs=(*call.outputs, *(latest[key] for key in keys)), options=options)

    def _accesses(self, operators: Sequence[Operator], depth: int = 0) -> Iterator[tuple[Key, Operator]]:
        """The reads and writes, those in loops and branches too. Notes which variable each handle stands for."""
        self._visit(len(operators) + 1 if depth <= MAX_NESTING else np.inf)
        for op in operators:
            if op.name == "VAR_HANDLE":
                self._keys |= dict.fromkeys(op.outputs, (op.options["container"] or "", op.options["name"] or ""))
            elif op.name in (READ, ASSIGN):
                if not op.inputs or op.inputs[0] not in self._keys:
                    raise CompileError(f"The file does not say which variable one {op.name} means. {_EXPORT}")
                yield self._keys[op.inputs[0]], op
            for _, graph in self._callees(op):
                yield from self._accesses(graph.operators, depth + 1)

    def _callees(self, call: Operator) -> Iterator[tuple[str, Subgraph]]:
        for role in CALLEES.get(call.name, ()):
            graph, arguments = self._subgraph(call.options[role]), call.inputs[call.name == "IF" :]
            for names in (graph.inputs, call.outputs) if role == "body" else (graph.inputs,):
                self._keys |= {new: self._keys[x] for new, x in zip(names, arguments, strict=False) if x in self._keys}
            yield role, graph

    def _version(self, key: Key, ending: str) -> Tensor:
        return self._like(self._patterns[key], (key[1] or "variable") + ending)

    def _subgraph(self, index: int) -> Subgraph:
        if not 0 < index < len(self._lowering.subgraphs):
            raise damaged(f"it calls subgraph {index}, which is not there")
        return self._lowering.subgraphs[index]

    @staticmethod
    def _value(access: Operator) -> Tensor:
        value = next(iter(access.outputs if access.name == READ else access.inputs[1:]), None)
        if value is None:
            raise damaged(f"one {access.name} has no value")
        return value

    def _visit(self, operators: float) -> None:
        self._visits += operators
        if self._visits > MAX_VISITS:
            raise CompileError(f"The model's variables lie in too many nested loops and branches. {_EXPORT}")
