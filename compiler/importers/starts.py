"""Makes inner tensors the inputs of a model, as the option `input_names` asks."""

from __future__ import annotations

import difflib
from collections.abc import Sequence
from dataclasses import replace

from compiler.errors import CompileError, quoted
from compiler.importers.source import SourceModel


def started_at(source: SourceModel, names: Sequence[str], output_names: Sequence[str]) -> SourceModel:
    """The inputs are `names`, then those of the model's own that the outputs still need. Raises CompileError."""
    if not names:
        return source
    own, starts = {x.name: x for x in source.inputs}, dict.fromkeys(names)
    makers = {name: node for node in source.nodes for name in node.outputs if name}
    for name in starts:
        if name not in own and name not in makers:
            nearest = difflib.get_close_matches(name, list(makers), cutoff=0.4)
            hint = f" It has {quoted(nearest)}." if nearest else ""
            raise CompileError(f'No node of the model makes "{name}"; input_names takes tensors, not nodes.{hint}')
    pending = list(output_names or [y.name for y in source.outputs])
    read = set(pending)
    for name in pending:
        operands = set(makers[name].inputs) - read if name in makers and name not in starts else set()
        pending += operands
        read |= operands
    if idle := [name for name in starts if name not in read]:
        raise CompileError(f"input_names has {quoted(idle)}, which the outputs do not need. Leave that out.")
    inputs = []
    for name in starts | dict.fromkeys(name for name in own if name in read):
        if (x := own.get(name) or source.describe(name)) is None:
            raise CompileError(f'"{name}" cannot be an input: a kmodel takes only tensors of numbers. Start elsewhere.')
        inputs.append(x)
    # The exporter's mark would choose a preset, which says how to feed the model's first layer.
    return replace(source, inputs=inputs, metadata=replace(source.metadata, author=""))
