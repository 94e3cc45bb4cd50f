"""Models that carry state from one run to the next, such as a streaming LSTM.

The caller copies some outputs back into inputs after each run. Calibrated with those inputs at zero, the kmodel would
be right on the first frame only. So the samples are taken as steps in time: the float model runs through them once, and
each sample gets the state that the steps before it left.
"""

from __future__ import annotations

import tempfile
from collections.abc import Container, Sequence
from contextlib import ExitStack

import numpy as np

from compiler.calibration.holdout import Sample
from compiler.errors import CompileError, quoted
from compiler.ir.graph import Graph, Node
from compiler.ir.ops import evaluate
from compiler.options import CompileOptions
from compiler.preprocess.steps import Grid, own_grid
from compiler.report.schema import State

MAX_STORED_BYTES = 4 << 30
"""The states of the kept samples wait in a temporary file."""


def state_pairs(graph: Graph, options: CompileOptions) -> list[State]:
    """What the options `state` and `state_initial` say, in the order of the inputs. Raises CompileError."""
    inputs, outputs = {x.name: x for x in graph.inputs}, dict(zip(graph.output_names, graph.outputs, strict=True))
    for name, output in options.state.items():
        if name in outputs and output in inputs and name not in inputs:
            swapped = {value: key for key, value in options.state.items()}
            raise CompileError(f'In "state", the input comes first: "{output}" is fed by "{name}".', {"state": swapped})
        if name not in inputs:
            raise CompileError(f'"state" names the input "{name}", but the model takes {quoted(list(inputs))}.')
        if output not in outputs:
            raise CompileError(f'"state" names the output "{output}", but the model gives {quoted(list(outputs))}.')
    if stray := [name for name in options.state_initial if name not in options.state]:
        raise CompileError(f'state_initial names {quoted(stray)}, which "state" does not.')
    return [
        _pair(graph, x, options.state[name], outputs[options.state[name]], options.state_initial.get(name, 0))
        for name, x in inputs.items()
        if name in options.state
    ]


def _pair(graph: Graph, x: Node, output: str, y: Node, initial: float) -> State:
    problem = f'Output "{output}" cannot be fed back to input "{x.name}"'
    if not (x.type.is_static and y.type.is_static):
        raise CompileError(f"{problem}: state needs a fixed shape, not {y.type} and {x.type}. Set input_shapes.")
    if x.dtype != y.dtype or [n for n in x.shape if n != 1] != [n for n in y.shape if n != 1]:
        raise CompileError(f"{problem}: it is {y.type}, and the input takes {x.type}.")
    grid = own_grid(graph, x)
    if grid and y.op == "quantize" and (y["zero"] != grid.zero or not np.isclose(y["scale"], grid.scale, 1e-4, 0)):
        raise CompileError(
            f"{problem}: their integers have different scales, {y['scale']:g} from {y['zero']} and {grid.scale:g} "
            f"from {grid.zero}. Export the model with float inputs and outputs."
        )
    if x.dtype.kind == "f":
        value, low, high = float(initial), float(np.finfo(x.dtype).min), float(np.finfo(x.dtype).max)
    else:
        grid = grid or Grid(1, 0)
        value = round(np.clip(initial / grid.scale, -1e30, 1e30)) + grid.zero
        low, high = (0, 1) if x.dtype.kind == "b" else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    if not low <= value <= high:
        raise CompileError(f'state_initial is {initial:g} for "{x.name}", which {x.dtype} cannot hold.')
    return State(input=x.name, output=output, initial=value)


class Loop:
    """Carries the state of `graph`, or of the kmodel that is made of it, from each step to the next."""

    def __init__(self, graph: Graph, pairs: Sequence[State]) -> None:
        self.graph, self._pairs = graph, pairs
        by_name = {x.name: x for x in graph.inputs}
        self.state_inputs = tuple(by_name[pair.input] for pair in pairs)
        self.given_inputs = tuple(x for x in graph.inputs if x not in self.state_inputs)
        self.state_outputs = [graph.output_names.index(pair.output) for pair in pairs]

    def initial(self) -> Sample:
        pairs = zip(self.state_inputs, self._pairs, strict=True)
        return [np.full(x.type.fixed_shape, pair.initial, x.dtype) for x, pair in pairs]

    def inputs(self, given: Sample, state: Sample) -> list[np.ndarray]:
        values = dict(zip((*self.given_inputs, *self.state_inputs), (*given, *state), strict=True))
        return [values[x] for x in self.graph.inputs]

    def carried(self, outputs: Sample) -> Sample:
        pairs = zip(self.state_inputs, self.state_outputs, strict=True)
        return [outputs[position].astype(x.dtype).reshape(x.type.fixed_shape) for x, position in pairs]


class FedSequence(Sequence[Sample]):
    """The steps at the positions `kept`, each with its state. At the steps in `restarts`, the state starts anew."""

    def __init__(
        self, loop: Loop, steps: Sequence[Sample], restarts: Container[int], kept: Sequence[int], resources: ExitStack
    ) -> None:
        self._loop, self._steps, self._kept = loop, steps, kept
        self._size = sum(x.type.nbytes for x in loop.state_inputs)
        if self._size * len(kept) > MAX_STORED_BYTES:
            raise CompileError(
                f"The states of {len(kept):,} calibration samples take over {MAX_STORED_BYTES >> 30} GiB. "
                "Set samples_count.",
                {"samples_count": max(MAX_STORED_BYTES // self._size, 1)},
            )
        self._file = resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        state, wanted = loop.initial(), set(kept)
        for step in range(kept[-1] + 1):
            state = loop.initial() if step in restarts else state
            if step in wanted:
                self._file.writelines(array.tobytes() for array in state)
            state = self._after(step, state) if step < kept[-1] else state

    def _after(self, step: int, state: Sample) -> Sample:
        try:
            state = self._loop.carried(evaluate(self._loop.graph, self._loop.inputs(self._steps[step], state)))
        except IndexError:
            raise CompileError(
                f"The model cannot run on calibration sample {step + 1}: an index is out of range. Check the sample, "
                "and that the recording is no longer than the model's state allows."
            ) from None
        for x, array in zip(self._loop.state_inputs, state, strict=True):
            if not np.isfinite(array).all():
                raise CompileError(
                    f'The state "{x.name}" is NaN or infinite after calibration sample {step + 1}. Check the pairs in '
                    '"state", state_initial, and the scaling of the samples.'
                )
        return state

    def __len__(self) -> int:
        return len(self._kept)

    def __getitem__(self, index: int) -> Sample:  # type: ignore[override]
        given = self._steps[self._kept[index]]
        self._file.seek(index * self._size)
        state = [
            np.frombuffer(self._file.read(x.type.nbytes), x.dtype).reshape(x.type.fixed_shape).copy()
            for x in self._loop.state_inputs
        ]
        return self._loop.inputs(given, state)
