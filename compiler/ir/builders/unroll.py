"""Spells out recurrent layers as matrix products and elementwise ops, which the KPU can run."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from compiler.ir.builders.selection import window
from compiler.ir.graph import Graph, Node
from compiler.ir.ops import make, rebuild
from compiler.ir.ops.build import Operand

RECURRENT = ("lstm", "gru")
MAX_STEPS = 512
"""A longer layer stays a loop on the CPU: unrolled, its code would outweigh its weights."""


class Cell:
    """One time step of an `lstm` or `gru` node. A tensor has the same name in every step, and shares its range."""

    def __init__(self, node: Node) -> None:
        self.node = node
        x, w, r = node.inputs[:3]
        self.hidden = hidden = r.shape[1]
        recurrent = self._op("recurrent_weights", "transpose", r, perm=(1, 0))
        if node.op == "lstm":
            bias, *self.initial = node.inputs[3:]
            self.weights = [recurrent]
        else:
            bias, carried_bias, *self.initial = node.inputs[3:]
            gates, self.candidate_bias = (
                window(carried_bias, 0, 0, 2 * hidden),
                window(carried_bias, 0, 2 * hidden, hidden),
            )
            # Only the candidate's recurrent bias can lie under the reset gate; the rest joins the input's.
            folded = make("pad", gates, pads=((0, hidden),)) if node["reset_after"] else carried_bias
            bias = self._op("bias", "add", bias, folded)
            self.weights = [
                self._columns("gate_weights", recurrent, 0, 2),
                self._columns("candidate_weights", recurrent, 2, 1),
            ]
        product = self._op("input_product", "matmul", x, self._op("input_weights", "transpose", w, perm=(1, 0)))
        self.projection = self._op("projection", "add", product, bias)
        """The input's part of every gate at every step."""

    def label(self, part: str, node: Node) -> Node:
        return node.named(f"{self.node.name}/{part}", self.node.source)

    def _op(self, part: str, op: str, *operands: Operand, **attributes: Any) -> Node:
        return self.label(part, make(op, *operands, **attributes))

    def _columns(self, part: str, x: Node, first: int, count: int) -> Node:
        return self.label(part, window(x, 1, first * self.hidden, count * self.hidden))

    def step(self, projected: Node, states: Sequence[Node]) -> list[Node]:
        """The next states, the output first, from one step's [batch, gates] of `projection`."""
        return self._lstm(projected, *states) if self.node.op == "lstm" else self._gru(projected, *states)

    def run(self) -> Iterator[list[Node]]:
        """The states after each step of a layer whose length is static."""
        steps, batch, width = self.projection.type.fixed_shape
        rows = self._op("rows", "reshape", self.projection, shape=(steps * batch, width))
        states = self.initial
        for step in range(steps):
            states = self.step(self.label("step", window(rows, 0, step * batch, batch)), states)
            yield states

    def _lstm(self, projected: Node, h: Node, c: Node) -> list[Node]:
        op, columns = self._op, self._columns
        sums = op("sums", "add", projected, op("carried", "matmul", h, self.weights[0]))
        gates = op("gates", "sigmoid", columns("gate_sums", sums, 0, 3))
        candidate = op("candidate", "tanh", columns("candidate_sum", sums, 3, 1))
        kept = op("kept", "mul", columns("forget_gate", gates, 2, 1), c)
        c = op("cell", "add", kept, op("added", "mul", columns("input_gate", gates, 0, 1), candidate))
        return [op("hidden", "mul", columns("output_gate", gates, 1, 1), op("squashed", "tanh", c)), c]

    def _gru(self, projected: Node, h: Node) -> list[Node]:
        op, columns = self._op, self._columns
        sums = op("sums", "add", columns("gate_input", projected, 0, 2), op("carried", "matmul", h, self.weights[0]))
        gates = op("gates", "sigmoid", sums)
        update, reset = columns("update_gate", gates, 0, 1), columns("reset_gate", gates, 1, 1)
        if self.node["reset_after"]:
            recalled = op("biased", "add", op("recalled", "matmul", h, self.weights[1]), self.candidate_bias)
            recalled = op("reset", "mul", reset, recalled)
        else:
            recalled = op("recalled", "matmul", op("reset", "mul", reset, h), self.weights[1])
        total = op("candidate_sum", "add", columns("candidate_input", projected, 2, 1), recalled)
        candidate = op("candidate", "tanh", total)
        return [op("hidden", "add", candidate, op("kept", "mul", update, op("change", "sub", h, candidate)))]


def unroll_recurrent(graph: Graph) -> Graph:
    """Layers whose length is open, or over MAX_STEPS, are left as they are."""

    def rewrite(node: Node, inputs: tuple[Node, ...]) -> Node:
        node = rebuild(node, inputs)
        fits = node.op in RECURRENT and node.type.is_static and 0 < node.inputs[0].type.fixed_shape[0] <= MAX_STEPS
        return _unroll(node) if fits else node

    return graph.map(rewrite) if any(node.op in RECURRENT for node in graph.nodes) else graph


def _unroll(node: Node) -> Node:
    cell = Cell(node)
    history = list(cell.run())
    joined = cell.label("outputs", make("concat", *(states[0] for states in history), *history[-1][1:], axis=0))
    return make("reshape", joined, shape=node.shape).named(node.name, node.source)
