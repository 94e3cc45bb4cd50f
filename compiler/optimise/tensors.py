"""A tensor graph on the e-graph: loading it, and running rules that are written in terms of Nodes.

The engine knows only classes and e-nodes. So that a rule can use `make` as any other code does, each matched class is
shown to it as a stand-in Node, which has a type and no operands. The Nodes that the rule returns are added back.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from functools import partial
from typing import Any

from compiler.egraph import Bindings, EGraph, ENode, Rewrite
from compiler.ir.graph import Graph, Node, post_order
from compiler.ir.ops import OPS, InvalidNode
from compiler.ir.ops.intervals import Range
from compiler.optimise.axes import VIEWS, as_arrange
from compiler.optimise.facts import Fact, Label, TensorAnalysis
from compiler.optimise.rule import HEAVY, Rule

STEP_FUNCTIONS = frozenset(
    ("floor", "ceil", "round", "sign", "cast", "floor_div", "mod", "floor_mod", "equal", "less", "less_equal")
)
SEEN_THROUGH = frozenset(("arrange", "reshape", "pad", "gather", "space_to_batch", "batch_to_space"))
"""Rules carry readers across these, so whoever reads the result may come to read the operand."""


class TensorEGraph(EGraph[Fact]):
    def __init__(self, graph: Graph, ranges: Mapping[str, Range]) -> None:
        super().__init__(TensorAnalysis())
        self._forms: dict[Hashable, Node] = {}
        self._stand_ins: dict[int, Node] = {}
        self._class_of: dict[Node, int] = {}
        for position, node in enumerate(graph.nodes):
            self._add_node(node)
            if node.name and not node.is_const:
                label = Label(node.op in ("transpose", "reshape"), position, node.name, node.source)
                self.learn(self._class_of[node], Fact(node.type, marker=ranges.get(node.name), label=label))
        self.roots = [self._class_of[y] for y in graph.outputs]
        self._origins = {node: node for node in self if node.op in HEAVY}
        """For every form of a convolution or matrix product, the source's."""
        self._mark_readers()
        self.rebuild()

    def fact_of(self, node: Node) -> Fact:
        """For a node of the source graph."""
        return self.facts[self.find(self._class_of[node])]

    def work(self, node: ENode) -> tuple[ENode, ...]:
        return (self._origins[node],) if node in self._origins else ()

    def _mark_readers(self) -> None:
        outputs = set(self.roots)
        for e_class, parents in reversed(self.parents.items()):
            fact = self.facts[e_class]
            if fact.constant:
                continue
            shared, brittle = len(parents) + (e_class in outputs) > 1, False
            for user in parents:
                after = self.facts[user.e_class]
                shared |= after.shared and user.op in SEEN_THROUGH
                passes = user.op == "arrange" or OPS[user.op].elementwise or OPS[user.op].moves
                brittle |= user.op in STEP_FUNCTIONS or (after.brittle and passes)
            self.facts[e_class] = fact._replace(shared=shared, brittle=brittle)

    def _add_node(self, node: Node) -> ENode | int:
        form = as_arrange(node)
        if node.inputs and form is node.inputs[0]:
            self._class_of[node] = self._class_of[form]
            return self._class_of[node]
        form = self._forms.setdefault((form.op, form.type, *form.attrs.items()), form)
        term = self.term(form.op, form, [self._class_of[x] for x in node.inputs] if form.inputs else ())
        self._class_of[node] = term.e_class
        return term

    def rewrite(self, rule: Rule) -> Rewrite:
        return Rewrite(rule.name, rule.pattern, partial(self._apply, rule), rule.retires)

    def _apply(self, rule: Rule, matched: ENode, bound: Bindings) -> ENode | int | None:
        fact = self.facts[self.find(matched.e_class)]
        if fact.constant or (rule.rounds and fact.brittle):
            return None
        try:
            result = rule.build(self._as_node(matched), **{name: self._as_node(part) for name, part in bound.items()})
        except InvalidNode:  # a tensor over the size limit, or a form that is invalid at some open size
            return None
        if result is None or result.type != fact.type:
            return None
        new = post_order([result], self._class_of)
        if not new:
            return self._class_of[result]
        terms = [self._add_node(node) for node in new[:-1]]
        term = self._held_alike(matched, result) or self._add_node(result)
        self._class_of[result] = term if isinstance(term, int) else term.e_class
        self._pass_down(fact, result, new)
        origin = next((self._origins[n] for n in (matched, *bound.values()) if n in self._origins), None)
        for added in (*terms, term):
            if origin and isinstance(added, ENode) and added.op in HEAVY:
                self._origins.setdefault(added, origin)
        if isinstance(term, ENode) and term.op in VIEWS:
            self._equate_operands(term, matched.e_class)
        return term

    def _equate_operands(self, view: ENode, e_class: int) -> None:
        """Equal views have equal operands. Without this, x = relu(x) in one layout unrolls for ever in another."""
        operand = self.find(view.children[0])
        for other in self.classes[self.find(e_class)]:
            if other.data is view.data and self.facts[self.find(other.children[0])].type == self.facts[operand].type:
                self.union(operand, other.children[0])
                return

    def _held_alike(self, matched: ENode, result: Node) -> ENode | None:
        """A node of the class that is `result`, but for constants that were folded in another order."""
        if not any(x.is_const for x in result.inputs):
            return None
        wanted = [None if x.is_const else self.find(self._class_of[x]) for x in result.inputs]
        for node in self.classes[self.find(matched.e_class)]:
            if node.op == result.op and node is not matched and node.data.attrs == result.attrs:
                operands = [None if self.facts[c].constant else c for c in map(self.find, node.children)]
                if operands == wanted:
                    return node
        return None

    def _pass_down(self, fact: Fact, result: Node, new: list[Node]) -> None:
        """Tells the tensors that a rule made how their result is read."""
        if not (fact.shared or fact.brittle):
            return
        shared = {result} if fact.shared else set()
        for node in reversed(new):
            if node in shared and (node.op in SEEN_THROUGH or node.op in ("concat", "transpose")):
                shared.update(node.inputs)
            if not node.is_const:
                self.learn(self._class_of[node], Fact(node.type, shared=node in shared, brittle=fact.brittle))

    def _as_node(self, part: Any) -> Any:
        if type(part) is ENode:
            node = Node(part.op, tuple(map(self._stand_in, part.children)), part.data.attrs, part.data.type)
            self._class_of[node] = part.e_class
            return node
        if type(part) is tuple:
            return tuple(map(self._as_node, part))
        return None if part is None else self._stand_in(part)

    def _stand_in(self, e_class: int) -> Node:
        """One Node for each class, so that rules can tell equal tensors by identity."""
        e_class = self.find(e_class)
        fact = self.facts[e_class]
        node = fact.constant or self._stand_ins.get(e_class)
        if node is None:
            node = self._stand_ins[e_class] = Node("class", (), {}, fact.type)
        self._class_of[node] = e_class
        return node
