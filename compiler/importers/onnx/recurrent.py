"""LSTM, GRU and RNN. The usual kinds become our recurrent ops; the rest are spelt out step by step."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from compiler.importers.building import filled
from compiler.importers.onnx.algebra import (
    add,
    clamp,
    flip,
    less,
    move_axis,
    mul,
    narrow,
    pick,
    stack,
    steps,
    sub,
    transpose,
    unsqueeze,
    where,
)
from compiler.importers.onnx.call import BUILDERS, Call
from compiler.importers.onnx.elementwise import UNARY
from compiler.importers.onnx.layout import split
from compiler.importers.onnx.shape_values import shape_value
from compiler.importers.source import Unsupported
from compiler.ir.graph import Node
from compiler.ir.ops import make
from compiler.ir.ops.registry import require

_USUAL_ACTIVATIONS = {"LSTM": ["Sigmoid", "Tanh", "Tanh"], "GRU": ["Sigmoid", "Tanh"], "RNN": ["Tanh"]}

Activation = Callable[[Node], Node]
State = tuple[Node, ...]


@dataclass(frozen=True)
class _Cell:
    """One direction of a layer."""

    call: Call
    w: Node
    r: Node
    w_bias: Node
    r_bias: Node
    peepholes: Node | None
    activations: list[Activation]

    def bounded(self, x: Node) -> Node:
        limit = self.call.get("clip")
        return x if limit is None else clamp(x, -limit, limit)

    def carried(self, h: Node) -> Node:
        return add(make("matmul", h, transpose(self.r, (1, 0))), self.r_bias)

    def gates(self, x: Node, count: int) -> list[Node]:
        return split(x, x.rank - 1, [self.r.shape[1]] * count)


def _rnn_step(cell: _Cell, fed: Node, h: Node) -> State:
    return (cell.activations[0](cell.bounded(add(fed, cell.carried(h)))),)


def _gru_step(cell: _Cell, fed: Node, h: Node) -> State:
    gate, squash = cell.activations
    given, carried = cell.gates(fed, 3), cell.gates(cell.carried(h), 3)
    update, reset = (gate(cell.bounded(add(given[k], carried[k]))) for k in (0, 1))
    if cell.call.get("linear_before_reset"):
        memory = mul(reset, carried[2])
    else:
        memory = cell.gates(cell.carried(mul(reset, h)), 3)[2]
    return (add(mul(sub(1, update), squash(cell.bounded(add(given[2], memory)))), mul(update, h)),)


def _lstm_step(cell: _Cell, fed: Node, h: Node, c: Node) -> State:
    activation, squash, output = cell.activations
    sums = cell.gates(add(fed, cell.carried(h)), 4)

    def gate(index: int, state: Node) -> Node:
        peep = mul(cell.gates(cell.peepholes, 3)[index], state) if cell.peepholes else None
        return activation(cell.bounded(add(sums[index], peep) if peep else sums[index]))

    entry = gate(0, c)
    kept = sub(1, entry) if cell.call.get("input_forget") else gate(2, c)
    c = add(mul(kept, c), mul(entry, squash(cell.bounded(sums[3]))))
    return mul(gate(1, c), output(c)), c


_STEPS: dict[str, Callable[..., State]] = {"LSTM": _lstm_step, "GRU": _gru_step, "RNN": _rnn_step}


def _activations(call: Call, names: list[str]) -> Iterator[Activation]:
    """Each takes the next of activation_alpha and activation_beta, if it has such a parameter."""
    given = {key: iter(call.get(f"activation_{key}", ())) for key in ("alpha", "beta")}
    by_lower_case = {op.lower(): entry for op, entry in UNARY.items()}
    for name in names:
        if name.lower() not in by_lower_case:
            raise Unsupported(f'its activation "{name}" is not supported')
        function, defaults = by_lower_case[name.lower()]
        yield partial(function, **{key: next(given.get(key, iter(())), value) for key, value in defaults.items()})


def _whole(kind: str, cell: _Cell, x: Node, state: State, backwards: bool) -> tuple[Node, State]:
    time, x = x.shape[0], flip(x, 0) if backwards else x
    if kind == "LSTM":
        rows = make("lstm", x, cell.w, cell.r, add(cell.w_bias, cell.r_bias), *state)
    else:
        reset_after = bool(cell.call.get("linear_before_reset"))
        rows = make("gru", x, cell.w, cell.r, cell.w_bias, cell.r_bias, *state, reset_after=reset_after)
    y = narrow(rows, 0, 0, time)
    return flip(y, 0) if backwards else y, tuple(pick(rows, 0, time - 1 + k) for k in range(len(state)))


def _stepwise(kind: str, cell: _Cell, x: Node, state: State, backwards: bool, ends: Node | None) -> tuple[Node, State]:
    fed = add(make("matmul", x, transpose(cell.w, (1, 0))), cell.w_bias)
    times, outputs = steps(x.shape[0], "its number of time steps"), {}
    for time in reversed(times) if backwards else times:
        new = _STEPS[kind](cell, pick(fed, 0, time), *state)
        outputs[time] = new[0]
        if ends:
            running = less(time, unsqueeze(ends, 1))
            outputs[time] = where(running, new[0], 0)
            new = tuple(where(running, after, before) for after, before in zip(new, state, strict=True))
        state = new
    return stack([outputs[time] for time in times], 0), state


def _layer(kind: str, call: Call) -> list[Node]:
    batch_first = bool(call.get("layout"))
    x, w, r, ends = move_axis(call[0], int(batch_first), 0), call[1], call[2], call.optional(4)
    direction = call.choice("direction", "forward", "reverse", "bidirectional")
    count, usual = 2 if direction == "bidirectional" else 1, _USUAL_ACTIVATIONS[kind]
    require(x.rank == w.rank == r.rank == 3 and w.shape[0] == count, f"its weights, {w.type}, do not fit {x.type}")
    if ends and (lengths := shape_value(ends)) is not None and all(d == x.shape[0] for d in lengths.flat):
        ends = None
    names = (call.get("activations") or usual * count)[: len(usual) * count]
    activations = list(_activations(call, names))
    bias = call.optional(3) or filled((count, 2 * w.shape[1]))
    peepholes = call.optional(7)
    if peepholes and peepholes.is_const and not peepholes.array.any():
        peepholes = None
    initial = [
        move_axis(call[index], int(batch_first), 0) if call.optional(index) else filled((count, x.shape[1], r.shape[2]))
        for index in ((5, 6) if kind == "LSTM" else (5,))
    ]
    exotic = kind == "RNN" or ends or peepholes or call.get("input_forget") or "clip" in call.attrs
    exotic = exotic or [name.capitalize() for name in names] != usual * count
    outputs, finals = [], []
    for d in range(count):
        biases = split(pick(bias, 0, d), 0, [w.shape[1]] * 2)
        own = activations[d * len(usual) : (d + 1) * len(usual)]
        cell = _Cell(call, pick(w, 0, d), pick(r, 0, d), biases[0], biases[1], peepholes and pick(peepholes, 0, d), own)
        arguments = kind, cell, x, tuple(pick(state, 0, d) for state in initial), bool(d) or direction == "reverse"
        y, final = _stepwise(*arguments, ends) if exotic else _whole(*arguments)
        outputs.append(y)
        finals.append(final)
    y = stack(outputs, 1)
    return [move_axis(y, 2, 0) if batch_first else y, *(stack(s, int(batch_first)) for s in zip(*finals, strict=True))]


BUILDERS.update({kind: partial(_layer, kind) for kind in _STEPS})
