"""LSTM, RNN and SVDF layers. A plain LSTM stays one op; the rest are unrolled over time."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from compiler.importers.building import filled
from compiler.importers.source import Unsupported
from compiler.importers.tflite.operation import (
    TANH,
    Operation,
    builds,
    clamped,
    flipped,
    part,
    swapped,
    with_new_axis,
    without_axes,
)
from compiler.ir.dims import Dim, highest
from compiler.ir.graph import Node
from compiler.ir.ops import make
from compiler.ir.ops.registry import require
from compiler.ir.types import F32

MAX_STEPS = 1024
OPERATORS_PER_STEP = 8
LAYER_NORM_EPSILON = 1e-8
INPUT, FORGET, CELL, OUTPUT = range(4)
# Where each group of operands starts within the 17 of one direction.
WEIGHTS, RECURRENT, PEEPHOLES, BIASES, PROJECTION, PROJECTION_BIAS = 0, 4, 8, 11, 15, 16
LAYER_NORMS = 20

Direction = Callable[[Node], Node]
"""From [time, batch, features] to [time, batch, outputs]."""


@builds("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM")
def _lstm(op: Operation) -> Node:
    if op.options["basic"] or op.options["diagonal"]:
        raise Unsupported("it uses the basic kernel or diagonal recurrent weights")
    norms = [op.optional(LAYER_NORMS + gate) for gate in range(4)]
    return _layer(op, [lambda x: _lstm_direction(op, x, first=1, state=18, norms=norms)])[0]


@builds("BIDIRECTIONAL_SEQUENCE_LSTM")
def _bidirectional_lstm(op: Operation) -> list[Node]:
    _refuse_second_input(op, 39)
    return _layer(op, [lambda x: _lstm_direction(op, x, 1, 35), lambda x: _lstm_direction(op, x, 18, 37)])


@builds("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN")
def _rnn(op: Operation) -> Node:
    return _layer(op, [lambda x: _rnn_direction(op, x, 1)])[0]


@builds("BIDIRECTIONAL_SEQUENCE_RNN")
def _bidirectional_rnn(op: Operation) -> list[Node]:
    _refuse_second_input(op, 9)
    return _layer(op, [lambda x: _rnn_direction(op, x, 1), lambda x: _rnn_direction(op, x, 5)])


@builds("SVDF")
def _svdf(op: Operation) -> Node:
    """Each filter projects the input to one number, and weighs the last few of those. `rank` filters make a unit."""
    x, features, times, rank = op.real(), op.weights(1), op.weights(2), op.options["rank"]
    (batch, _), (filters, memory) = x.shape, times.shape
    require(rank > 0 and filters % rank == 0, f"its {filters} filters do not make units of {rank}")
    past = make("reshape", _state(op, 4, batch, filters * memory), shape=(batch, filters, memory))
    pieces = part(past, 2, 1, memory - 1), with_new_axis(_linear(x, features), 2)
    op.next_states[4] = window = make("concat", *(piece for piece in pieces if piece.type.size), axis=2)
    terms = make("reshape", make("mul", window, times), shape=(batch, filters // rank, rank * memory))
    y = without_axes(make("reduce", terms, kind="sum", axes=(2,)), [2])
    y = make("add", y, op.bias(3, filters // rank))
    return y if op.operator.outputs[0].grid else _activation(op, y)  # the integer kernel only saturates


def _refuse_second_input(op: Operation, index: int) -> None:
    if (second := op.optional(index)) and second.type.size:
        raise Unsupported("it has an auxiliary input")


def _layer(op: Operation, directions: Sequence[Direction]) -> list[Node]:
    x = op.real()
    require(x.rank == (3 if "SEQUENCE" in op.name else 2), f"its input, {x.type}, has the wrong rank")
    if x.rank == 2:
        return [without_axes(directions[0](with_new_axis(x, 0)), [0])]
    time = 0 if op.options["time_major"] else 1
    x = swapped(x, 0, time)
    results = [directions[0](x), *(flipped(backward(flipped(x, 0)), 0) for backward in directions[1:])]
    return [swapped(y, 0, time) for y in ([make("concat", *results, axis=2)] if op.options["merge"] else results)]


def _state(op: Operation, index: int, batch: Dim, size: Dim) -> Node:
    tensor = op.operator.inputs[index]
    if tensor and not tensor.is_variable:
        return make("reshape", op.real(index), shape=(batch, size))
    op.lowering.warnings.append(
        f'{op.name} "{op.operator.outputs[0].name}" starts from a zero state on every run. '
        'LiteRT carries the state over unless it is reset. For that, set "layer_state" to "carry".'
    )
    return filled((batch, size), 0, F32)


def _activation(op: Operation, x: Node) -> Node:
    return make("tanh", x) if op.options["activation"] == TANH else op.activate(x)


def _linear(x: Node, weights: Node) -> Node:
    return make("matmul", x, swapped(weights, 0, 1))


def _steps(op: Operation, x: Node) -> list[Node]:
    if not isinstance(x.shape[0], int) or x.shape[0] > MAX_STEPS:
        raise Unsupported(f"this kind of layer is unrolled, so it needs a fixed length of at most {MAX_STEPS}")
    op.lowering.unroll(OPERATORS_PER_STEP * x.shape[0])
    return [without_axes(part(x, 0, step, 1), [0]) for step in range(x.shape[0])]


def _stacked(outputs: Sequence[Node]) -> Node:
    return make("concat", *(with_new_axis(y, 0) for y in outputs), axis=0)


def _rnn_direction(op: Operation, x: Node, first: int) -> Node:
    weights, recurrent = op.weights(first), op.weights(first + 1)
    outputs = [_state(op, first + 3, x.shape[1], weights.shape[0])]
    for step in _steps(op, make("add", _linear(x, weights), op.bias(first + 2, weights.shape[0]))):
        outputs.append(_activation(op, make("add", step, _linear(outputs[-1], recurrent))))
    op.next_states[first + 3] = outputs[-1]
    return _stacked(outputs[1:])


def _lstm_direction(op: Operation, x: Node, first: int, state: int, norms: Sequence[Node | None] = (None,) * 4) -> Node:
    """With no weights for the input gate, that gate is 1 - forget."""
    gates = [gate for gate in range(4) if gate != INPUT or op.optional(first + WEIGHTS)]
    w, r = ({gate: op.weights(first + group + gate) for gate in gates} for group in (WEIGHTS, RECURRENT))
    cells, width = r[OUTPUT].shape
    bias = {gate: op.bias(first + BIASES + gate, cells) for gate in gates}
    peepholes = {gate: op.optional(first + PEEPHOLES + place) for place, gate in enumerate((INPUT, FORGET, OUTPUT))}
    projection = op.optional(first + PROJECTION)
    h, c = _state(op, state, x.shape[1], width), _state(op, state + 1, x.shape[1], cells)
    cell_clip, projection_clip = _cell_clip(op, state + 1), op.options["projection_clip"]

    plain = op.options["activation"] == TANH and not any((projection, *peepholes.values(), *norms))
    # A cell grows by at most 1 in a step, so a short run from zero never meets the clip.
    clips = cell_clip > 0 and not (c.is_const and not c.array.any() and highest(x.shape[0]) <= cell_clip)
    if plain and not (clips and isinstance(x.shape[0], int) and x.shape[0] <= MAX_STEPS):
        if clips:
            op.lowering.warnings.append(
                f'{op.name} "{op.operator.outputs[0].name}" has an open or very long length, so its cells are not '
                f"clipped at {cell_clip:g}. Results then follow Keras, and differ from LiteRT's if a cell gets there."
            )
        joined = (
            make("concat", p.get(INPUT) or make("neg", p[FORGET]), p[OUTPUT], p[FORGET], p[CELL], axis=0)
            for p in (w, r, bias)
        )
        rows, steps = make("lstm", x, *joined, h, c), x.shape[0]
        if op.operator.carried:
            op.next_states |= {state: part(rows, 0, steps - 1, 1), state + 1: part(rows, 0, steps, 1)}
        return part(rows, 0, 0, steps)

    driven = _steps(op, _linear(x, make("concat", *w.values(), axis=0)))
    recurrent = make("concat", *r.values(), axis=0)

    def drive(gate: int, sums: Node, cell: Node) -> Node:
        y = part(sums, 1, gates.index(gate) * cells, cells)
        if peephole := peepholes.get(gate):
            y = make("add", y, make("mul", cell, peephole))
        if norm := norms[gate]:
            return make("layer_norm", y, norm, bias[gate], axis=1, epsilon=LAYER_NORM_EPSILON)
        return make("add", y, bias[gate])

    outputs = []
    for step in driven:
        sums = make("add", step, _linear(h, recurrent))
        keep = make("sigmoid", drive(FORGET, sums, c))
        admit = make("sigmoid", drive(INPUT, sums, c)) if INPUT in gates else make("sub", 1.0, keep)
        c = make("add", make("mul", keep, c), make("mul", admit, _activation(op, drive(CELL, sums, c))))
        c = _clipped(c, cell_clip)
        h = make("mul", make("sigmoid", drive(OUTPUT, sums, c)), _activation(op, c))
        if projection:
            h = _clipped(make("add", _linear(h, projection), op.bias(first + PROJECTION_BIAS, width)), projection_clip)
        outputs.append(h)
    op.next_states |= {state: h, state + 1: c}
    return _stacked(outputs)


def _cell_clip(op: Operation, index: int) -> float:
    """0 for none. An int16 cell also saturates at the end of its range."""
    tensor = op.operator.inputs[index]
    grid = tensor and tensor.type == "INT16" and tensor.grid
    return min((limit for limit in (op.options["cell_clip"], grid and grid["scale"] * 32767) if limit), default=0)


def _clipped(x: Node, limit: float) -> Node:
    return clamped(x, -limit, limit) if limit > 0 else x
