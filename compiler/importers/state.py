"""Gives a model's own variables their inputs and outputs, as far as the wanted outputs depend on them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from compiler.errors import quoted
from compiler.importers.source import SourceModel


def with_state(source: SourceModel, output_names: Sequence[str]) -> tuple[SourceModel, Sequence[str]]:
    """The model with only the state that matters, among its inputs, and the outputs to compile.

    Keras's seed for dropout, say, is a variable that every run writes and no result reads.
    """
    if not source.state:
        return source, output_names
    wanted = list(output_names) or [y.name for y in source.outputs]
    behind = {name: node.inputs for node in source.nodes for name in node.outputs}
    behind |= {x.name: () for x in source.inputs} | {pair.input.name: (pair.output,) for pair in source.state}
    pending, read = list(wanted), set(wanted)
    for name in pending:
        pending += (fresh := set(behind.get(name, ())) - read)
        read |= fresh
    state = [pair for pair in source.state if pair.input.name in read]
    source = replace(source, inputs=[*source.inputs, *(pair.input for pair in state)], state=state)
    return source, wanted + [pair.output for pair in state if pair.output not in wanted]


def state_warnings(source: SourceModel) -> list[str]:
    if not source.state:
        return []
    return [
        f"A kmodel keeps nothing between runs, so the model's variables are further inputs and outputs: "
        f'{quoted([pair.input.name for pair in source.state])}. Feed them back as the report\'s "state" says. '
        "Calibration samples are taken as steps in time."
    ]
