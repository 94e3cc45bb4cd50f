"""Patterns. Matching one against a class gives every way to extend the bindings so far."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import Any, Protocol

from compiler.egraph.graph import EGraph, ENode

Bindings = dict[str, Any]
"""By name: a class for a Var, an ENode for an Op, and a tuple of those under Each."""


class Pattern(Protocol):
    depth: int
    """How many nodes lie on its longest path."""

    def match(self, egraph: EGraph, e_class: int, bound: Bindings) -> list[Bindings]: ...


class Var:
    """A class whose fact passes `where` and that holds `holding`. A name that is used twice means one class."""

    def __init__(self, name: str = "", where: Callable[[Any], object] | None = None, holding: Pattern | None = None):
        self.name, self.where, self.holding = name, where, holding
        self.depth = holding.depth if holding else 0

    def match(self, egraph: EGraph, e_class: int, bound: Bindings) -> list[Bindings]:
        if bound.get(self.name, e_class) != e_class or (self.where and not self.where(egraph.facts[e_class])):
            return []
        if self.name and self.name not in bound:
            bound = {**bound, self.name: e_class}
        return self.holding.match(egraph, e_class, bound) if self.holding else [bound]


class Either:
    """Any of several spellings. A name that the matching one lacks stays unbound."""

    def __init__(self, *options: Pattern) -> None:
        self.options = options
        self.depth = max(option.depth for option in options)

    def match(self, egraph: EGraph, e_class: int, bound: Bindings) -> list[Bindings]:
        return [found for option in self.options for found in option.match(egraph, e_class, bound)]


class Some:
    """In place of a node's operands: any one of them matches. Of matches that are `alike`, only the first counts."""

    def __init__(self, operand: Pattern, alike: Callable[[Bindings], Hashable] = id) -> None:
        self.operand, self.alike, self.depth = operand, alike, operand.depth

    def match_all(self, egraph: EGraph, children: tuple[int, ...], bound: Bindings) -> list[Bindings]:
        firsts: dict[Hashable, Bindings] = {}
        for child in dict.fromkeys(children):
            for found in self.operand.match(egraph, child, bound):
                firsts.setdefault(self.alike(found), found)
        return list(firsts.values())


class Each:
    """In place of a node's operands: all match. Names bind tuples, with None where an operand leaves one unbound.

    Only each operand's first match counts, because their product would be exponential.
    """

    def __init__(self, operand: Pattern) -> None:
        self.operand, self.depth = operand, operand.depth

    def match_all(self, egraph: EGraph, children: tuple[int, ...], bound: Bindings) -> list[Bindings]:
        firsts = []
        for child in children:
            if not (found := self.operand.match(egraph, child, {})):
                return []
            firsts.append(found[0])
        names = dict.fromkeys(name for first in firsts for name in first)
        return [bound | {name: tuple(first.get(name) for first in firsts) for name in names}]


class Op:
    """A node of one of `ops` that passes `where`. With no operands given, any will do."""

    def __init__(
        self,
        ops: str | Iterable[str],
        *operands: Pattern | Some | Each,
        name: str = "",
        where: Callable[[ENode], object] | None = None,
        any_order: bool = False,
    ) -> None:
        self.ops = dict.fromkeys([ops] if isinstance(ops, str) else ops)
        self.operands: tuple[Any, ...] = operands
        self.name, self.where, self.any_order = name, where, any_order
        self.variadic = bool(operands) and isinstance(operands[0], Some | Each)
        self.depth = 1 + max((operand.depth for operand in operands), default=0)

    def match(self, egraph: EGraph, e_class: int, bound: Bindings) -> list[Bindings]:
        found: list[Bindings] = []
        for node in egraph.classes[e_class]:
            if node.op in self.ops and not node.retired:
                found += self.match_node(egraph, node, bound)
        return found

    def match_node(self, egraph: EGraph, node: ENode, bound: Bindings) -> list[Bindings]:
        if self.where and not self.where(node):
            return []
        if self.name:
            if bound.get(self.name, node) is not node:
                return []
            bound = {**bound, self.name: node}
        if self.variadic:
            return self.operands[0].match_all(egraph, node.children, bound)
        if not self.operands:
            return [bound]
        if len(self.operands) != len(node.children):
            return []
        found = self._match_in_order(egraph, node.children, bound)
        if self.any_order and node.children[0] != node.children[-1]:
            found += self._match_in_order(egraph, node.children[::-1], bound)
        return found

    def _match_in_order(self, egraph: EGraph, children: tuple[int, ...], bound: Bindings) -> list[Bindings]:
        found = [bound]
        for operand, child in zip(self.operands, children, strict=True):
            if len(found) == 1:
                found = operand.match(egraph, child, found[0])
            else:
                found = [longer for partial in found for longer in operand.match(egraph, child, partial)]
            if not found:
                break
        return found
