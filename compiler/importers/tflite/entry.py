"""The subgraph that is compiled, as a function of its inputs and its state."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from compiler.importers.tflite.lowering import Lowering
from compiler.importers.tflite.model import Subgraph, read_signatures, read_subgraphs
from compiler.importers.tflite.signatures import choose_subgraph
from compiler.importers.tflite.variables import Variable, without_variables
from compiler.options import CompileOptions


@dataclass(frozen=True)
class Entry:
    stored: Sequence[Subgraph]
    """All the file's subgraphs, as it has them."""
    index: int
    main: Subgraph
    """The subgraph at `index`, restated so that it reads each variable's `before` and makes its `after`."""
    variables: Sequence[Variable]
    lowering: Lowering


def read_entry(data: bytes, options: CompileOptions | None) -> Entry:
    """With no options, any signature will do. Raises CompileError."""
    stored = read_subgraphs(data)
    index, warnings = choose_subgraph(read_signatures(data, len(stored)), options.signature if options else None)
    lowering = Lowering(stored, len(data))
    lowering.warnings += warnings
    main, variables = without_variables(stored[index], lowering, options.layer_state if options else "auto")
    return Entry(stored, index, main, variables, lowering)
