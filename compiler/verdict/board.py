"""The two runs that a board is asked to repeat. A second input shows outputs that are stuck at the first frame's."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from compiler.compare import Arrays, Yardstick
from compiler.compare.yardstick import zero_of
from compiler.executor import ExecutionError, Executor
from compiler.ir.graph import Graph
from compiler.ir.ops.evaluator import sizes_of
from compiler.quant.statistics import resized
from compiler.result import BoardOutput, BoardRun


def board_runs(
    executor: Executor, graph: Graph, inputs: Sequence[Arrays], outputs: Sequence[Arrays], yardstick: Yardstick
) -> tuple[BoardRun, ...]:
    """From trials that have been run. Both runs have the first one's shapes, since an interpreter keeps those."""
    first, sizes = inputs[0], sizes_of(graph, inputs[0])
    row_axes = {position: axis for ranking in yardstick.rankings for position, axis in ranking.axes.items()}

    def run(fed: Arrays, got: Arrays) -> BoardRun:
        expected = []
        for position, (values, y) in enumerate(zip(got, graph.outputs, strict=True)):
            parts = yardstick.parts[position][0].numbers.reshape(values.shape)
            row_axis = row_axes.get(position) if values.ndim == y.rank else None
            expected.append(BoardOutput(values, parts if parts.any() else None, row_axis, zero_of(y)))
        return BoardRun(list(fed), expected, sizes)

    for other, got in zip(inputs[1:], outputs[1:], strict=True):
        if sizes_of(graph, other) == sizes and not all(map(np.array_equal, other, first)):
            return run(first, outputs[0]), run(other, got)
    second = [np.flip(x).copy() for x in resized(inputs[-1], graph, sizes)]
    try:
        return run(first, outputs[0]), run(second, executor.run(second))
    except ExecutionError:  # reversed, an input may no longer be valid
        return (run(first, outputs[0]),)
