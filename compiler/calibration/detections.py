"""Warns of a detector that finds nothing in its calibration data, as when a fixed camera films an empty scene.

Its ranges then leave no room for what an object excites, and the held-back samples, as empty as the rest, agree well.
A detector is told by its outputs: rows of a box and its scores in one tensor, as YOLO has them, or a tensor of boxes
beside one of scores, as SSD has.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from compiler.calibration.holdout import Sample, evenly
from compiler.compare.parts import parts_by_graph
from compiler.ir.graph import Graph, Node
from compiler.ir.ops import evaluate

CONFIDENT = 0.25
"""Ultralytics' default threshold."""
EXAMINED = 32
BOX = 4
LEAST_ROWS = 64
Scores = Callable[[np.ndarray], np.ndarray]


def detection_warnings(graph: Graph, samples: Sequence[Sample]) -> list[str]:
    """Runs the float model only until it finds something, which is usually in the first sample."""
    if not len(samples) or not any(x.rank == 4 for x in graph.inputs) or not (found := _score_output(graph)):
        return []
    output, scores_in = found
    best, picks = 0.0, evenly(len(samples), EXAMINED)
    for index in picks:
        (values,) = evaluate(Graph(graph.inputs, (output,), ("",)), samples[index])
        scores = scores_in(values[0])
        if not (scores.min() >= 0 and (best := max(best, float(scores.max()))) < CONFIDENT):
            return []  # a detection, or these are not probabilities after all
    where = "its calibration data" if len(picks) == len(samples) else f"{len(picks)} calibration samples across the set"
    return [
        f"The model looks like a detector, and detects nothing in {where}: its best score is {best:.2f}. The ranges "
        "were made wider to allow for objects, at some cost in precision, and the accuracy figures cannot show whether "
        "that is enough. Add photos that hold the objects; if these do, check input_range, mean and std."
    ]


def _score_output(graph: Graph) -> tuple[Node, Scores] | None:
    """The output that holds the scores, and a function that takes them out of one image's part of it."""
    reals = [y.inputs[0] if y.op == "quantize" else y for y in graph.outputs]
    tables = [y for y in reals if y.rank == 3 and y.type.is_static and y.dtype.kind == "f" and y.type.size]
    tables = [y for y in tables if max(y.type.fixed_shape[1:]) >= LEAST_ROWS]
    for y in tables:
        turned = y.type.fixed_shape[1] < y.type.fixed_shape[2]
        numbers = parts_by_graph(y, {}).numbers[0]
        fields = numbers[:, 0] if turned else numbers[0]
        if len(fields) > BOX and fields[BOX] not in fields[:BOX]:
            # YOLOX has the objectness in a part of its own, and that alone says whether anything is there.
            columns = fields == fields[BOX]
            return y, lambda table: _packed_scores((table.T if turned else table)[:, columns])  # noqa: B023
    for boxes in (y for y in tables if y.shape[2] == BOX):
        for y in tables:
            if y is not boxes and y.shape[1] == boxes.shape[1]:
                return y, _class_scores
    return None


def _packed_scores(scores: np.ndarray) -> np.ndarray:
    """In YOLOv5 the first column is the objectness, and the rest say which class it would be even where none is."""
    is_conditional = scores.shape[1] > 1 and np.median(scores[:, 1:].max(1)) > 0.05
    return scores[:, :1] * scores[:, 1:] if is_conditional else scores


def _class_scores(scores: np.ndarray) -> np.ndarray:
    """After a softmax, the commonest class is the background."""
    is_softmax = scores.shape[1] > 1 and np.allclose(scores.sum(1), 1, atol=0.02)
    return np.delete(scores, scores.sum(0).argmax(), 1) if is_softmax else scores
